"""One run's journal, open in its owner."""

from __future__ import annotations

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from loopwright.core.journal.store import Mail, Record, RunInfo
from loopwright.core.runtime import engine
from loopwright.store import refusals, rows
from loopwright.store.buffer import BufferedLog, Change, Drop, Put, Take, Update, data_in, puts_of
from loopwright.store.connections import execute, transaction
from loopwright.store.database import Database
from loopwright.store.media import MediaTable, inherit
from loopwright.store.references import Referring, contents_in
from loopwright.store.schema import POSITION_BITS
from loopwright.store.whole_run import WholeRun

# Every change takes the run's number as ?1 and its owner as ?2. A put checks the owner itself, so that the usual
# commit is a single statement.
_PUT = f"""
    INSERT OR REPLACE INTO records SELECT (number << {POSITION_BITS}) + ?3, number,
        CAST(?4 AS TEXT), CAST(?5 AS TEXT), CAST(?6 AS TEXT), ?7, ?8, ?9, ?10, CAST(?11 AS TEXT)
    FROM runs WHERE number = ?1 AND owner = ?2
"""
_AT = "run = ?1 AND address = CAST(?3 AS TEXT)"
_BENEATH = "run = ?1 AND address >= CAST(?3 AS TEXT) || '/' AND address < CAST(?3 AS TEXT) || '0'"  # '0' follows '/'
_DROP = f"DELETE FROM records WHERE {_AT}"
_DROP_BENEATH = f"DELETE FROM records WHERE {_BENEATH}"
_UNTAKEN = "FROM mail INDEXED BY untaken WHERE run = ?1 AND data IS NOT NULL AND number >"
_UPDATE = f"""
    UPDATE runs SET status = CAST(?3 AS TEXT), details = ?4, updated = ?5,
        due = CASE WHEN EXISTS (SELECT 1 {_UNTAKEN} ?6) THEN ?5 ELSE ?7 END
    WHERE number = ?1
"""
_TAKE = "UPDATE mail SET data = NULL WHERE run = ?1 AND number = ?3"
_OWNED = "SELECT cancel FROM runs WHERE number = ?1 AND owner = ?2"
_HAS = " UNION ALL ".join(f"SELECT 1 FROM records WHERE {at} AND kind != CAST(?2 AS TEXT)" for at in (_AT, _BENEATH))
_IN_ORDER = f"WHERE {rows.keys_of('?1')} ORDER BY key"


class SqliteLog(BufferedLog):
    """The `RunLog` of a `SqliteStore`."""

    def __init__(
        self, database: Database, media: MediaTable, run_id: str, on_close: Callable[[SqliteLog], object]
    ) -> None:
        super().__init__(run_id)
        database.check_open()
        self._database = database
        self._media = media
        self._on_close = on_close
        self._owner = database.owners.add()
        self._number = 0
        self._held: set[str] = set()
        """The digests of contents that the run is known to hold."""
        self._writing = threading.Lock()
        """Keeps `close` from giving the run up while a thread still writes to it."""

    async def create(self, name: str, details: dict[str, Any], records: Iterable[Record]) -> None:
        created = time.time()
        run = WholeRun(self._run_id, name, "running", created, created, json.dumps(details), None, [*records], [], [])

        def insert(connection: sqlite3.Connection) -> None:
            with self._writing, transaction(connection):
                self._check_open()
                self._number = add_run(self._database, connection, run, self._owner)
                if "forked_from" in details:
                    inherit(connection, self._number, details["forked_from"][0])
                self._media.keep(connection, self._number, [record.data for record in run.records])

        await self._database.write(insert)
        self._database.news.runs[self._owner] = self._number
        self._position = len(run.records)
        self.info = RunInfo(self._run_id, name, "running", created, created, json.loads(run.details))

    async def claim(self) -> None:
        def take(connection: sqlite3.Connection) -> None:
            with self._writing, transaction(connection):
                self._check_open()
                run = unowned_run(self._database, self._run_id)
                self._number, self.info = run.number, rows.describe(self._database, run)
                connection.execute("UPDATE runs SET owner = ?, cancel = 0 WHERE number = ?", (self._owner, run.number))
                for (key,) in connection.execute(f"SELECT key FROM records {_IN_ORDER} DESC LIMIT 1", (run.number,)):
                    self._position = key - (run.number << POSITION_BITS)

        unowned_run(self._database, self._run_id)  # A refusal need not wait for the write lock.
        await self._database.write(take)
        self._database.news.runs[self._owner] = self._number

    def get(self, address: str) -> Record | None:
        return next(self._select(f"WHERE {_AT}", None, address), None)

    def has(self, address: str, *, ignoring: str) -> bool:
        return bool(self._database.read(f"{_HAS} LIMIT 1", (self._number, ignoring, address)))

    async def records_from(self, address: str, count: int, size: int) -> list[Record]:
        def take(found: Iterator[Any]) -> list[Any]:
            batch, total = [], 0
            for row in found:
                batch.append(row)
                if (total := total + len(str(row[-1]))) >= size:
                    break
            return batch

        clause = "WHERE run = ?1 AND address >= CAST(?2 AS TEXT) ORDER BY address LIMIT ?3"
        values = self._number, address, count
        return await engine.in_thread(
            lambda: list(rows.select_records(self._database, clause, values, take)), abandon=False
        )

    def records(self) -> Iterator[Record]:
        return self._select(_IN_ORDER)

    def questions(self) -> list[Record]:
        return list(self._select(rows.questions_of("?1")))

    def last(self) -> Record | None:
        return next(self._select(f"{_IN_ORDER} DESC LIMIT 1"), None)

    def cancel_requested(self) -> bool:
        return self._database.read(_OWNED, (self._number, self._owner)) == [(1,)]

    def news_stamp(self) -> object:
        return self._database.news.latest()

    def has_news(self, *, is_listening: bool) -> bool:
        is_cancelled, newest_mail = self._database.news.latest().get(self._number, (False, 0))
        return is_cancelled or (is_listening and self._is_behind(newest_mail))

    def close(self) -> None:
        self._database.news.runs.pop(self._owner, None)
        with self._writing:
            self._database.owners.remove(self._owner)
        self._on_close(self)

    def _select(self, clause: str, *values: Any) -> Iterator[Record]:
        return rows.select_records(self._database, clause, (self._number, *values))

    def _committed_beneath(self, address: str) -> Iterable[Record]:
        return self._select(f"WHERE {_BENEATH}", None, address)

    async def _mail_after(self, number: int) -> list[Mail]:
        after = self._number, number
        if not self._database.read(f"SELECT 1 {_UNTAKEN} ?2 LIMIT 1", after):
            return []
        sql = f"SELECT number, kind, name, checksum, data, at {_UNTAKEN} ?2 ORDER BY number"
        found = await engine.in_thread(self._database.read, sql, after, abandon=False)
        return [
            Mail(number, kind, name, rows.verified(self._database, f"mail {number}", checksum, data), at)
            for number, kind, name, checksum, data, at in found
        ]

    async def _commit(self, wanted: int) -> None:
        if not self._database.write_if_quick(self._flush):
            await self._database.write(self._flush, done=lambda: self._committed >= wanted)

    def _flush(self, connection: sqlite3.Connection) -> None:
        with self._writing:
            self._check_open()
            changes = self._changes[:]
            if len(changes) == 1 and type(only := changes[0]) is Put and self._holds_all_of(only.record.data):
                if not _put(connection, self._number, self._owner, only):
                    raise refusals.superseded(self._run_id)
            else:
                with transaction(connection):
                    if not connection.execute(_OWNED, (self._number, self._owner)).fetchall():
                        raise refusals.superseded(self._run_id)
                    self._media.keep(connection, self._number, values := data_in(changes), self._held)
                    for change in changes:
                        self._make(connection, change)
                self._held.update(contents_in(values))
            self._mark_committed(len(changes))

    def _holds_all_of(self, data: str) -> bool:
        return type(data) is not Referring or self._held.issuperset(data.contents)

    def _make(self, connection: sqlite3.Connection, change: Change) -> None:
        run = self._number, self._owner
        match change:
            case Put():
                _put(connection, *run, change)
            case Drop(address, beneath):
                execute(connection, _DROP, (*run, address))
                if beneath:
                    execute(connection, _DROP_BENEATH, (*run, address))
            case Update():
                execute(connection, _UPDATE, (*run, *change))
            case Take(number):
                execute(connection, _TAKE, (*run, number))

    def _check_open(self) -> None:
        if self._owner not in self._database.owners.here:
            raise refusals.given_up(self._run_id)


def _put(connection: sqlite3.Connection, run: int, owner: int, put: Put) -> bool:
    position, written, (address, kind, agent, at, seconds, data) = put
    values = run, owner, position, address, kind, agent, at, seconds, written, rows.checksum(data), data
    return execute(connection, _PUT, values).rowcount > 0


def add_run(database: Database, connection: sqlite3.Connection, run: WholeRun, owner: int) -> int:
    """Add a run's row and records within the caller's transaction, and return its number."""
    added = execute(
        connection,
        "INSERT INTO runs VALUES (NULL, CAST(? AS TEXT), CAST(? AS TEXT), CAST(? AS TEXT), ?, ?, ?, 0,"
        " CAST(? AS TEXT), ?) ON CONFLICT (id) DO NOTHING",
        (run.id, run.name, run.status, run.created, run.updated, owner, run.details, run.due),
    )
    if not added.rowcount:
        raise refusals.taken(database.path, run.id)
    number = added.lastrowid or 0
    for put in puts_of(run.records, run.updated):
        _put(connection, number, owner, put)
    return number


def unowned_run(database: Database, run_id: str) -> rows.Run:
    """A run that nobody owns. It stays so for as long as the caller holds the file's write lock."""
    run = rows.find_run(database, run_id)
    if database.owners.is_alive(run.owner):
        raise refusals.owned(run_id)
    return run
