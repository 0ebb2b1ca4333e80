"""Telling a file's encoding from its byte order mark."""

from __future__ import annotations

from typing import NamedTuple

# UTF-32 comes first, because one of its marks starts with one of UTF-16's.
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


class Encoding(NamedTuple):
    """A codec, and the byte order mark that starts the file."""

    name: str
    mark: bytes = b""


def marked_encoding(data: bytes) -> Encoding | None:
    """The encoding that a byte order mark at the start of `data` names."""
    encodings = (Encoding(name, "\ufeff".encode(name)) for name in _MARKED)
    return next((encoding for encoding in encodings if data.startswith(encoding.mark)), None)
