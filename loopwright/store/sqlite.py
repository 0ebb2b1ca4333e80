"""The store that keeps runs in one SQLite file."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, get_args

from loopwright.core.base.errors import RunConflict, StoreError, UnknownRun, UsageError
from loopwright.core.journal.store import Record, RunInfo, RunLog
from loopwright.store import rows
from loopwright.store.codec import Codec
from loopwright.store.connections import execute, transaction
from loopwright.store.database import Database
from loopwright.store.log import SqliteLog, unowned_run
from loopwright.store.media import MediaTable, release

Synchronous = Literal["OFF", "NORMAL", "FULL", "EXTRA"]

_STATUSES = ("completed", "stopped", "paused", "cancelled", "failed", "crashed")
_PRUNE_BATCH = 100
"""Runs deleted in one transaction. Live runs get their turn between batches."""
_CHEAP_TO_REWRITE = 128 * 2**20
_NUMBER = "(SELECT number FROM runs WHERE id = CAST(?1 AS TEXT))"


class SqliteStore:
    """Keeps runs in a SQLite file that any number of threads and processes may share.

    `synchronous` is SQLite's setting: `FULL` survives a power cut, and `NORMAL` survives the death of the process.
    With `compact`, new runs delete the records that a checkpoint covers. `busy_timeout` is how many seconds to wait
    for a locked file. `types` are classes to prefer when a stored name is missing or ambiguous. With `create=False`,
    a missing file is an error.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        synchronous: Synchronous = "FULL",
        compact: bool = False,
        busy_timeout: float = 30.0,
        types: Iterable[type] = (),
        create: bool = True,
    ) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise UsageError(f"A store needs a file, not {path!r}. Give a path such as 'runs.db', or use no store.")
        if synchronous not in get_args(Synchronous):
            raise UsageError(f"synchronous must be one of {', '.join(get_args(Synchronous))}, not {synchronous!r}.")
        if not busy_timeout >= 0:
            raise UsageError(f"busy_timeout must be zero or more seconds, not {busy_timeout!r}.")
        self.path = Path(path).expanduser().absolute()
        self.compact = compact
        self._codec = Codec(types, lambda *description: self._media.find(*description))
        self._logs: set[SqliteLog] = set()
        self._database = Database(self.path, create=create, synchronous=synchronous, busy_timeout=busy_timeout)
        self._media = MediaTable(self._database, self)

    def __repr__(self) -> str:
        return f"SqliteStore({str(self.path)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Give up the runs that this store still owns, and stop using the file. Closing twice is harmless."""
        for log in list(self._logs):
            log.close()
        self._database.close()

    def encode(self, value: Any) -> str:
        """`value` as text, or raise `UnstorableValue` naming where in it the fault lies."""
        return self._codec.encode(value)

    def decode(self, data: str) -> Any:
        """An equal value of the same type as the one that was encoded."""
        return self._codec.decode(data)

    def _encode_entry(self, value: Any) -> str:
        return self._media.encode(value)

    async def create(self, run_id: str, name: str, details: dict[str, Any], records: Iterable[Record]) -> RunLog:
        """Commit a new `running` run with its first records, and own it. Raise `RunConflict` if the id is taken."""
        with self._new_log(run_id) as log:
            await log.create(name, details, records)
        return log

    async def claim(self, run_id: str) -> RunLog:
        """Own an existing run, leaving its status as it is. Raise `UnknownRun`, or `RunConflict` if its owner lives."""
        with self._new_log(run_id) as log:
            await log.claim()
        return log

    def info(self, run_id: str) -> RunInfo:
        """Describe a run, or raise `UnknownRun`."""
        return rows.describe(self._database, rows.find_run(self._database, run_id))

    def runs(self) -> list[RunInfo]:
        """Describe every run, newest first."""
        described = []
        for run in rows.select_runs(self._database, "ORDER BY number DESC"):
            with suppress(UnknownRun):
                described.append(rows.describe(self._database, run))
        return described

    def records(self, run_id: str) -> Iterator[Record]:
        """A run's committed records, in the order written, whoever owns it. Raise `UnknownRun` if there is none."""
        return self._select(run_id, f"WHERE {rows.keys_of(_NUMBER)} ORDER BY key")

    def questions(self, run_id: str) -> list[Record]:
        """A run's committed records of kind `question`, in the order written. Raise `UnknownRun` if there is no run."""
        return list(self._select(run_id, rows.questions_of(_NUMBER)))

    def record(self, run_id: str, address: str) -> Record | None:
        """A run's committed record at `address`. Raise `UnknownRun` if there is no run."""
        return next(self._select(run_id, f"WHERE run = {_NUMBER} AND address = CAST(?2 AS TEXT)", address), None)

    def post(self, run_id: str, kind: str, name: str, data: str, key: str | None = None) -> bool:
        """Add mail, whoever owns the run, and make a paused run due. Raise `UnknownRun`, or `RunConflict` if completed.

        Return False and add nothing if the run ever had mail of this kind with this key, even if it has completed.
        """
        added = False

        def insert(connection: sqlite3.Connection) -> None:
            nonlocal added
            with transaction(connection):
                run, now = rows.find_run(self._database, run_id), time.time()
                same = "SELECT 1 FROM mail WHERE run = ? AND kind = CAST(? AS TEXT) AND key = CAST(? AS TEXT)"
                if execute(connection, same, (run.number, kind, key)).fetchall():
                    return
                if run.status == "completed":
                    raise RunConflict(f"Run {run_id!r} has completed, so nothing would read this {kind}. Check the id.")
                self._media.keep(connection, run.number, [data])
                execute(
                    connection,
                    "INSERT INTO mail SELECT ?1, coalesce(max(number), 0) + 1, CAST(?2 AS TEXT), CAST(?3 AS TEXT),"
                    " CAST(?4 AS TEXT), ?5, ?6, CAST(?7 AS TEXT) FROM mail WHERE run = ?1",
                    (run.number, kind, name, key, now, rows.checksum(data), data),
                )
                if run.status == "paused" and (run.due is None or run.due > now):
                    connection.execute("UPDATE runs SET due = ? WHERE number = ?", (now, run.number))
            added = True

        self._database.write_blocking(insert)
        return added

    def due(self, names: Iterable[str], now: float) -> list[RunInfo]:
        """The unowned runs with one of these names that are paused and due by `now`, or crashed. Soonest first."""
        candidates = """WHERE number IN (
            SELECT number FROM runs INDEXED BY sleeping
            WHERE status = 'paused' AND name = CAST(?1 AS TEXT) AND due <= ?2
            UNION ALL SELECT number FROM runs INDEXED BY running WHERE status = 'running' AND name = CAST(?1 AS TEXT)
        )"""
        found = []
        for name in {names} if isinstance(names, str) else set(names):
            for run in rows.select_runs(self._database, candidates, (name, now)):
                with suppress(UnknownRun):
                    if not self._database.owners.is_alive(run.owner):
                        info = rows.describe(self._database, run)
                        if run.status == "paused" or info.status == "crashed":
                            found.append((run.due if run.status == "paused" else run.updated, run.number, info))
        return [info for *_, info in sorted(found)]

    def cancel(self, run_id: str) -> bool:
        """Ask a run's owner to cancel it, or mark a paused or crashed run cancelled. False if it had already ended."""
        cancelled = False

        def request(connection: sqlite3.Connection) -> None:
            nonlocal cancelled
            with transaction(connection):
                run = rows.find_run(self._database, run_id)
                if run.status != "completed" and self._database.owners.is_alive(run.owner):
                    connection.execute("UPDATE runs SET cancel = 1 WHERE number = ?", (run.number,))
                elif run.status in ("running", "paused"):
                    mark = "UPDATE runs SET status = 'cancelled', updated = ?, owner = -1 WHERE number = ?"
                    connection.execute(mark, (time.time(), run.number))
                else:
                    return
            cancelled = True

        self._database.write_blocking(request)
        return cancelled

    def delete(self, run_id: str) -> None:
        """Delete a run and its records. Raise `UnknownRun`, or `RunConflict` if its owner lives."""

        def remove(connection: sqlite3.Connection) -> None:
            with transaction(connection):
                _delete(connection, unowned_run(self._database, run_id))

        self._database.write_blocking(remove)

    def prune(self, *, older_than: float, statuses: Iterable[str] = ("completed",)) -> list[str]:
        """Delete the unowned runs of these statuses last updated over `older_than` seconds ago. Return their ids.

        Cache entries of that age go too, and the file shrinks if that is cheap.
        """
        wanted = {statuses} if isinstance(statuses, str) else set(statuses)
        if unknown := wanted.difference(_STATUSES):
            raise UsageError(f"Cannot prune runs that are {min(unknown)!r}. Choose from {', '.join(_STATUSES)}.")
        if not older_than >= 0:
            raise UsageError(f"older_than must be zero or more seconds, not {older_than!r}.")
        database, cutoff = self._database, time.time() - older_than
        deleted: list[str] = []

        def is_due(run: rows.Run) -> bool:
            status = "crashed" if run.status == "running" else run.status
            return status in wanted and run.updated <= cutoff and not database.owners.is_alive(run.owner)

        def remove(batch: list[rows.Run], connection: sqlite3.Connection) -> None:
            with transaction(connection):
                current = rows.select_runs(database, f"WHERE number IN ({', '.join(str(run.number) for run in batch)})")
                still_due = list(filter(is_due, current))
                for run in still_due:
                    _delete(connection, run)
            deleted.extend(run.id for run in still_due)

        due = list(filter(is_due, rows.select_runs(database, "ORDER BY number")))
        for start in range(0, len(due), _PRUNE_BATCH):
            database.write_blocking(partial(remove, due[start : start + _PRUNE_BATCH]))
        database.write_blocking(partial(_expire_cache, cutoff))
        with suppress(StoreError):  # Rewriting needs spare room. Without it, later runs reuse the freed pages.
            database.write_blocking(_shrink)
        return deleted

    def recall(self, key: str) -> str | None:
        """The entry under `key` in the cache that all runs share."""
        for entry in self._database.read("SELECT checksum, data FROM cache WHERE key = CAST(? AS TEXT)", (key,)):
            return rows.verified(self._database, key, *entry)
        return None

    async def remember(self, key: str, data: str) -> None:
        """Put an entry in the cache that all runs share."""
        sql = "INSERT OR REPLACE INTO cache VALUES (CAST(? AS TEXT), ?, ?, CAST(? AS TEXT))"
        entry = (key, time.time(), rows.checksum(data), data)

        def put(connection: sqlite3.Connection) -> None:
            with transaction(connection):
                release(connection, key)
                self._media.keep(connection, key, [data])
                execute(connection, sql, entry)

        await self._database.write(put)

    def _select(self, run_id: str, clause: str, *values: str) -> Iterator[Record]:
        rows.find_run(self._database, run_id)
        return rows.select_records(self._database, clause, (run_id, *values))

    @contextmanager
    def _new_log(self, run_id: str) -> Iterator[SqliteLog]:
        self._codec.forget_classes()
        log = SqliteLog(self._database, self._media, run_id, self._logs.discard)
        self._logs.add(log)
        try:
            yield log
        except BaseException:
            log.close()
            raise


def _delete(connection: sqlite3.Connection, run: rows.Run) -> None:
    connection.execute(f"DELETE FROM records WHERE {rows.keys_of('?1')}", (run.number,))
    connection.execute("DELETE FROM mail WHERE run = ?", (run.number,))
    connection.execute("DELETE FROM runs WHERE number = ?", (run.number,))
    release(connection, run.number)


def _expire_cache(cutoff: float, connection: sqlite3.Connection) -> None:
    with transaction(connection):
        holding = "SELECT key FROM cache WHERE written <= ? AND key IN (SELECT holder FROM holders)"
        for (key,) in connection.execute(holding, [cutoff]).fetchall():
            release(connection, key)
        connection.execute("DELETE FROM cache WHERE written <= ?", [cutoff])


def _shrink(connection: sqlite3.Connection) -> None:
    # Not `auto_vacuum`, whose bookkeeping would add a page to the commits of every run.
    [(free, total)] = connection.execute(
        "SELECT freelist_count * page_size, page_count * page_size"
        " FROM pragma_freelist_count, pragma_page_count, pragma_page_size"
    )
    if free >= total / 4 and total - free <= _CHEAP_TO_REWRITE:
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
