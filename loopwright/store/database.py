"""Reads and writes on a shared file: waiting out locks, and keeping slow commits off the event loop."""

from __future__ import annotations

import random
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from loopwright.core.base.errors import StoreError
from loopwright.core.runtime import engine
from loopwright.store import failures, schema
from loopwright.store.connections import SLOW_COMMIT, acquire, connect, execute
from loopwright.store.news import News
from loopwright.store.turns import turn

T = TypeVar("T")
Write = Callable[[sqlite3.Connection], object]
"""Makes one transaction. It is called again if the file was locked."""
Take = Callable[[Iterator[Any]], list[Any]]

_jitter = random.SystemRandom()  # The global generator is the user's, who may have seeded it.


class Database:
    """One store's use of a file, with that store's settings."""

    def __init__(self, path: Path, *, create: bool, synchronous: str, busy_timeout: float) -> None:
        self.path = path
        self._synchronous = synchronous
        self._busy_timeout = busy_timeout
        self._closed = False
        missing = f"There is no store at {path}. Check the path, or start a run with this store first."
        try:
            self._file = acquire(path, create=create)
        except (OSError, ValueError) as error:
            if isinstance(error, FileNotFoundError) and not create:
                raise StoreError(missing) from None
            raise StoreError(f"Cannot open the store {path} ({error}). Choose a path in a writable folder.") from error
        self.owners = self._file.owners
        self.news = News(self.read)
        try:
            if not self._file.checked:
                version = self._reading(self._version)
                if not version and not create:
                    raise StoreError(missing)
                if version < schema.VERSION:
                    self.write_blocking(lambda connection: schema.migrate(connection, path))
                self._file.checked = True
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stop using the file."""
        if not self._closed:
            self._closed = True
            self._file.release()

    def check_open(self) -> None:
        """Refuse to go on after `close`."""
        if self._closed:
            raise StoreError(f"The store {self.path} is closed. Open it again with SqliteStore(path).")

    def read(self, sql: str, values: Sequence[Any] = (), take: Take = list) -> list[Any]:
        """The rows of a query, or those that `take` picks, all from one moment."""

        def query() -> list[Any]:
            with closing(execute(self._file.reader.open(), sql, values)) as cursor:
                return take(cursor)

        return self._reading(query)

    def write_blocking(self, work: Write) -> None:
        """Write in this thread, however long it takes."""
        started = time.perf_counter()
        while not self._try_write(work, True):
            time.sleep(self._pause(started))

    def write_if_quick(self, work: Write) -> bool:
        """Write in this thread if the disk is fast and the file is free. Return whether it was done."""
        return self._file.commit_seconds < SLOW_COMMIT and self._try_write(work, False)

    async def write(self, work: Write, done: Callable[[], bool] = lambda: False) -> None:
        """Write without holding up the event loop, unless another task has `done` the work meanwhile."""
        if self.write_if_quick(work):
            return
        started = time.perf_counter()
        async with turn(self._file):
            while not (
                done()
                or self.write_if_quick(work)
                or await engine.in_thread(self._try_write, work, True, abandon=False)
            ):
                await engine.sleep(self._pause(started))

    def _try_write(self, work: Write, wait_for_threads: bool) -> bool:
        file = self._file
        if not file.writer.mutex.acquire(wait_for_threads):
            return False
        try:
            self.check_open()
            if file.damage:
                raise StoreError(file.damage)
            started = time.perf_counter()
            work(connection := file.writer.open(self._synchronous))
            file.after_commit(connection)
            file.last_commit = ended = time.perf_counter()
            file.commit_seconds += (ended - started - file.commit_seconds) / 4
            return True
        except (sqlite3.Error, UnicodeDecodeError) as error:
            self._raise_unless_busy(error)
            return False
        finally:
            file.writer.mutex.release()

    def _reading(self, read: Callable[[], T]) -> T:
        started = time.perf_counter()
        while True:
            try:
                with self._file.reader.mutex:
                    self.check_open()
                    return read()
            except (sqlite3.Error, UnicodeDecodeError) as error:
                self._raise_unless_busy(error)
            time.sleep(self._pause(started))

    def _version(self) -> int:
        # Closing a writable connection would fold a leftover log into a file that may turn out not to be ours.
        if Path(f"{self._file.path}-wal").exists():
            with closing(connect(self._file.path, "ro")) as connection:
                return schema.version_of(connection, self.path)
        return schema.version_of(self._file.reader.open(), self.path)

    def _raise_unless_busy(self, error: Exception) -> None:
        if not failures.is_busy(error):
            explained = failures.explained(self.path, error)
            if failures.is_damage(error):
                self._file.damage = str(explained)
            raise explained from error

    def _pause(self, started: float) -> float:
        # SQLite's own waiting backs off to 100 ms, and so starves behind a process that commits in a tight loop.
        waited = time.perf_counter() - max(started, self._file.last_commit)
        if waited >= self._busy_timeout:
            raise failures.locked(self.path, self._busy_timeout)
        return _jitter.uniform(0.0005, 0.002 if waited < 1 else 0.01)
