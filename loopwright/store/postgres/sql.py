"""Finding runs and records in their tables."""

from __future__ import annotations

import json
from typing import Any, NamedTuple, Protocol

from loopwright.core.base.errors import StoreError
from loopwright.core.journal.store import Record, RunInfo
from loopwright.store import refusals

HEAD = 500
"""How many characters of an address are indexed. An entry of an index holds at most 2,700 bytes."""
IS_OWNED = "coalesce(lease > clock_timestamp(), false)"
UPDATED = """greatest(updated, (
    SELECT written FROM loopwright.records WHERE run = runs.number ORDER BY position DESC LIMIT 1
))"""
"""It counts the last record, so that a commit need not write the run's row."""
SELECT_RUNS = f"""
    SELECT number, owner, {IS_OWNED}, id, name, status, created, {UPDATED} AS updated, details, due FROM loopwright.runs
"""
APPLY = "SELECT loopwright.apply(%s)"
RECORD = "address, kind, agent, at, seconds, data"


class Sql(Protocol):
    """Runs a statement and gives its rows. Strings are escaped on the way in, and restored on the way out."""

    def __call__(self, statement: str, /, *values: Any) -> list[Any]: ...


class Unreachable(StoreError):
    """The server stayed away, so a write may or may not have been committed."""


class Run(NamedTuple):
    """A row of `runs`."""

    number: int
    owner: int | None
    is_owned: bool
    id: str
    name: str
    status: str
    created: float
    updated: float
    details: str
    due: float | None

    def describe(self) -> RunInfo:
        """The run as users see it."""
        status = "crashed" if self.status == "running" and not self.is_owned else self.status
        return RunInfo(self.id, self.name, status, self.created, self.updated, json.loads(self.details))


def find_run(sql: Sql, url: str, run_id: str, *, lock: bool = False) -> Run:
    """The run with this id, or raise `UnknownRun`. With `lock`, nobody else changes it until the transaction ends."""
    for row in sql(f"{SELECT_RUNS} WHERE id = %s{' FOR UPDATE' * lock}", run_id):
        return Run(*row)
    raise refusals.unknown(url, run_id)


def find_status(sql: Sql, url: str, run_id: str, *, lock: bool = False) -> tuple[int, str]:
    """A run's number and status, without its details, which may list thousands of questions."""
    for number, status in sql(
        f"SELECT number, status FROM loopwright.runs WHERE id = %s{' FOR UPDATE' * lock}", run_id
    ):
        return number, status
    raise refusals.unknown(url, run_id)


def select_records(sql: Sql, run: int, clause: str, *values: Any) -> list[Record]:
    """The records of a run that the rest of a WHERE clause selects."""
    rows = sql(f"SELECT {RECORD} FROM loopwright.records WHERE run = %s {clause}", run, *values)
    return [Record(*row) for row in rows]


def record_at(sql: Sql, run: int, address: str) -> Record | None:
    """The record at `address`."""
    clause = f"AND head = left(%s, {HEAD}) AND address = %s"
    return next(iter(select_records(sql, run, clause, address, address)), None)


def between(first: str, end: str) -> tuple[str, ...]:
    """The clause and values that select the addresses from `first` up to, but not including, `end`."""
    clause = f"AND head BETWEEN left(%s, {HEAD}) AND left(%s, {HEAD}) AND address >= %s AND address < %s"
    return clause, first, end, first, end


def questions_of(sql: Sql, run: int) -> list[Record]:
    """A run's questions, in the order written."""
    return select_records(sql, run, "AND kind = 'question' ORDER BY position")
