"""Reading runs and records from their tables."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from loopwright.core.base.errors import UnknownRun
from loopwright.core.journal.addresses import START
from loopwright.core.journal.store import Record, RunInfo
from loopwright.store import failures, refusals, search
from loopwright.store.connections import utf8
from loopwright.store.database import Database, Take
from loopwright.store.schema import POSITION_BITS
from loopwright.store.search import Candidate, RunQuery


def keys_of(number: str) -> str:
    """SQL that selects a run's records in the table's own order, given SQL for its number."""
    return f"key BETWEEN {number} << {POSITION_BITS} AND (({number} + 1) << {POSITION_BITS}) - 1"


def questions_of(number: str) -> str:
    """An SQL clause that selects a run's questions in the order written, given SQL for its number."""
    return f"INDEXED BY questions WHERE run = {number} AND kind = 'question' ORDER BY key"


_RUN = f"""
    number, owner, id, name, status, created, max(updated, coalesce((
        SELECT written FROM records WHERE {keys_of("number")} ORDER BY key DESC LIMIT 1
    ), 0)), details, due
"""
_START = f"(SELECT substr(data, 1, {search.START_SEARCHED}) FROM records WHERE run = number AND address = '{START}')"
_HAS_QUESTION = """number IN (
    SELECT number FROM runs INDEXED BY sleeping WHERE status = 'paused'
    UNION ALL SELECT number FROM runs INDEXED BY running WHERE status = 'running'
) AND EXISTS (SELECT 1 FROM records INDEXED BY questions WHERE run = number AND kind = 'question')"""


class Run(NamedTuple):
    """A row of `runs`. `updated` also counts the last record, so that a commit need not write the row."""

    number: int
    owner: int
    id: str
    name: str
    status: str
    created: float
    updated: float
    details: str
    due: float | None
    """When to wake it, if it is paused."""


def select_runs(database: Database, clause: str, values: Sequence[Any] = ()) -> list[Run]:
    """The runs that an SQL clause selects."""
    return [Run(*row) for row in database.read(f"SELECT {_RUN} FROM runs {clause}", values)]


def select_candidates(database: Database, query: RunQuery, before: int, offset: int, count: int) -> list[Candidate]:
    """The runs that may match `query`, newest first."""
    statuses = search.stored_statuses(query)
    tests: list[tuple[str, list[Any]]] = [
        ("number < ?", [before]),
        (f"status IN ({', '.join('?' * len(statuses))})", statuses),
    ]
    tests += [("name = CAST(? AS TEXT)", [query.name])] * (query.name is not None) + [
        (_HAS_QUESTION, [])
    ] * query.waiting
    holds = f"(instr(lower(id || ' ' || name || ' ' || details), ?) OR instr(lower({_START}), ?))"
    tests += [(holds, [piece, piece]) for piece in search.fragments(query)]
    found: list[Candidate] = []
    for start, *row in database.read(
        f"SELECT {_START if query.text else 'NULL'}, {_RUN} FROM runs WHERE {' AND '.join(sql for sql, _ in tests)}"
        " ORDER BY number DESC LIMIT ? OFFSET ?",
        [*(value for _, values in tests for value in values), count, offset],
    ):
        try:
            found.append((row[0], describe(database, Run(*row)), start))
        except UnknownRun:
            found.append((row[0], None, None))
    return found


def select_questions(database: Database, numbers: Sequence[int]) -> list[tuple[int, Record]]:
    """The questions of the runs with these numbers, each with its run's."""
    found = database.read(
        "SELECT run, address, kind, agent, at, seconds, checksum, data FROM records INDEXED BY questions"
        f" WHERE run IN ({', '.join('?' * len(numbers))}) AND kind = 'question'",
        numbers,
    )
    return [
        (run, Record(address, kind, agent, at, seconds, verified(database, address, expected, data)))
        for run, address, kind, agent, at, seconds, expected, data in found
    ]


def find_run(database: Database, run_id: str) -> Run:
    """The run with this id, or raise `UnknownRun`."""
    for run in select_runs(database, "WHERE id = CAST(? AS TEXT)", (run_id,)):
        return run
    raise refusals.unknown(database.path, run_id)


def find_status(database: Database, run_id: str) -> tuple[int, str]:
    """A run's number and status, without its details, which may list thousands of questions."""
    for number, status in database.read("SELECT number, status FROM runs WHERE id = CAST(? AS TEXT)", (run_id,)):
        return number, status
    raise refusals.unknown(database.path, run_id)


def describe(database: Database, run: Run) -> RunInfo:
    """A run as users see it. Raise `UnknownRun` if it was deleted meanwhile."""
    status = run.status
    while status == "running" and not database.owners.is_alive(run.owner):
        # The owner may have finished, or been succeeded, since the row was read.
        before, run = run, find_run(database, run.id)
        status = "crashed" if run.status == "running" and run.owner == before.owner else run.status
    try:
        details = json.loads(run.details)
    except ValueError as error:
        raise failures.damaged(database.path, f"the details of run {run.id!r} are not JSON") from error
    return RunInfo(run.id, run.name, status, run.created, run.updated, details)


def checksum(data: str) -> int:
    """A check on stored text, since SQLite notices damage only to its own structure."""
    return crc32(utf8(data))


def verified(database: Database, name: str, expected: int, data: object) -> str:
    """`data`, if it is what was written under `name`."""
    if not isinstance(data, str) or checksum(data) != expected:
        raise failures.damaged(database.path, f"the entry {name!r} fails its checksum")
    return data


def select_records(database: Database, clause: str, values: Sequence[Any], take: Take = list) -> Iterator[Record]:
    """The records that an SQL clause selects, as they are at this moment."""
    rows = database.read(
        f"SELECT address, kind, agent, at, seconds, checksum, data FROM records {clause}", values, take
    )
    return (
        Record(address, kind, agent, at, seconds, verified(database, address, expected, data))
        for address, kind, agent, at, seconds, expected, data in rows
    )
