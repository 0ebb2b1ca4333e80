"""Any Python string as PostgreSQL text, which can hold neither NUL nor a lone surrogate.

Each of those is written as a neighbouring character and four hex digits. That keeps the order of strings, and which
start with which, so ranges of addresses can be found in an index.
"""

from __future__ import annotations

import hashlib
import re

_UNFIT = re.compile("[\0\1\ud7ff-\udfff]")
_ESCAPED = re.compile("[\1\ud7ff](....)")


def escape(text: str) -> str:
    """`text` as it is stored."""
    if text.isascii() and "\0" not in text and "\1" not in text:
        return text
    return _UNFIT.sub(lambda unfit: ("\1" if unfit[0] <= "\1" else "\ud7ff") + f"{ord(unfit[0]):04x}", text)


def unescape(text: str) -> str:
    """The string that `escape` was given."""
    if "\1" not in text and "\ud7ff" not in text:
        return text
    return _ESCAPED.sub(lambda escaped: chr(int(escaped[1], 16)), text)


def digest(text: str) -> str:
    """What stands for a key in an index, whose entries hold at most 2,700 bytes."""
    return hashlib.sha256(escape(text).encode()).hexdigest()
