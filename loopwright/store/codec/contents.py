"""Contents: bytes that a store keeps apart from its records, once, under their digest."""

from __future__ import annotations

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from loopwright.core.base.errors import StoreError
from loopwright.core.base.media import Media
from loopwright.store.codec.packer import TAG

_SMALLEST_BLOCK = 2**16
_LARGEST_BLOCK = 2**20


class Block:
    """A content other than media. Its digest is the first half of a SHA-256, since records hold many."""

    __slots__ = ("__weakref__", "data", "digest")

    def __init__(self, data: bytes, digest: str | None = None) -> None:
        self.data = data
        self.digest = digest or hashlib.sha256(data).hexdigest()[:32]


Content = Media | Block


class Apart(dict[str, Content]):
    """The contents that one value's text only refers to, by digest."""

    __slots__ = ()

    def take(self, blocks: list[Block], size: int) -> bool:
        """Keep `blocks` apart for a value of this size, or return False if they must go in the text."""
        self.update({block.digest: block for block in blocks})
        return True

    def shorten(self, packed: Any, text: str) -> str:
        """What to store for a long `text`, which is the JSON of `packed`."""
        return text


kept_apart: ContextVar[Apart | None] = ContextVar("kept_apart", default=None)
"""Set while a store encodes a record. It reaches the codec through whatever `encode` a subclass has."""


def pack_bytes(data: bytes | bytearray) -> Any:
    """`data` as base64, or if it is big and the store can keep them, as blocks and the base64 of the rest.

    Blocks start at multiples of their size, so bytes that grow at the end keep most of theirs.
    """
    if len(data) >= _SMALLEST_BLOCK and (apart := kept_apart.get()) is not None:
        blocks, start, size = [], 0, _LARGEST_BLOCK
        while size >= _SMALLEST_BLOCK:
            if start + size > len(data):
                size //= 2
            else:
                blocks.append(Block(bytes(data[start : start + size])))
                start += size
        if apart.take(blocks, len(data)):
            return {TAG: ["blocks", len(data), [block.digest for block in blocks], b64encode(data[start:]).decode()]}
    return b64encode(data).decode()


def join_blocks(find: Callable[[str], Block], size: int, digests: list[str], rest: str) -> bytes:
    """The bytes that `pack_bytes` kept apart."""
    return b"".join([*(find(digest).data for digest in digests), b64decode(rest)])


def unpack_bytes(part: str | bytes) -> bytes:
    """The bytes that `pack_bytes` was given, from its result as a tag's part."""
    return b64decode(part) if isinstance(part, str) else part


def missing(what: str) -> StoreError:
    """The error for a content that cannot be found."""
    return StoreError(
        f"The content of {what} is not in this store, or cannot be decoded. "
        "Use the store that the run was written to, or restore it from a backup."
    )
