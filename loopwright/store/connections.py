"""The connections and locks that every store on one file shares within a process."""

from __future__ import annotations

import os
import sqlite3
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from loopwright.core.base.errors import StoreError
from loopwright.store import failures
from loopwright.store.owners import Owners

LOG_BYTES = 2**20
"""A longer log is due a checkpoint. SQLite cuts it back to this when it next starts from the top.

A commit that overwrites the log flushes in about half the time of one that lengthens it, so a short log pays early.
"""
SLOW_COMMIT = 0.002
"""Seconds from which a commit is worth the hop to a thread."""


def connect(path: Path, mode: str) -> sqlite3.Connection:
    """A connection that never waits for a lock, and starts no transaction unasked."""
    uri = f"{path.as_uri()}?mode={mode}"
    connection = sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)
    connection.text_factory = lambda raw: raw.decode(errors="surrogatepass")
    return connection


def utf8(text: str) -> bytes:
    """`text` as it is stored, lone surrogates included."""
    return text.encode("utf-8", "surrogatepass")


def execute(connection: sqlite3.Connection, sql: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
    """Run a statement. sqlite3 refuses lone surrogates, so all text must be bound as `CAST(? AS TEXT)`."""
    try:
        return connection.execute(sql, values)
    except UnicodeEncodeError:
        return connection.execute(sql, [utf8(value) if isinstance(value, str) else value for value in values])


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    """Hold the file's write lock for a block, whose changes land together or not at all."""
    try:
        connection.execute("BEGIN IMMEDIATE")
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")


def checkpoint(connection: sqlite3.Connection, path: Path) -> None:
    """Copy the log into the file while `connection` keeps other writers out.

    SQLite before 3.51.3 can lose commits if another connection restarts the log just as a checkpoint begins. Its own
    checkpoints do not wait for the write lock, and a connection that holds that lock cannot make one.
    """
    [(synchronous,)] = connection.execute("PRAGMA synchronous")
    with transaction(connection), closing(connect(path, "rw")) as other:
        other.execute(f"PRAGMA synchronous = {synchronous}")
        other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def _status_of(path: str) -> tuple[tuple[int, int] | None, int]:
    """What tells the file at `path` from any other, or None if there is none, and its size."""
    try:
        status = os.stat(path)
    except OSError:
        return None, 0
    return (status.st_dev, status.st_ino), status.st_size


class Channel:
    """A connection that opens on first use. Its user holds `mutex`."""

    def __init__(self, path: Path) -> None:
        self.mutex = threading.Lock()
        self.log_identity: tuple[int, int] | None = None
        """Of the write-ahead log that the connection writes to. SQLite removes a log only once all have closed."""
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._synchronous: str | None = None

    def open(self, synchronous: str | None = None) -> sqlite3.Connection:
        """The connection, made ready for writing if `synchronous` is given."""
        if self._connection is None:
            self._connection = connect(self._path, "rw")
        if synchronous != self._synchronous:
            # A commit rewrites whole pages, and small ones also fit records more closely. Only a blank file obeys.
            self._connection.execute("PRAGMA page_size = 1024")
            if self._connection.execute("PRAGMA journal_mode = WAL").fetchall() != [("wal",)]:
                raise StoreError(f"The store {self._path} cannot have a write-ahead log. Keep it on a local disk.")
            self._connection.execute("PRAGMA wal_autocheckpoint = 0").fetchall()  # see `checkpoint`
            self._connection.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}").fetchall()
            self._connection.execute(f"PRAGMA synchronous = {synchronous}")
            self._synchronous = synchronous
        return self._connection

    def close(self) -> None:
        """Close the connection until it is next needed."""
        if self._connection is not None:
            self._connection.close()
            self._connection = self._synchronous = self.log_identity = None


class SharedFile:
    """One store file. Reads have their own connection, so that they never wait behind a commit."""

    def __init__(self, path: Path, identity: tuple[int, int]) -> None:
        self.path = path
        self.reader = Channel(path)
        self.writer = Channel(path)
        self.owners = Owners(path.with_name(f"{path.name}-owners"))
        self.checked = False
        self.damage: str | None = None
        """Why nothing more may be written."""
        self.commit_seconds = SLOW_COMMIT
        """A moving average. The disk counts as slow until it has been timed."""
        self.last_commit = 0.0
        self._identity = identity
        self._names = str(path), f"{path}-wal"
        self.users = 0

    def after_commit(self, connection: sqlite3.Connection) -> None:
        """Keep the log short, and raise unless the commit can be found by path. SQLite writes on to a deleted file."""
        (database, _), (log, log_size) = map(_status_of, self._names)
        if database != self._identity:
            # A log stays under the old name, where the moved file would miss it and a new file would be spoilt by it.
            with suppress(sqlite3.Error):
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            raise failures.gone(self.path)
        self.writer.log_identity = self.writer.log_identity or log
        if log != self.writer.log_identity:
            raise failures.log_gone(self.path)
        if log_size > LOG_BYTES:
            with suppress(sqlite3.Error):  # if the file is busy or the disk full, a later commit tries again
                checkpoint(connection, self.path)

    def release(self) -> None:
        """Close everything if this was the last user."""
        with _registry_mutex:
            self.users -= 1
            if not self.users:
                del _registry[self._identity]
                with self.writer.mutex, self.reader.mutex:
                    self.reader.close()
                    self.writer.close()
                self.owners.close()


def acquire(path: Path, *, create: bool) -> SharedFile:
    """The file at `path`, by whatever name it was opened before. Each call needs one `release`."""
    path = Path(os.path.realpath(path))
    with _registry_mutex:
        if create and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise StoreError(f"The store {path} is not a file. Give the path of a file, such as runs.db.")
        identity = (status.st_dev, status.st_ino)
        file = _registry.get(identity) or _registry.setdefault(identity, SharedFile(path, identity))
        file.users += 1
        return file


_registry: WeakValueDictionary[tuple[int, int], SharedFile] = WeakValueDictionary()
_registry_mutex = threading.Lock()
_held_for_fork = ExitStack()


def _before_fork() -> None:
    # A child that inherits a connection believes that it holds the parent's locks, and can then lose commits.
    _held_for_fork.enter_context(_registry_mutex)
    for file in list(_registry.values()):
        for channel in (file.writer, file.reader):
            _held_for_fork.enter_context(channel.mutex)
            channel.close()
        _held_for_fork.enter_context(file.owners.mutex)


def _after_fork_in_parent() -> None:
    _held_for_fork.pop_all().close()


def _after_fork_in_child() -> None:
    for file in _registry.values():
        file.owners.here.clear()
    _held_for_fork.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
