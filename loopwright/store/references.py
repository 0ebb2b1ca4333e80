"""Values that refer to their `Media`, so that a store can keep each content once."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

from loopwright.core.base.media import Media, restored
from loopwright.core.journal.store import Store
from loopwright.store.codec.media import kept_apart

Copies = Iterable[tuple[int, str]]
"""The number and text of each stored copy of one content."""


class Referring(str):
    """An encoded value that refers to `media`. They are stored no later than it is."""

    media: dict[str, Media]


def media_in(values: Iterable[object]) -> dict[str, Media]:
    """What any of `values` refers to, by digest."""
    return {digest: media for text in values if isinstance(text, Referring) for digest, media in text.media.items()}


class References:
    """One store's references to media. Contents pass through that store's `encode` and `decode`."""

    def __init__(self, store: Store, copies_of: Callable[[str], Copies]) -> None:
        self._store = store
        self._copies_of = copies_of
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

    def content_of(self, media: Media) -> str:
        """The text of a new copy."""
        return self._store.encode(media.data)

    def find(self, digest: str, media_type: str, name: str) -> Media | None:
        """The content with this digest, under this type and name."""
        if (media := self._in_memory.get(digest)) is None:
            if (copy := self.readable(digest, self._copies_of(digest))) is None:
                return None
            media = self._in_memory[digest] = restored(copy[1], digest, media_type, name)
        is_same = (media.media_type, media.name) == (media_type, name)
        return media if is_same else restored(media.data, digest, media_type, name)

    def readable(self, digest: str, copies: Copies) -> tuple[int, bytes] | None:
        """The copy that this store can decode. Stores on one database may encode differently, as with two keys."""
        for number, text in copies:
            try:
                if hashlib.sha256(content := self._store.decode(text)).hexdigest() == digest:
                    return number, content
            except Exception:  # a subclass's `decode` may refuse another's text in any way
                continue
        return None
