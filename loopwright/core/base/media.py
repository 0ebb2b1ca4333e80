"""Images and PDFs, as values that a model can be shown."""

from __future__ import annotations

import base64
import hashlib
import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic_core import core_schema

from loopwright.core.base.errors import UsageError

MAX_BYTES = 20 * 2**20
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    "application/pdf": rb".{0,1024}%PDF-",
}
MEDIA_TYPES = frozenset(_SIGNATURES)
_REPR = re.compile(r"<Media [^<>\n]{0,300}(?:image/\w+|application/pdf), [\d,]+ bytes>")
"""Matches the description that `str` or an f-string gives for a `Media`."""


class Media:
    """An image (PNG, JPEG, GIF or WebP) or a PDF of at most 20 MiB, from a path or bytes.

    A file is read at once. Its type is detected from its content, unless `media_type` gives it.
    """

    __slots__ = ("__weakref__", "data", "digest", "media_type", "name")

    def __init__(self, source: str | os.PathLike[str] | bytes, media_type: str | None = None) -> None:
        if isinstance(source, bytes | bytearray | memoryview):
            self.data, self.name = bytes(source), ""
        else:
            self.data, self.name = _read(source), Path(source).name
        if not self.data:
            raise UsageError(f"{self.name or 'The media'} is empty. Give an image or a PDF.")
        if len(self.data) > MAX_BYTES:
            raise UsageError(f"{self.name or 'The media'} is over the limit of 20 MiB. Shrink it, or split it.")
        if media_type is not None and media_type not in MEDIA_TYPES:
            raise UsageError(f"media_type is one of {', '.join(_SIGNATURES)}, not {media_type!r}.")
        self.media_type = media_type or _type_of(self.data) or ""
        if not self.media_type:
            raise UsageError(f"{self.name or 'The media'} is not a PNG, JPEG, GIF, WebP or PDF. Convert it to one.")
        self.digest = hashlib.sha256(self.data).hexdigest()

    @property
    def base64(self) -> str:
        """The content, encoded as base64."""
        return base64.b64encode(self.data).decode("ascii")

    @property
    def data_url(self) -> str:
        """The content as a `data:` URL, which is also its form in pydantic's JSON."""
        return f"data:{self.media_type};base64,{self.base64}"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        # Text is never taken as a path, or whoever wrote the text could have any file read.
        as_url = core_schema.plain_serializer_function_ser_schema(lambda media: media.data_url, when_used="json")
        return core_schema.is_instance_schema(cls, serialization=as_url)

    def __repr__(self) -> str:
        return f"<Media {self.name + ', ' if self.name else ''}{self.media_type}, {len(self.data):,} bytes>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Media) and (self.digest, self.media_type) == (other.digest, other.media_type)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __deepcopy__(self, memo: Any) -> Media:
        return self  # it is immutable


Content = list[str | Media]
"""A sequence of text and media, in reading order."""


def restored(data: bytes, digest: str, media_type: str, name: str) -> Media:
    """Media that were checked and hashed when they were stored."""
    media = Media.__new__(Media)
    media.data, media.digest, media.media_type, media.name = data, digest, media_type, name
    return media


def is_media(data: bytes) -> bool:
    """Whether untyped bytes are an image or a PDF. A matching signature alone is not enough."""
    kind = _type_of(data)
    if kind == "application/pdf":
        return bool(re.match(rb"%PDF-\d\.\d", data))
    if kind == "image/png":
        return data[12:16] == b"IHDR"
    return kind is not None and b"\0" in data[:8192]


def _type_of(data: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)


def _read(path: str | os.PathLike[str]) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"Media takes a path or bytes, not {type(path).__name__}.")
    if re.match(r"https?://|data:", str(path)):
        raise UsageError("Media takes a path or bytes, not a URL. Fetch it, and pass its bytes.")
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path!s:.300}: {error.strerror}. Check the path.") from error


def describe(media_type: str, name: str, size: int) -> str:
    """The plain-text placeholder for an image or a PDF."""
    return f"[{name + ', ' if name else ''}{media_type}, {size:,} bytes]"


def label(media: Media) -> str:
    """The plain-text placeholder for `media`."""
    return describe(media.media_type, media.name, len(media.data))


def media_in(content: Iterable[object]) -> tuple[Media, ...]:
    """The media among some parts."""
    return tuple([part for part in content if isinstance(part, Media)])


def labelled(content: Content) -> str:
    """`content` as plain text, with a label for each image or PDF."""
    if len(content) == 1 and type(content[0]) is str:
        return content[0]
    return "".join([part if isinstance(part, str) else label(part) for part in content])


def attached(text: str, media: Iterable[Media]) -> Content:
    """The reverse of `labelled`. Media whose label is gone from `text` come last."""
    content: Content = []
    unplaced: Content = []
    for item in media:
        before, found, after = text.partition(label(item))
        if found:
            content, text = [*content, before, item], after
        else:
            unplaced.append(item)
    return joined([*content, text, *unplaced])


def joined(parts: Iterable[str | Media]) -> Content:
    """`parts` with adjacent texts merged and empty texts dropped."""
    content: Content = []
    for part in parts:
        if isinstance(part, str) and content and isinstance(content[-1], str):
            content[-1] += part
        elif part != "":
            content.append(part)
    return content


def warn_of_lost_media(content: Content) -> Content:
    """Return `content`, and warn if it holds the description of a `Media` in place of the `Media` itself."""
    if lost := _REPR.search(labelled(content)):
        advice = "Pass the Media itself, as in [text, media] or ${…}, and not through str() or an f-string"
        logging.getLogger("loopwright").warning("The model gets only the words %s. %s", lost[0], advice)
    return content


def text_or_content(content: Content) -> str | Content:
    """Plain text, unless that would lose media."""
    return content if media_in(content) else labelled(content)
