"""A file's bytes as text, and back again with the same encoding and line ends."""

from __future__ import annotations

import hashlib
import io
import os
import re
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import BinaryIO

from loopwright.core.base.encodings import Encoding, unicode_encoding
from loopwright.core.base.media import is_media
from loopwright.tools.shared.text import PAGE

MAX_BYTES = 10 * 2**20
"""The largest file that is held in memory, to be edited or searched."""

_LINE_END = re.compile(r"\r\n|\r|\n")
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x1a]")


class Snapshot:
    """An open file's status and, up to `MAX_BYTES`, its contents."""

    def __init__(self, file: BinaryIO) -> None:
        self.status = os.fstat(file.fileno())
        self._data = file.read(min(self.status.st_size, MAX_BYTES) + 1)
        self.is_whole = len(self._data) <= MAX_BYTES

    @cached_property
    def digest(self) -> str:
        """Differs once the file has changed."""
        return digest_of(self._data if self.is_whole else f"{self.status.st_size} {self.status.st_mtime_ns}".encode())

    @cached_property
    def encoding(self) -> Encoding | None:
        """None for a binary file. Text that is not Unicode is taken as Western European, which keeps every byte."""
        if (marked := unicode_encoding(self._data)).mark:  # an edit cannot afford a guess
            return marked if self._is_valid(marked) else None
        start = self._data[:8192]
        if b"\0" in self._data or len(_CONTROL.findall(start)) * 20 > len(start):
            return None
        return next(filter(self._is_valid, map(Encoding, ("utf-8", "cp1252", "latin-1"))))

    @property
    def is_media(self) -> bool:
        """Whether it is an image or a PDF."""
        return is_media(self._data)

    @cached_property
    def text(self) -> str:
        """The contents of a whole text file, with its own line ends."""
        assert self.encoding is not None and self.is_whole
        return self.encoding.decode(self._data)

    def rewritten(self, content: str) -> bytes:
        """`content` in this file's encoding and line ends."""
        if self.encoding is None:
            return encoded(content)
        return encoded(self._with_own_line_ends(content), self.encoding)

    def edited(self, old: str, new: str) -> bytes:
        """The file with its only `old` replaced. Every other byte stays, even among mixed line ends."""
        if self.encoding is None or not self.is_whole:
            raise ValueError(f"only a text file of up to {MAX_BYTES >> 20} MB can be edited")
        plain, old = with_newlines(self.text), with_newlines(old)
        if (start := plain.find(old)) < 0:
            raise ValueError("`old` is not in the file. Copy it exactly from read_file, with its indentation")
        if plain.find(old, start + 1) >= 0:
            raise ValueError("`old` is in the file more than once. Include enough of the lines around it to pick one")
        head, tail = self.text[: self._unfolded(start)], self.text[self._unfolded(start + len(old)) :]
        return encoded(head + self._with_own_line_ends(new) + tail, self.encoding)

    def _unfolded(self, index: int) -> int:
        """Where an index lies once each CRLF counts as two characters again."""
        for pair in re.finditer("\r\n", self.text):
            if pair.start() >= index:
                break
            index += 1
        return index

    def _with_own_line_ends(self, text: str) -> str:
        assert self.encoding is not None
        usual = Counter(_LINE_END.findall(self.encoding.decode(self._data, "replace"))).most_common(1)
        return text.replace("\r\n", "\n").replace("\n", usual[0][0]) if usual else text

    def _is_valid(self, encoding: Encoding) -> bool:
        return encoding.fits(self._data, is_whole=self.is_whole)


def digest_of(data: bytes) -> str:
    """A short name for some contents."""
    return hashlib.sha256(data).hexdigest()[:20]


def with_newlines(text: str) -> str:
    """`text` with every line end as a newline."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encoded(text: str, encoding: Encoding | None = None) -> bytes:
    """`text` as a file's bytes, by default in UTF-8."""
    name, mark = encoding or Encoding("utf-8")
    try:
        return mark + text.encode(name)
    except UnicodeEncodeError as error:
        raise ValueError(f"the file's encoding, {name}, cannot hold {text[error.start]!a}. Do without it") from None


def page(file: BinaryIO, encoding: Encoding, line: int, column: int, cancelled: Callable[[], bool]) -> str:
    """Up to a page of text from a position, then how to go on. Memory does not grow with the file or its lines."""
    file.seek(len(encoding.mark))
    pieces: list[str] = []
    room, at_line, at_column = PAGE, 1, 1
    with io.TextIOWrapper(file, encoding.name, errors="replace") as text:
        while not cancelled():
            skipping = (at_line, at_column) < (line, column)
            piece = text.readline(min(PAGE, column - at_column) if skipping and at_line == line else PAGE)
            if not piece:
                break
            if not skipping:
                if len(piece) > room:
                    where = f"line={at_line}" + (f", column={at_column}" if at_column > 1 else "")
                    return "".join(pieces).removesuffix("\n") + f"\n[There is more. Read on with {where}.]"
                pieces.append(piece)
                room -= len(piece)
            at_line, at_column = (at_line + 1, 1) if piece.endswith("\n") else (at_line, at_column + len(piece))
    if not pieces and (line, column) != (1, 1):
        raise ValueError(f"that is past the end of the file, whose last line is {at_line - (at_column == 1)}")
    return "".join(pieces) or "[The file is empty.]"
