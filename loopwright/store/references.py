"""Values that refer to their contents, so that a store can keep each once."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

from loopwright.core.base.media import Media, restored
from loopwright.core.journal.store import Store
from loopwright.store.codec.contents import Apart, Block, Content, kept_apart, missing
from loopwright.store.codec.versions import Versions

Copy = str | bytes
"""A content as a subclass's `encode` wrote it, or as it is."""
Copies = Iterable[tuple[int, Copy]]
"""The stored copies of one content, each with its number."""


class Referring(str):
    """An encoded value that refers to `contents`. They are stored no later than it is."""

    contents: dict[str, Content]


def contents_in(values: Iterable[object]) -> dict[str, Content]:
    """What any of `values` refers to, by digest."""
    return {key: each for text in values if isinstance(text, Referring) for key, each in text.contents.items()}


class References:
    """One store's references to contents. They pass through its `encode` and `decode`, unless it `is_plain`."""

    def __init__(self, store: Store, copies_of: Callable[[str], Copies], is_plain: Callable[[], bool]) -> None:
        self._store = store
        self._copies_of = copies_of
        self._is_plain = is_plain
        self._in_memory: WeakValueDictionary[str, Any] = WeakValueDictionary()
        """Serves values that are not committed yet, and lets all that refer to one content share its bytes."""
        self.versions = Versions(self.block)

    def encode(self, value: Any, apart: Apart) -> str:
        """`value` as the store encodes it, but only referring to what `apart` takes."""
        token = kept_apart.set(apart)
        try:
            text = self._store.encode(value)
        finally:
            kept_apart.reset(token)
        if not apart:
            return text
        referring = Referring(text)
        referring.contents = {digest: self._in_memory.setdefault(digest, each) for digest, each in apart.items()}
        return referring

    def copy_of(self, content: Content) -> Copy:
        """A new copy."""
        return content.data if self._is_plain() else self._store.encode(content.data)

    def media(self, digest: str, media_type: str, name: str) -> Media:
        """The content with this digest, under this type and name."""
        media: Media | None = self._in_memory.get(digest)
        if media is None:
            data = self._read(digest, f"{name or 'a stored Media'} ({media_type})")
            media = self._in_memory[digest] = restored(data, digest, media_type, name)
        is_same = (media.media_type, media.name) == (media_type, name)
        return media if is_same else restored(media.data, digest, media_type, name)

    def block(self, digest: str) -> Block:
        """The content with this digest."""
        return self._in_memory.get(digest) or Block(self._read(digest, "a big value"), digest)

    def reusable(self, digest: str, copies: Copies) -> int | None:
        """The number of a copy that this store could have written. Others may encode differently, as with two keys."""
        fitting = (copy for copy in copies if isinstance(copy[1], str) or self._is_plain())
        return next((number for number, copy in fitting if self._decoded(digest, copy) is not None), None)

    def _read(self, digest: str, what: str) -> bytes:
        for _, copy in self._copies_of(digest):
            if (data := self._decoded(digest, copy)) is not None:
                return data
        raise missing(what)

    def _decoded(self, digest: str, copy: Copy) -> bytes | None:
        try:
            data: bytes = self._store.decode(copy) if isinstance(copy, str) else copy
            return data if hashlib.sha256(data).hexdigest().startswith(digest) else None
        except Exception:  # a subclass's `decode` may refuse another's text in any way
            return None
