"""Contents, such as those of `Media` and big arrays, each kept once for as long as a run or a cache entry holds it."""

from __future__ import annotations

import sqlite3
from collections.abc import Container, Iterable
from typing import Any
from zlib import crc32

from loopwright.store import rows
from loopwright.store.connections import execute
from loopwright.store.database import Database
from loopwright.store.references import Copies, Copy, References, contents_in

Holder = int | str
"""A run's number, or a cache entry's key."""

_COPIES = "SELECT number, checksum, data FROM media WHERE digest = ?"


class MediaTable:
    """One store's use of the tables `media` and `holders`."""

    def __init__(self, database: Database, references: References) -> None:
        self._database = database
        self._references = references

    def copies_of(self, digest: str) -> Copies:
        """The committed copies of a content."""
        return self._verified(digest, self._database.read(_COPIES, (digest,)))

    def held_by(self, holder: Holder) -> list[tuple[str, Copy]]:
        """The digest and the copy of each content that `holder` holds."""
        held = "SELECT digest, checksum, data FROM media JOIN holders ON media = number WHERE holder = ?"
        return [
            (digest, self._checked(digest, checksum, data))
            for digest, checksum, data in self._database.read(held, (holder,))
        ]

    def keep(
        self, connection: sqlite3.Connection, holder: Holder, values: Iterable[object], known: Container[str] = ()
    ) -> None:
        """Store what any of `values` refers to, within the caller's transaction. `holder` has the `known` digests."""
        for digest, content in contents_in(values).items():
            held = "SELECT 1 FROM media JOIN holders ON media = number WHERE digest = ? AND holder = ?"
            if digest in known or connection.execute(held, (digest, holder)).fetchall():
                continue
            copies = self._verified(digest, connection.execute(_COPIES, (digest,)).fetchall())
            if (number := self._references.reusable(digest, copies)) is not None:
                connection.execute("INSERT INTO holders VALUES (?, ?)", (holder, number))
            else:
                hold(connection, holder, digest, self._references.copy_of(content))

    def _verified(self, digest: str, copies: list[Any]) -> Copies:
        for number, checksum, data in copies:
            yield number, self._checked(digest, checksum, data)

    def _checked(self, digest: str, checksum: int, data: Copy) -> Copy:
        if isinstance(data, bytes) and crc32(data) == checksum:
            return data
        return rows.verified(self._database, f"media {digest}", checksum, data)


def hold(connection: sqlite3.Connection, holder: Holder, digest: str, data: Copy) -> None:
    """Let `holder` hold just this copy, which is added if it is new."""
    value, checksum = ("CAST(? AS TEXT)", rows.checksum(data)) if isinstance(data, str) else ("?", crc32(data))
    same = f"SELECT number FROM media WHERE digest = CAST(? AS TEXT) AND data = {value}"
    if found := execute(connection, same, (digest, data)).fetchall():
        number = found[0][0]
    else:
        insert = f"INSERT INTO media VALUES (NULL, CAST(? AS TEXT), ?, {value})"
        number = execute(connection, insert, (digest, checksum, data)).lastrowid
    connection.execute("INSERT INTO holders VALUES (?, ?)", (holder, number))


def inherit(connection: sqlite3.Connection, run: int, source_id: str) -> None:
    """Let a fork hold all that its source does."""
    source = "(SELECT number FROM runs WHERE id = CAST(? AS TEXT))"
    execute(connection, f"INSERT INTO holders SELECT ?, media FROM holders WHERE holder = {source}", (run, source_id))


def release(connection: sqlite3.Connection, holder: Holder) -> None:
    """Let go of a holder's media, and delete those that no other holds."""
    for (number,) in execute(connection, "SELECT media FROM holders WHERE holder = ?", (holder,)).fetchall():
        connection.execute("DELETE FROM holders WHERE holder = ? AND media = ?", (holder, number))
        unheld = "NOT EXISTS (SELECT 1 FROM holders WHERE media = ?1)"
        connection.execute(f"DELETE FROM media WHERE number = ?1 AND {unheld}", (number,))
