"""The store that keeps runs in a PostgreSQL database."""

from __future__ import annotations

import math
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any
from weakref import WeakSet

from loopwright.core.base import extras
from loopwright.core.base.errors import UsageError
from loopwright.core.journal.addresses import START
from loopwright.core.journal.store import Record, RunInfo
from loopwright.store import refusals, search
from loopwright.store.base import BaseStore
from loopwright.store.browsing import SEGMENTS, RecordHeader, like
from loopwright.store.codec.custom import Codecs
from loopwright.store.locations import bad_url, is_url
from loopwright.store.postgres import media
from loopwright.store.postgres.commits import Writer
from loopwright.store.postgres.leases import Leases
from loopwright.store.postgres.log import PostgresLog, add_run, new_owner
from loopwright.store.postgres.sql import (
    HEAD,
    IS_OWNED,
    RECORD,
    SELECT_RUNS,
    UPDATED,
    Run,
    Sql,
    find_run,
    find_status,
    questions_of,
    record_at,
    select_records,
)
from loopwright.store.postgres.text import digest
from loopwright.store.references import Copies, contents_in
from loopwright.store.search import Candidate, RunQuery
from loopwright.store.sessions import SESSION
from loopwright.store.whole_run import StoredMail, WholeRun

_PRUNE_BATCH = 100
"""Runs deleted in one transaction."""
_DUE = f"""
    SELECT * FROM (
        {SELECT_RUNS} WHERE status = 'paused' AND name = ANY(%s) AND due <= %s::float8 AND NOT {IS_OWNED}
        UNION ALL {SELECT_RUNS} WHERE status = 'running' AND name = ANY(%s) AND NOT {IS_OWNED}
    ) AS found ORDER BY CASE status WHEN 'paused' THEN due ELSE updated END, number
"""
_START = f"""(
    SELECT substr(data, 1, {search.START_SEARCHED}) FROM loopwright.records WHERE run = number AND head = '{START}'
)"""
_HOLDS = f"""(
    strpos(lower(id || ' ' || name || ' ' || details), %s) > 0 OR strpos(lower({_START} COLLATE "C"), %s) > 0
)"""
_HAS_QUESTION = "EXISTS (SELECT FROM loopwright.records WHERE run = number AND kind = 'question')"


class PostgresStore(BaseStore):
    """Keeps runs in the schema `loopwright` of a PostgreSQL database, which processes on any machines may share.

    `url` is a `postgresql://` URL. A run whose owner died or was cut off counts as crashed within `lease` seconds.
    `timeout` is how many seconds to keep trying a server that is away, and `connections` the most to open. With
    `compact`, new runs delete the records that a checkpoint covers. `types` are classes to prefer when a stored name
    is missing or ambiguous. `codecs` makes more classes storable, as `{cls: (dump, load)}`. With `create=False`, a
    database without the store's tables is an error.
    """

    def __init__(
        self,
        url: str,
        *,
        lease: float = 30.0,
        timeout: float = 30.0,
        connections: int = 8,
        compact: bool = False,
        types: Iterable[type] = (),
        codecs: Codecs | None = None,
        create: bool = True,
    ) -> None:
        if not isinstance(url, str) or not is_url(url):
            raise bad_url()
        for name, seconds in (("lease", lease), ("timeout", timeout)):
            if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
                raise UsageError(f"{name} must be a number of seconds above zero, not {seconds!r}.")
        if not isinstance(connections, int) or connections < 2:
            raise UsageError(f"connections must be 2 or more, not {connections!r}.")
        super().__init__(compact=compact, types=types, codecs=codecs)
        extras.require("postgres", "psycopg", "psycopg_pool")
        from loopwright.store.postgres.database import Database

        self._database = Database(url, create=create, connections=connections, timeout=timeout, lease=lease)
        self._writer, self._leases = Writer(self._database, self._logs), Leases(self._database, float(lease))
        self.url = self._database.url
        """The URL, less any password."""
        _open_stores.add(self)

    def __repr__(self) -> str:
        return f"PostgresStore({self.url!r})"

    def info(self, run_id: str) -> RunInfo:
        return find_run(self._database.query, self.url, run_id).describe()

    def _listed(self, *, sessions: bool) -> list[RunInfo]:
        listed = f"{SELECT_RUNS} WHERE (status = %s) = %s ORDER BY number DESC"
        return [Run(*row).describe() for row in self._database.query(listed, SESSION, sessions)]

    def _candidates(self, query: RunQuery, before: int, offset: int, count: int) -> list[Candidate]:
        tests: list[tuple[str, list[Any]]] = [
            ("number < %s", [before]),
            ("status = ANY(%s)", [search.stored_statuses(query)]),
        ]
        tests += [("name = %s", [query.name])] * (query.name is not None) + [(_HAS_QUESTION, [])] * query.waiting
        tests += [(_HOLDS, [piece, piece]) for piece in search.fragments(query)]
        rows = self._database.query(
            f"SELECT {_START if query.text else 'NULL'}, * FROM ({SELECT_RUNS}) AS runs"
            f" WHERE {' AND '.join(sql for sql, _ in tests)} ORDER BY number DESC LIMIT %s OFFSET %s",
            *(*(value for _, values in tests for value in values), count, offset),
        )
        return [(row[0], Run(*row).describe(), start) for start, *row in rows]

    def _questions_in(self, numbers: list[int]) -> list[tuple[int, Record]]:
        asked = f"SELECT run, {RECORD} FROM loopwright.records WHERE run = ANY(%s) AND kind = 'question'"
        return [(run, Record(*row)) for run, *row in self._database.query(asked, numbers)]

    def records(self, run_id: str) -> Iterator[Record]:
        return iter(select_records(self._database.query, self._number_of(run_id), "ORDER BY position"))

    def questions(self, run_id: str) -> list[Record]:
        return questions_of(self._database.query, self._number_of(run_id))

    def record(self, run_id: str, address: str) -> Record | None:
        return record_at(self._database.query, self._number_of(run_id), address)

    def record_headers(self, run_id: str, segments: Sequence[str]) -> list[RecordHeader]:
        """The headers of at least those records whose address has these `segments` in this order. Oldest first."""
        found = self._database.query(
            "SELECT position, address, kind, agent, at, seconds FROM loopwright.records"
            f" WHERE run = %s AND {SEGMENTS} LIKE %s ESCAPE '' ORDER BY position",
            *(self._number_of(run_id), like(segments)),
        )
        return list(map(RecordHeader._make, found))

    def records_at(self, run_id: str, addresses: Sequence[str]) -> list[Record]:
        """The records at these addresses, of which there are at most 500, in any order."""
        clause = f"AND head = ANY(ARRAY(SELECT left(unnest(%s::text[]), {HEAD}))) AND address = ANY(%s)"
        return select_records(self._database.query, self._number_of(run_id), clause, [*addresses], [*addresses])

    def post(self, run_id: str, kind: str, name: str, data: str, key: str | None = None) -> bool:
        receipt, arrivals = _receipt(kind, key), []

        def insert(sql: Sql) -> bool:
            run, status = find_status(sql, self.url, run_id, lock=True)
            for (at,) in sql("SELECT at FROM loopwright.mail WHERE run = %s AND receipt = %s", run, receipt):
                return at in arrivals  # which it is if only an earlier attempt's acknowledgement was lost
            if status == "completed":
                raise refusals.completed(run_id, kind)
            arrivals.append(now := time.time())
            [(number,)] = sql(
                "UPDATE loopwright.runs SET last_mail = last_mail + 1, due = CASE status WHEN 'paused'"
                " THEN least(due, %s) END WHERE number = %s RETURNING last_mail",
                *(now, run),
            )
            media.keep(sql, self._references, run, contents_in([data]))
            _add_mail(sql, run, StoredMail(number, kind, name, key, now, data), receipt)
            return True

        return self._database.transact(insert)

    def cancel(self, run_id: str) -> bool:
        is_marked = False

        def request(sql: Sql) -> bool:
            nonlocal is_marked
            run = find_run(sql, self.url, run_id, lock=True)
            if run.status != "completed" and run.is_owned:
                sql("UPDATE loopwright.runs SET cancel = true WHERE number = %s", run.number)
                return True
            if run.status not in ("running", "paused"):
                return is_marked and run.status == "cancelled"
            mark = "UPDATE loopwright.runs SET status = 'cancelled', updated = %s, owner = NULL WHERE number = %s"
            sql(mark, time.time(), run.number)
            is_marked = True
            return True

        return self._database.transact(request)

    def delete(self, run_id: str) -> None:
        number = self._number_of(run_id)

        def remove(sql: Sql) -> None:
            for row in sql(f"{SELECT_RUNS} WHERE number = %s FOR UPDATE", number):
                if Run(*row).is_owned:
                    raise refusals.owned(run_id, is_leased=True)
                _delete(sql, [number])

        self._database.transact(remove)

    def export_run(self, run_id: str) -> WholeRun:
        def read(sql: Sql) -> WholeRun:
            run = find_run(sql, self.url, run_id, lock=True)
            if run.is_owned:
                raise refusals.owned(run_id, is_leased=True)
            sent = "SELECT number, kind, name, key, at, data FROM loopwright.mail WHERE run = %s ORDER BY number"
            mail = [StoredMail(*row) for row in sql(sent, run.number)]
            records = select_records(sql, run.number, "ORDER BY position")
            return WholeRun(*run[3:], records, mail, media.held_by(sql, run.number))

        return self._database.transact(read)

    def import_run(self, run: WholeRun) -> None:
        def insert(owner: int, sql: Sql) -> None:
            number, is_new = add_run(sql, self.url, run, owner, lease=0)
            if is_new:
                for mail in run.mail:
                    _add_mail(sql, number, mail, _receipt(mail.kind, mail.key))
                for content in sorted(run.media, key=lambda content: content[0]):
                    media.hold(sql, number, *content)

        self._database.transact(partial(insert, new_owner()))

    def recall(self, key: str) -> str | None:
        rows = self._database.query("SELECT data FROM loopwright.cache WHERE digest = %s", digest(key))
        return rows[0][0] if rows else None

    async def remember(self, key: str, data: str) -> None:
        def put(sql: Sql) -> None:
            sql(
                "INSERT INTO loopwright.cache VALUES (%s, %s, %s)"
                " ON CONFLICT (digest) DO UPDATE SET written = excluded.written, data = excluded.data",
                *(holder := digest(key), time.time(), data),
            )
            media.release(sql, [holder])
            media.keep(sql, self._references, holder, contents_in([data]))

        await self._database.in_thread(self._database.transact, put)

    async def _in_thread(self, read: Callable[..., Any], *arguments: Any) -> Any:
        return await self._database.in_thread(read, *arguments)

    def _number_of(self, run_id: str) -> int:
        return find_status(self._database.query, self.url, run_id)[0]

    def _log_of(self, run_id: str) -> PostgresLog:
        return PostgresLog(self._database, self._writer, self._leases, self._references, run_id, self._logs.discard)

    def _find_due(self, names: set[str], now: float) -> list[RunInfo]:
        return [Run(*row).describe() for row in self._database.query(_DUE, [*names], now, [*names])]

    def _delete_old(self, older_than: float, statuses: set[str]) -> list[str]:
        old = f"SELECT number, id FROM loopwright.runs WHERE status = ANY(%s) AND {UPDATED} <= %s AND NOT {IS_OWNED}"
        cutoff = time.time() - older_than
        deleted: dict[int, str] = {}

        def remove(batch: list[int], sql: Sql) -> None:
            still_old = dict(sql(f"{old} AND number = ANY(%s) ORDER BY number FOR UPDATE", [*statuses], cutoff, batch))
            _delete(sql, [*still_old])
            deleted.update(still_old)

        def expire_cache(sql: Sql) -> None:
            expired = sql("DELETE FROM loopwright.cache WHERE written <= %s RETURNING digest", cutoff)
            media.release(sql, [holder for (holder,) in expired])

        numbers = [number for number, _ in self._database.query(f"{old} ORDER BY number", [*statuses], cutoff)]
        for start in range(0, len(numbers), _PRUNE_BATCH):
            self._database.transact(partial(remove, numbers[start : start + _PRUNE_BATCH]))
        self._database.transact(expire_cache)
        return list(deleted.values())

    def _copies_of_media(self, digest: str) -> Copies:
        return media.copies_of(self._database.query, digest)

    def _disconnect(self) -> None:
        _open_stores.discard(self)
        self._database.close()

    def _leave_to_parent(self) -> None:
        while self._logs:
            if isinstance(log := self._logs.pop(), PostgresLog):
                log.abandon()
        self._database.start_afresh()
        self._writer, self._leases = Writer(self._database, self._logs), Leases(self._database, self._leases.seconds)


def _receipt(kind: str, key: str | None) -> str:
    """What a mail is known by in its run, so that posting it again adds nothing."""
    return secrets.token_hex(16) if key is None else digest(f"{kind}/{key}")


def _add_mail(sql: Sql, run: int, mail: StoredMail, receipt: str) -> None:
    sql("INSERT INTO loopwright.mail VALUES (%s, %s, %s, %s, %s, %s, %s, %s)", run, *mail, receipt)


def _delete(sql: Sql, runs: list[int]) -> None:
    for table, column in (("records", "run"), ("mail", "run"), ("runs", "number")):
        sql(f"DELETE FROM loopwright.{table} WHERE {column} = ANY(%s)", runs)
    media.release(sql, runs)


_open_stores: WeakSet[PostgresStore] = WeakSet()


def _after_fork_in_child() -> None:
    for store in _open_stores:
        store._leave_to_parent()  # noqa: SLF001 (this module's own class, whose users must not call it)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
