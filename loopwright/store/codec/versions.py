"""The versions of a long text that changes a little at a time. Each is a content that edits an earlier one."""

from __future__ import annotations

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from loopwright.store.codec import edits, tags
from loopwright.store.codec.contents import Block
from loopwright.store.codec.packer import to_json

T = TypeVar("T")
_RADIX = 64
"""Every 64th version edits the one 64 before it, and so on for 4,096, so that a text is few edits from its start."""
_FEWEST_KEPT = 8
_EDIT = tags.finder("edit")


class Recent(Generic[T]):
    """The entries that were put last, up to a total size."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._mutex = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        with self._mutex:
            self._room += self._entries.pop(key, (None, 0))[1] - size
            self._entries[key] = value, size
            while self._room < 0 and len(self._entries) > _FEWEST_KEPT:
                self._room += self._entries.popitem(last=False)[1][1]


class Version:
    """One version. Its `block` holds its `number`, the digest of its `base`, and its edit of that or of nothing."""

    __slots__ = ("base", "block", "blocks", "number")

    def __init__(self, block: Block, number: int, base: Version | None) -> None:
        self.block, self.number, self.base = block, number, base
        self.blocks: list[Block] = [block] if base is None else [*base.blocks, block]
        """All that it takes to rebuild the text."""


class Versions:
    """Makes versions, and rebuilds their texts from the blocks that `find` gives."""

    def __init__(self, find: Callable[[str], Block]) -> None:
        self._find = find
        self._rebuilt: Recent[tuple[Version, str]] = Recent(2**24)

    def expand(self, data: str) -> str:
        """`data` with each `edit` tag replaced by the JSON that it stands for."""
        return tags.replace(data, _EDIT, lambda _, size, digest, *edit: edits.apply([*edit], self.load(digest)[1]))

    def load(self, digest: str) -> tuple[Version, str]:
        """The version with this digest, and its text."""
        steps = []
        wanted: str | None = digest
        known = None
        while wanted is not None and (known := self._rebuilt.get(wanted)) is None:
            number, wanted, edit = json.loads((block := self._find(wanted)).data)
            steps.append((block, number, edit))
        version, text = known or (None, "")
        for block, number, edit in reversed(steps):
            version, text = Version(block, number, version), edits.apply(edit, text)
        assert version is not None
        self._rebuilt.put(digest, (version, text), len(text))
        return version, text


def next_version(last: Version | None, edit: edits.Edit, text: str) -> Version:
    """The version for `text`, which is what `edit` makes of the text of `last`."""
    if last is not None:
        number, span, base = last.number + 1, 1, last
        while number % (span * _RADIX) == 0:
            span *= _RADIX
        while base.base is not None and base.number > number - span:
            base = base.base
        if (found := edit if base is last else edits.between(_text_of(base), text)) is not None:
            return Version(Block(to_json([number, base.block.digest, found]).encode()), number, base)
    return Version(Block(to_json([0, None, [text]]).encode()), 0, None)


def _text_of(version: Version) -> str:
    text = ""
    for block in version.blocks:
        text = edits.apply(json.loads(block.data)[2], text)
    return text
