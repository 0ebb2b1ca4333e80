"""Images and PDFs, as values that a model can be shown."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from pathlib import Path
from typing import Any

from loopwright.core.errors import UsageError

MAX_BYTES = 20 * 2**20
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    "application/pdf": rb".{0,1024}%PDF-",
}
MEDIA_TYPES = frozenset(_SIGNATURES)


class Media:
    """An image (PNG, JPEG, GIF or WebP) or a PDF of at most 20 MiB, from a path or bytes.

    A file is read at once. Its type is told from its content, unless `media_type` gives it.
    """

    __slots__ = ("data", "digest", "media_type", "name")

    def __init__(self, source: str | os.PathLike[str] | bytes, media_type: str | None = None) -> None:
        if isinstance(source, bytes):
            self.data, self.name = source, ""
        else:
            with open(source, "rb") as file:
                self.data, self.name = file.read(MAX_BYTES + 1), Path(source).name
        if len(self.data) > MAX_BYTES:
            raise UsageError(f"{self.name or 'The media'} is over the limit of 20 MiB. Shrink it, or split it.")
        found = (kind for kind, start in _SIGNATURES.items() if re.match(start, self.data, re.DOTALL))
        self.media_type = media_type or next(found, "")
        if self.media_type not in MEDIA_TYPES:
            raise UsageError(f"{self.name or 'The media'} is not a PNG, JPEG, GIF, WebP or PDF. Convert it to one.")
        self.digest = hashlib.sha256(self.data).hexdigest()

    @property
    def base64(self) -> str:
        """The content, as providers take it."""
        return base64.b64encode(self.data).decode("ascii")

    def __repr__(self) -> str:
        return f"<Media {self.name + ', ' if self.name else ''}{self.media_type}, {len(self.data):,} bytes>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Media) and (self.digest, self.media_type) == (other.digest, other.media_type)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __deepcopy__(self, memo: Any) -> Media:
        return self  # nothing changes it
