"""One run's journal, open in its owner."""

from __future__ import annotations

import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from loopwright.core.base.errors import RunConflict, StoreError
from loopwright.core.journal.store import Mail, Record, RunInfo
from loopwright.core.runtime import engine
from loopwright.store import rows
from loopwright.store.connections import execute, transaction
from loopwright.store.database import Database
from loopwright.store.media import MediaTable, Referring, inherit
from loopwright.store.schema import POSITION_BITS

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


class SqliteLog:
    """The `RunLog` of a `SqliteStore`. It owns no run until `create` or `claim` succeeds."""

    info: RunInfo

    def __init__(
        self, database: Database, media: MediaTable, run_id: str, on_close: Callable[[SqliteLog], object]
    ) -> None:
        database.check_open()
        self._database = database
        self._media = media
        self._run_id = run_id
        self._on_close = on_close
        self._owner = database.owners.add()
        self._number = 0
        self._position = 0
        self._last_mail = 0
        self._changes: list[tuple[str, tuple[Any, ...]]] = []
        """They leave only once they are durable, so none is ever skipped. Making them twice is harmless."""
        self._buffered = 0
        self._committed = 0
        self._writing = threading.Lock()
        """Keeps `close` from giving the run up while a thread still writes to it."""

    async def create(self, name: str, details: dict[str, Any], records: Iterable[Record]) -> None:
        """Add the run, with its first records."""
        created, text = time.time(), json.dumps(details)
        first = [self._row(record, created) for record in records]

        def insert(connection: sqlite3.Connection) -> None:
            with self._writing, transaction(connection):
                self._check_open()
                added = execute(
                    connection,
                    "INSERT INTO runs VALUES (NULL, CAST(?1 AS TEXT), CAST(?2 AS TEXT), 'running', ?3, ?3, ?4, 0,"
                    " CAST(?5 AS TEXT), NULL) ON CONFLICT (id) DO NOTHING",
                    (self._run_id, name, created, self._owner, text),
                )
                if not added.rowcount:
                    raise RunConflict(
                        f"The store {self._database.path} already has a run {self._run_id!r}. "
                        "Resume it, or choose another run id."
                    )
                self._number = added.lastrowid or 0
                if "forked_from" in details:
                    inherit(connection, self._number, details["forked_from"][0])
                self._media.keep(connection, self._number, [row[-1] for row in first])
                for row in first:
                    execute(connection, _PUT, (self._number, self._owner, *row))

        await self._database.write(insert)
        self.info = RunInfo(self._run_id, name, "running", created, created, json.loads(text))

    async def claim(self) -> None:
        """Succeed the run's last owner."""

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

    def beneath(self, address: str) -> list[Record]:
        changes = self._changes[:]  # before the read, since a thread may be committing them
        found = {record.address: record for record in self._select(f"WHERE {_BENEATH}", None, address)}
        for sql, (_, _, *values) in changes:
            if sql is _PUT and values[1].startswith(f"{address}/"):
                found[values[1]] = Record._make([*values[1:6], values[-1]])
            elif sql is _DROP:
                found.pop(values[0], None)
            elif sql is _DROP_BENEATH:
                found = {key: record for key, record in found.items() if not key.startswith(f"{values[0]}/")}
        return list(found.values())

    def questions(self) -> list[Record]:
        return list(self._select(rows.questions_of("?1")))

    def last(self) -> Record | None:
        return next(self._select(f"{_IN_ORDER} DESC LIMIT 1"), None)

    def cancel_requested(self) -> bool:
        return self._database.read(_OWNED, (self._number, self._owner)) == [(1,)]

    async def mail(self) -> list[Mail]:
        after = self._number, self._last_mail
        if not self._database.read(f"SELECT 1 {_UNTAKEN} ?2 LIMIT 1", after):
            return []
        sql = f"SELECT number, kind, name, checksum, data, at {_UNTAKEN} ?2 ORDER BY number"
        new = [
            Mail(number, kind, name, rows.verified(self._database, f"mail {number}", checksum, data), at)
            for number, kind, name, checksum, data, at in await engine.in_thread(
                self._database.read, sql, after, abandon=False
            )
            if number > self._last_mail  # another task may have asked meanwhile
        ]
        if new:
            self._last_mail = new[-1].number
        return new

    def take(self, number: int) -> None:
        self._buffer(_TAKE, (number,))

    def put(self, record: Record) -> None:
        self._buffer(_PUT, self._row(record, time.time()))

    def drop(self, address: str, *, beneath: bool = False) -> None:
        self._buffer(_DROP, (address,))
        if beneath:
            self._buffer(_DROP_BENEATH, (address,))

    def update(self, status: str, details: dict[str, Any]) -> None:
        wake_at = details.get("wake_at") if status == "paused" else None
        self._buffer(_UPDATE, (status, json.dumps(details), time.time(), self._last_mail, wake_at))

    async def commit(self, *, share: bool = False) -> None:
        wanted = self._buffered
        if share and self._committed < wanted:
            await engine.checkpoint()
        if self._committed < wanted and not self._database.write_if_quick(self._flush):
            await self._database.write(self._flush, done=lambda: self._committed >= wanted)

    def close(self) -> None:
        with self._writing:
            self._database.owners.remove(self._owner)
        self._on_close(self)

    def _select(self, clause: str, *values: Any) -> Iterator[Record]:
        return rows.select_records(self._database, clause, (self._number, *values))

    def _row(self, record: Record, written: float) -> tuple[Any, ...]:
        address, kind, agent, at, seconds, data = record
        self._position += 1
        return self._position, address, kind, agent, at, seconds, written, rows.checksum(data), data

    def _buffer(self, sql: str, values: tuple[Any, ...]) -> None:
        self._changes.append((sql, (self._number, self._owner, *values)))
        self._buffered += 1

    def _flush(self, connection: sqlite3.Connection) -> None:
        with self._writing:
            self._check_open()
            changes = self._changes[:]
            if len(changes) == 1 and changes[0][0] is _PUT and type(changes[0][1][-1]) is not Referring:
                if not execute(connection, *changes[0]).rowcount:
                    raise self._superseded()
            else:
                with transaction(connection):
                    if not connection.execute(_OWNED, (self._number, self._owner)).fetchall():
                        raise self._superseded()
                    self._media.keep(connection, self._number, [values[-1] for _, values in changes])
                    for sql, values in changes:
                        execute(connection, sql, values)
            del self._changes[: len(changes)]
            self._committed += len(changes)

    def _check_open(self) -> None:
        if self._owner not in self._database.owners.here:
            raise StoreError(f"This process does not own run {self._run_id!r} any more. Resume the run to go on.")

    def _superseded(self) -> RunConflict:
        return RunConflict(
            f"Run {self._run_id!r} was taken over or deleted by another process, so this one's write was refused. "
            "Leave the run to its new owner."
        )


def unowned_run(database: Database, run_id: str) -> rows.Run:
    """A run that nobody owns. It stays so for as long as the caller holds the file's write lock."""
    run = rows.find_run(database, run_id)
    if database.owners.is_alive(run.owner):
        raise RunConflict(f"Run {run_id!r} is still running, in this process or another. Wait for it, or cancel it.")
    return run
