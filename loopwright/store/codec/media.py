"""The tag for `Media`: what describes it, followed by its content unless the store keeps that apart."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from loopwright.core.base.errors import StoreError
from loopwright.core.base.media import Media, restored
from loopwright.store.codec.packer import Packer

kept_apart: ContextVar[dict[str, Media] | None] = ContextVar("kept_apart", default=None)
"""If set, media are put here by digest, and the text only refers to them."""

FindContent = Callable[[str, str, str], Media | None]
"""Gives the media with a digest, a type and a name."""


def split(media: Media, packer: Packer) -> list[Any]:
    """The tag and its parts."""
    parts = ["media", media.media_type, packer.pack(media.name), len(media.data), media.digest]
    if (apart := kept_apart.get()) is None:
        return [*parts, media.base64]
    apart[media.digest] = media
    return parts


def join(find: FindContent, media_type: str, name: str, size: int, digest: str, base64: str | None = None) -> Media:
    """The value that `split` was given."""
    if base64 is not None:
        return restored(b64decode(base64), digest, media_type, name)
    if (found := find(digest, media_type, name)) is None:
        raise StoreError(
            f"The content of {name or 'a stored Media'} ({media_type}) is not in this store, or cannot be decoded. "
            "Use the store that the run was written to, or restore it from a backup."
        )
    return found
