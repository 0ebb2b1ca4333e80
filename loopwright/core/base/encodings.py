"""Telling a file's encoding from its bytes."""

from __future__ import annotations

import codecs
import re
from typing import NamedTuple

# UTF-32 comes first, because one of its marks starts with one of UTF-16's.
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
_LEGACY = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "koi8_r"]
_LEGACY += ["cp932", "euc_jp", "cp949", "gb18030", "cp950"]


class Encoding(NamedTuple):
    """A codec, and the byte order mark that starts the file."""

    name: str
    mark: bytes = b""

    def decode(self, data: bytes, errors: str = "strict") -> str:
        """The text of a whole file."""
        return data[len(self.mark) :].decode(self.name, errors)

    def fits(self, data: bytes, *, is_whole: bool = True) -> bool:
        """Whether `data`, a file or its start, is valid in this encoding."""
        try:
            codecs.getincrementaldecoder(self.name)().decode(data, final=is_whole)
        except UnicodeDecodeError:
            return False
        return True


def unicode_encoding(data: bytes) -> Encoding:
    """The encoding that a byte order mark names, else UTF-16 if zero bytes show it, else UTF-8."""
    for name in _MARKED:
        if data.startswith(mark := "\ufeff".encode(name)):
            return Encoding(name, mark)
    head = data[:8192]
    for name, high, low in (("utf-16-be", head[::2], head[1::2]), ("utf-16-le", head[1::2], head[::2])):
        starts_in_ascii = high[:1] == b"\0" and re.match(rb"[\s!-~]", low) and Encoding(name).fits(head, is_whole=False)
        if starts_in_ascii or high.count(0) > max(len(head) // 20, 10 * low.count(0)):
            return Encoding(name)
    return Encoding("utf-8")


def guessed_encoding(data: bytes, legacy: str | None = None) -> Encoding:
    """`unicode_encoding`, or for text that is not Unicode, `legacy` or else a guess, which can be wrong."""
    encoding = unicode_encoding(data)
    if encoding != Encoding("utf-8") or 0 in data[:8192] or encoding.fits(data):
        return encoding
    if legacy or _looks_western(data):
        return Encoding(legacy or "cp1252")
    from charset_normalizer import from_bytes

    best = from_bytes(data, cp_isolation=_LEGACY).best()
    return Encoding(best.encoding if best else "cp1252")


def _looks_western(data: bytes) -> bool:
    """A detector has too little to go on in Western text, where letters beyond ASCII stand alone."""
    runs = re.findall(rb"[\x80-\xff]+", data)
    if sum(map(len, runs)) >= min(1.3 * len(runs), len(data) / 3) or not Encoding("cp1252").fits(data):
        return False
    return not re.search(r"[a-z][³¹¿¾œŸ][a-z]", data.decode("cp1252"))  # how Central European letters would read
