"""Text files, however they were saved."""

from __future__ import annotations

import re
from pathlib import Path

from loopwright.core.base.encodings import unicode_encoding
from loopwright.core.base.errors import UsageError


def read_text(path: Path, most_bytes: int | None = None, *, keep_endings: bool = False) -> str:
    """A text file, in UTF-8 or UTF-16. Any kind of line ending becomes a line feed, unless `keep_endings`."""
    try:
        with path.open("rb") as file:
            data = file.read(-1 if most_bytes is None else most_bytes + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if most_bytes is not None and len(data) > most_bytes:
        raise UsageError(f"{path}:1:1: the limit is {most_bytes:,} bytes a file. Give large data with --input-file")
    return decode(data, str(path), keep_endings=keep_endings)


def decode(data: bytes, name: str, *, keep_endings: bool = False) -> str:
    """The text in `data`, which came from `name`."""
    try:
        text = unicode_encoding(data).decode(data)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}:{line}: this is neither UTF-8 nor UTF-16. Save it as UTF-8") from None
    if re.match("[^\n]*(\0\n|\n\0|\u0a00)", text[:8192]):  # how a line feed of UTF-16 looks when it is misread
        raise UsageError(f"{name}:1: this seems to be UTF-16 with no byte order mark. Save it as UTF-8")
    text = text.lstrip("\ufeff").removesuffix("\x1a")
    return text if keep_endings else re.sub(r"\r\n?", "\n", text)
