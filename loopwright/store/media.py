"""The contents of `Media`, each kept once for as long as a run or a cache entry holds it."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

from loopwright.core.base.media import Media, restored
from loopwright.core.journal.store import Store
from loopwright.store import rows
from loopwright.store.codec.media import kept_apart
from loopwright.store.connections import execute
from loopwright.store.database import Database

Holder = int | str
"""A run's number, or a cache entry's key."""

_COPIES = "SELECT number, checksum, data FROM media WHERE digest = ?"


class Referring(str):
    """An encoded value that refers to `media`. They are stored in the same transaction as it is."""

    media: dict[str, Media]


class MediaTable:
    """One store's use of the tables `media` and `holders`. Contents pass through that store's `encode` and `decode`."""

    def __init__(self, database: Database, store: Store) -> None:
        self._database = database
        self._store = store
        self._in_memory: WeakValueDictionary[str, Media] = WeakValueDictionary()
        """Serves values that are not committed yet, and lets all that refer to one content share its bytes."""

    def encode(self, value: Any) -> str:
        """`value` as the store encodes it, but only referring to its media."""
        found: dict[str, Media] = {}
        token = kept_apart.set(found)
        try:
            text = self._store.encode(value)
        finally:
            kept_apart.reset(token)
        if not found:
            return text
        referring = Referring(text)
        referring.media = {digest: self._in_memory.setdefault(digest, media) for digest, media in found.items()}
        return referring

    def find(self, digest: str, media_type: str, name: str) -> Media | None:
        """The content with this digest, under this type and name."""
        if (media := self._in_memory.get(digest)) is None:
            if (copy := self._readable(digest, self._database.read(_COPIES, (digest,)))) is None:
                return None
            media = self._in_memory[digest] = restored(copy[1], digest, media_type, name)
        is_same = (media.media_type, media.name) == (media_type, name)
        return media if is_same else restored(media.data, digest, media_type, name)

    def keep(self, connection: sqlite3.Connection, holder: Holder, values: Iterable[object]) -> None:
        """Store the media that any of `values` refers to, within the caller's transaction."""
        wanted = {digest: m for text in values if isinstance(text, Referring) for digest, m in text.media.items()}
        for digest, media in wanted.items():
            held = "SELECT 1 FROM media JOIN holders ON media = number WHERE digest = ? AND holder = ?"
            if connection.execute(held, (digest, holder)).fetchall():
                continue
            number: int | None
            if copy := self._readable(digest, connection.execute(_COPIES, (digest,)).fetchall()):
                number = copy[0]
            else:
                data = self._store.encode(media.data)
                insert = "INSERT INTO media VALUES (NULL, CAST(? AS TEXT), ?, CAST(? AS TEXT))"
                number = execute(connection, insert, (digest, rows.checksum(data), data)).lastrowid
            connection.execute("INSERT INTO holders VALUES (?, ?)", (holder, number))

    def _readable(self, digest: str, copies: list[Any]) -> tuple[int, bytes] | None:
        """The copy that this store can decode. Stores that share a file may encode differently, as with two keys."""
        for number, checksum, data in copies:
            text = rows.verified(self._database, f"media {digest}", checksum, data)
            try:
                if hashlib.sha256(content := self._store.decode(text)).hexdigest() == digest:
                    return number, content
            except Exception:  # a subclass's `decode` may refuse another's text in any way
                continue
        return None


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
