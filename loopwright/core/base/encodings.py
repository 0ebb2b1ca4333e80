"""Telling a file's encoding from its bytes."""

from __future__ import annotations

import codecs
import json
from typing import NamedTuple

_BY_MARK = {"\ufeff".encode(name): name for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")}
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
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
    """By the rule of JSON and YAML: the byte order mark, else the zero bytes of the first character, else UTF-8."""
    name = json.detect_encoding(data)
    mark = data[: len("".encode(name))]  # a codec that expects a mark also writes one
    return Encoding(_BY_MARK.get(mark, name), mark)


def guessed_text(data: bytes, legacy: str | None = None) -> str:
    """The text of a file in any common encoding. What is not Unicode is in `legacy`, or else in a guess."""
    import chardet

    found = chardet.detect(data, max_bytes=len(data) + 1, compat_names=False, include_encodings=_UNICODE + _LEGACY)
    name = found["encoding"] or "utf-8"  # None for what looks binary, which is for the caller to judge
    return data.decode(legacy if legacy and name not in _UNICODE else name, "replace")
