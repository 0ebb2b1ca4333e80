"""The store that keeps runs in one SQLite file."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from loopwright.core.base.errors import StoreError, UnknownRun, UsageError
from loopwright.core.journal.store import Record, RunInfo
from loopwright.store import refusals, rows
from loopwright.store.base import BaseStore
from loopwright.store.browsing import SEGMENTS, RecordHeader, like
from loopwright.store.codec.custom import Codecs
from loopwright.store.connections import LOG_BYTES, checkpoint, execute, transaction
from loopwright.store.database import Database
from loopwright.store.locations import is_url
from loopwright.store.log import SqliteLog, add_run, unowned_run
from loopwright.store.media import MediaTable, hold, release
from loopwright.store.references import Copies
from loopwright.store.schema import version_of
from loopwright.store.search import Candidate, RunQuery
from loopwright.store.sessions import SESSION
from loopwright.store.whole_run import StoredMail, WholeRun

Synchronous = Literal["OFF", "NORMAL", "FULL", "EXTRA"]

_PRUNE_BATCH = 100
"""Runs deleted in one transaction. Live runs get their turn between batches."""
_CHEAP_TO_REWRITE = 128 * 2**20
_NUMBER = "(SELECT number FROM runs WHERE id = CAST(?1 AS TEXT))"


class SqliteStore(BaseStore):
    """Keeps runs in a SQLite file that any number of threads and processes may share.

    `synchronous` is SQLite's setting: `FULL` survives a power cut, and `NORMAL` survives the death of the process.
    With `compact`, new runs delete the records that a checkpoint covers. `busy_timeout` is how many seconds to wait
    for a locked file. `types` are classes to prefer when a stored name is missing or ambiguous. `codecs` makes more
    classes storable, as `{cls: (dump, load)}`. With `create=False`, a missing file is an error.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        synchronous: Synchronous = "FULL",
        compact: bool = False,
        busy_timeout: float = 30.0,
        types: Iterable[type] = (),
        codecs: Codecs | None = None,
        create: bool = True,
    ) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise UsageError(f"A store needs a file, not {path!r}. Give a path such as 'runs.db', or use no store.")
        if is_url(path):
            raise UsageError("SqliteStore takes a file's path, not a URL. Use PostgresStore, or open_store for either.")
        if synchronous not in get_args(Synchronous):
            raise UsageError(f"synchronous must be one of {', '.join(get_args(Synchronous))}, not {synchronous!r}.")
        if not busy_timeout >= 0:
            raise UsageError(f"busy_timeout must be zero or more seconds, not {busy_timeout!r}.")
        self.path = Path(path).expanduser().absolute()
        super().__init__(compact=compact, types=types, codecs=codecs)
        self._database = Database(self.path, create=create, synchronous=synchronous, busy_timeout=busy_timeout)
        self._media = MediaTable(self._database, self._references)

    def __repr__(self) -> str:
        return f"SqliteStore({str(self.path)!r})"

    def info(self, run_id: str) -> RunInfo:
        return rows.describe(self._database, rows.find_run(self._database, run_id))

    def _listed(self, *, sessions: bool) -> list[RunInfo]:
        described = []
        clause = "WHERE (status = ?) = ? ORDER BY number DESC"
        for run in rows.select_runs(self._database, clause, (SESSION, sessions)):
            with suppress(UnknownRun):
                described.append(rows.describe(self._database, run))
        return described

    def _candidates(self, query: RunQuery, before: int, offset: int, count: int) -> list[Candidate]:
        return rows.select_candidates(self._database, query, before, offset, count)

    def _questions_in(self, numbers: list[int]) -> list[tuple[int, Record]]:
        return rows.select_questions(self._database, numbers)

    def records(self, run_id: str) -> Iterator[Record]:
        return self._select(run_id, f"WHERE {rows.keys_of(_NUMBER)} ORDER BY key")

    def questions(self, run_id: str) -> list[Record]:
        return list(self._select(run_id, rows.questions_of(_NUMBER)))

    def record(self, run_id: str, address: str) -> Record | None:
        return next(self._select(run_id, f"WHERE run = {_NUMBER} AND address = CAST(?2 AS TEXT)", address), None)

    def record_headers(self, run_id: str, segments: Sequence[str]) -> list[RecordHeader]:
        """The headers of at least those records whose address has these `segments` in this order. Oldest first."""
        number, _ = rows.find_status(self._database, run_id)
        found = self._database.read(
            "SELECT key, address, kind, agent, at, seconds FROM records INDEXED BY addresses"
            f" WHERE run = ? AND {SEGMENTS} LIKE CAST(? AS TEXT) ORDER BY key",
            (number, like(segments)),
        )
        return list(map(RecordHeader._make, found))

    def records_at(self, run_id: str, addresses: Sequence[str]) -> list[Record]:
        """The records at these addresses, of which there are at most 500, in any order."""
        marks = ", ".join(["CAST(? AS TEXT)"] * len(addresses))
        return list(self._select(run_id, f"WHERE run = {_NUMBER} AND address IN ({marks})", *addresses))

    def post(self, run_id: str, kind: str, name: str, data: str, key: str | None = None) -> bool:
        added = False

        def insert(connection: sqlite3.Connection) -> None:
            nonlocal added
            with transaction(connection):
                (run, status), now = rows.find_status(self._database, run_id), time.time()
                same = "SELECT 1 FROM mail WHERE run = ? AND kind = CAST(? AS TEXT) AND key = CAST(? AS TEXT)"
                if execute(connection, same, (run, kind, key)).fetchall():
                    return
                if status == "completed":
                    raise refusals.completed(run_id, kind)
                self._media.keep(connection, run, [data])
                [(last,)] = connection.execute("SELECT max(number) FROM mail WHERE run = ?", (run,))
                _add_mail(connection, run, StoredMail((last or 0) + 1, kind, name, key, now, data))
                if status == "paused":
                    connection.execute(
                        "UPDATE runs SET due = ?1 WHERE number = ?2 AND coalesce(due > ?1, 1)", (now, run)
                    )
            added = True

        self._database.write_blocking(insert)
        return added

    def cancel(self, run_id: str) -> bool:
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
        def remove(connection: sqlite3.Connection) -> None:
            with transaction(connection):
                _delete(connection, unowned_run(self._database, run_id))

        self._database.write_blocking(remove)

    def export_run(self, run_id: str) -> WholeRun:
        found = []

        def read(connection: sqlite3.Connection) -> None:
            with transaction(connection):  # keeps the run unowned and its mail as it is
                run = unowned_run(self._database, run_id)
                sent = "SELECT number, kind, name, key, at, checksum, data FROM mail WHERE run = ? ORDER BY number"
                mail = [
                    StoredMail._make([*facts, data and rows.verified(self._database, f"mail {facts[0]}", check, data)])
                    for *facts, check, data in self._database.read(sent, (run.number,))
                ]
                found.append(WholeRun(*run[2:], list(self.records(run_id)), mail, self._media.held_by(run.number)))

        self._database.write_blocking(read)
        return found[-1]

    def import_run(self, run: WholeRun) -> None:
        def insert(connection: sqlite3.Connection) -> None:
            with transaction(connection):
                number = add_run(self._database, connection, run, owner=-1)
                for mail in run.mail:
                    _add_mail(connection, number, mail)
                for digest, data in run.media:
                    hold(connection, number, digest, data)

        self._database.write_blocking(insert)

    def recall(self, key: str) -> str | None:
        for entry in self._database.read("SELECT checksum, data FROM cache WHERE key = CAST(? AS TEXT)", (key,)):
            return rows.verified(self._database, key, *entry)
        return None

    async def remember(self, key: str, data: str) -> None:
        sql = "INSERT OR REPLACE INTO cache VALUES (CAST(? AS TEXT), ?, ?, CAST(? AS TEXT))"
        entry = (key, time.time(), rows.checksum(data), data)

        def put(connection: sqlite3.Connection) -> None:
            with transaction(connection):
                release(connection, key)
                self._media.keep(connection, key, [data])
                execute(connection, sql, entry)

        await self._database.write(put)

    def _log_of(self, run_id: str) -> SqliteLog:
        return SqliteLog(self._database, self._media, run_id, self._logs.discard)

    def _find_due(self, names: set[str], now: float) -> list[RunInfo]:
        candidates = """WHERE number IN (
            SELECT number FROM runs INDEXED BY sleeping
            WHERE status = 'paused' AND name = CAST(?1 AS TEXT) AND due <= ?2
            UNION ALL SELECT number FROM runs INDEXED BY running WHERE status = 'running' AND name = CAST(?1 AS TEXT)
        )"""
        found = []
        for name in names:
            for run in rows.select_runs(self._database, candidates, (name, now)):
                with suppress(UnknownRun):
                    if not self._database.owners.is_alive(run.owner):
                        info = rows.describe(self._database, run)
                        if run.status == "paused" or info.status == "crashed":
                            found.append((run.due if run.status == "paused" else run.updated, run.number, info))
        return [info for *_, info in sorted(found)]

    def _delete_old(self, older_than: float, statuses: set[str]) -> list[str]:
        database, cutoff = self._database, time.time() - older_than
        deleted: list[str] = []

        def is_due(run: rows.Run) -> bool:
            return run.status in statuses and run.updated <= cutoff and not database.owners.is_alive(run.owner)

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
            database.write_blocking(partial(_shrink, self.path))
        return deleted

    def _copies_of_media(self, digest: str) -> Copies:
        return self._media.copies_of(digest)

    def _disconnect(self) -> None:
        self._database.close()

    def _select(self, run_id: str, clause: str, *values: str) -> Iterator[Record]:
        rows.find_status(self._database, run_id)
        return rows.select_records(self._database, clause, (run_id, *values))


def _add_mail(connection: sqlite3.Connection, run: int, mail: StoredMail) -> None:
    execute(
        connection,
        "INSERT INTO mail VALUES (?, ?, CAST(? AS TEXT), CAST(? AS TEXT), CAST(? AS TEXT), ?, ?, CAST(? AS TEXT))",
        (run, *mail[:-1], rows.checksum(mail.data or ""), mail.data),
    )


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


def _shrink(path: Path, connection: sqlite3.Connection) -> None:
    # Not `auto_vacuum`, whose bookkeeping would add a page to the commits of every run.
    [(free, total)] = connection.execute(
        "SELECT freelist_count * page_size, page_count * page_size"
        " FROM pragma_freelist_count, pragma_page_count, pragma_page_size"
    )
    if free >= total / 4 and total - free <= _CHEAP_TO_REWRITE:
        connection.execute("VACUUM")
        checkpoint(connection, path)
        try:  # The next write starts the log afresh, and cuts it to the limit.
            connection.execute("PRAGMA journal_size_limit = 0").fetchall()
            connection.execute(f"PRAGMA user_version = {version_of(connection, path)}")
        finally:
            connection.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}").fetchall()
