"""SQLite's errors, restated with their cause and cure."""

from __future__ import annotations

import sqlite3
from pathlib import Path

from loopwright.core.base.errors import StoreError

_DAMAGED = "is damaged ({error}). Restore it from a backup, or salvage it with the sqlite3 shell's .recover command."
_FORBIDDEN = (
    "cannot be opened or written ({error}). Check that it exists, that it and its folder are writable, "
    "and that the process has not run out of open files."
)
_EXPLANATIONS = {
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full. Free some space and resume; what was committed is safe.",
    sqlite3.SQLITE_IOERR: (
        "cannot be read or written ({error}). The disk may be full, over a quota or failing. "
        "Free some space or mend it, and resume; what was committed is safe."
    ),
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: (
        "is not a SQLite database, or its header is damaged. Choose another path, or restore it from a backup."
    ),
    sqlite3.SQLITE_CANTOPEN: _FORBIDDEN,
    sqlite3.SQLITE_READONLY: _FORBIDDEN,
    sqlite3.SQLITE_PERM: _FORBIDDEN,
    sqlite3.SQLITE_TOOBIG: "cannot hold a value of over 1 GB. Write the value to a file, and pass its path on.",
}
_UNEXPECTED = "cannot be used ({error}). If another program changed it, restore it from a backup."


def _code(error: Exception) -> int:
    if isinstance(error, UnicodeDecodeError):
        return sqlite3.SQLITE_CORRUPT
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_busy(error: Exception) -> bool:
    """Whether another connection was in the way, so that trying again may work."""
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def is_damage(error: Exception) -> bool:
    """Whether writing to the file could make things worse."""
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def explained(path: Path, error: Exception) -> StoreError:
    """The error to raise in place of SQLite's."""
    return StoreError(f"The store {path} {_EXPLANATIONS.get(_code(error), _UNEXPECTED).format(error=error)}")


def damaged(path: Path, how: str) -> StoreError:
    """The error for damage that SQLite did not notice."""
    return StoreError(f"The store {path} {_DAMAGED.format(error=how)}")


def gone(path: Path) -> StoreError:
    """The error for a file that is no longer where it was opened."""
    return StoreError(
        f"The store {path} was deleted, moved or replaced while it was open. "
        "If it was moved, close it and resume from its new path. Keep it out of folders that get cleaned."
    )


def log_gone(path: Path) -> StoreError:
    """The error for a write-ahead log that is no longer beside its file."""
    return StoreError(
        f"The store {path} lost its log: {path.name}-wal was deleted, moved or replaced while it was open. "
        "Close the store in every program that uses it, and resume. The log holds the latest commits, so leave it be."
    )


def locked(path: Path, seconds: float) -> StoreError:
    """The error for a file that stayed busy."""
    return StoreError(
        f"The store {path} stayed locked by another connection for {seconds:g} s. "
        "End the program that holds a transaction open on it, or raise busy_timeout."
    )
