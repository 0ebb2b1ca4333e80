"""The file's format: its tables, its version, and the steps from each version to the next."""

from __future__ import annotations

import sqlite3
from pathlib import Path

from loopwright.core.base.errors import StoreError
from loopwright.store.connections import transaction

APPLICATION_ID = int.from_bytes(b"Loop")

POSITION_BITS = 36
"""A record's key is its run's number, then this many bits of position. So order needs no index of its own."""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE runs (
            number INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            name TEXT NOT NULL,
            status TEXT NOT NULL,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            owner INTEGER NOT NULL,
            cancel INTEGER NOT NULL,
            details TEXT NOT NULL
        )""",
        """CREATE TABLE records (
            key INTEGER PRIMARY KEY,
            run INTEGER NOT NULL,
            address TEXT NOT NULL,
            kind TEXT NOT NULL,
            agent TEXT NOT NULL,
            at REAL NOT NULL,
            seconds REAL NOT NULL,
            written REAL NOT NULL,
            checksum INTEGER NOT NULL,
            data TEXT NOT NULL
        )""",
        "CREATE UNIQUE INDEX addresses ON records (run, address)",
        "CREATE INDEX questions ON records (run) WHERE kind = 'question'",
        """CREATE TABLE cache (
            key TEXT NOT NULL PRIMARY KEY,
            written REAL NOT NULL,
            checksum INTEGER NOT NULL,
            data TEXT NOT NULL
        )""",
    ),
    (
        """CREATE TABLE media (
            number INTEGER PRIMARY KEY,
            digest TEXT NOT NULL,
            checksum INTEGER NOT NULL,
            data TEXT NOT NULL
        )""",
        "CREATE INDEX digests ON media (digest)",
        "CREATE TABLE holders (holder NOT NULL, media INTEGER NOT NULL, PRIMARY KEY (holder, media)) WITHOUT ROWID",
        "CREATE INDEX held ON holders (media)",
        "ALTER TABLE runs ADD COLUMN due REAL",
        "CREATE INDEX sleeping ON runs (name, due) WHERE status = 'paused'",
        "CREATE INDEX running ON runs (name) WHERE status = 'running'",
        """CREATE TABLE mail (
            run INTEGER NOT NULL,
            number INTEGER NOT NULL,
            kind TEXT NOT NULL,
            name TEXT NOT NULL,
            key TEXT,
            at REAL NOT NULL,
            checksum INTEGER NOT NULL,
            data TEXT,
            PRIMARY KEY (run, number)
        )""",
        "CREATE UNIQUE INDEX keys ON mail (run, kind, key) WHERE key IS NOT NULL",
        "CREATE INDEX untaken ON mail (run, number) WHERE data IS NOT NULL",
    ),
)
"""Entry `n` takes a file from version `n` to `n + 1`. To change the format, add an entry; never edit one."""

VERSION = len(MIGRATIONS)


def version_of(connection: sqlite3.Connection, path: Path) -> int:
    """The file's format version, which is 0 if it is blank. Refuse a file that this release must not touch."""
    [(application, version, tables)] = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    )
    if application != APPLICATION_ID and (application or version or tables):
        raise StoreError(f"{path} is another program's database, not a Loopwright store. Choose another path.")
    if version > VERSION:
        raise StoreError(
            f"The store {path} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade Loopwright, or choose another path."
        )
    return int(version)


def migrate(connection: sqlite3.Connection, path: Path) -> None:
    """Bring the file up to date, unless another process just has."""
    with transaction(connection):
        for version in range(version_of(connection, path), VERSION):
            for statement in MIGRATIONS[version]:
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {version + 1}")
