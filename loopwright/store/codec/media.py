"""The tag for `Media`: what describes it, followed by its content unless the store keeps that apart."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Callable
from typing import Any

from loopwright.core.base.media import Media, restored
from loopwright.store.codec.contents import kept_apart
from loopwright.store.codec.packer import Packer

FindMedia = Callable[[str, str, str], Media]
"""Gives the media with a digest, a type and a name."""


def split(media: Media, packer: Packer) -> list[Any]:
    """The tag and its parts."""
    parts = ["media", media.media_type, packer.pack(media.name), len(media.data), media.digest]
    if (apart := kept_apart.get()) is None:
        return [*parts, media.base64]
    apart[media.digest] = media
    return parts


def join(find: FindMedia, media_type: str, name: str, size: int, digest: str, base64: str | None = None) -> Media:
    """The value that `split` was given."""
    return find(digest, media_type, name) if base64 is None else restored(b64decode(base64), digest, media_type, name)
