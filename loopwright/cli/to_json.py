"""Any value as valid JSON."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import enum
import json
import math
import re
from collections import deque
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from loopwright.core.media import Media, label

_DEEPEST = 200
_LONGEST_INT_BITS = 14_000
"""Python's JSON refuses to write or read a longer whole number."""


def to_json(value: Any, indent: int | None = 2) -> str:
    """`value` as JSON with no control characters. What JSON has no form for becomes text."""
    text = json.dumps(plain(value), indent=indent, ensure_ascii=False, allow_nan=False)
    return re.sub("[\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", text)


def to_text(value: Any, indent: int | None = 2) -> str:
    """Text as it is, and anything else as JSON."""
    simple = plain(value)
    return simple if isinstance(simple, str) else to_json(simple, indent)


def plain(value: Any, around: tuple[int, ...] = ()) -> Any:
    """`value` in JSON's own types."""
    if isinstance(value, enum.Enum):
        return plain(value.value, around)
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, int):
        return value if value.bit_length() <= _LONGEST_INT_BITS else hex(value)
    if value is None or isinstance(value, str):
        return value
    if id(value) in around or len(around) > _DEEPEST:
        return "<circular>" if id(value) in around else "<too deep>"
    try:
        return _opened(value, (*around, id(value)))
    except Exception:  # a user's class can fail in any way, and the rest of the result is still wanted
        return f"<{type(value).__name__}>"


def _opened(value: Any, around: tuple[int, ...]) -> Any:
    if isinstance(value, Media):
        return label(value)
    if isinstance(value, BaseModel):
        value = value.model_dump()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        entries: dict[str, Any] = {}
        for key, item in value.items():
            name = to_text(key, None)
            while name in entries:  # 1 and "1" are one key in JSON
                name += "_"
            entries[name] = plain(item, around)
        return entries
    if isinstance(value, list | tuple | deque):
        return [plain(item, around) for item in value]
    if isinstance(value, set | frozenset):
        items = [plain(item, around) for item in value]
        return sorted(items, key=lambda item: (0, item) if isinstance(item, int | float) else (1, str(item)))
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if hasattr(value, "tolist") and type(listed := value.tolist()) is not type(value):
        return plain(listed, around)
    return str(value)
