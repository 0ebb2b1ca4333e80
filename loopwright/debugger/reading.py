"""Stored values as plain data and as text, without the classes that they came from."""

from __future__ import annotations

import json
import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from loopwright.core.base.media import describe
from loopwright.store.codec import arrays, standard
from loopwright.store.codec.packer import TAG

LONGEST = 20_000
_ARRAY_ITEMS = 200
_compact = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode


def read(data: str) -> Any:
    """What a record holds. An object of a user's class becomes the dict of its fields, and any sequence a list."""
    shared: dict[int, Any] = {}

    def join(node: dict[str, Any]) -> Any:
        if TAG not in node:
            return node
        try:
            return _joined(shared, *node[TAG])
        except (ValueError, TypeError, LookupError):
            return node

    try:
        return json.loads(data, object_hook=join) if f'{{"{TAG}":' in data else json.loads(data)
    except ValueError:
        return data


def _joined(shared: dict[int, Any], tag: str, *parts: Any) -> Any:
    match tag:
        case "shared":
            return shared.setdefault(*parts)
        case "same":
            return shared[parts[0]]
        case "dataclass" if parts[0] == "loopwright:Thinking":  # else it would look like a `Text`
            return {"thinking": parts[1]["text"]}
        case "media":
            return describe(*parts[:3])
        case "model":
            return parts[4] | (parts[2] or {})  # its fields, and any extra ones
        case "dataclass" | "namedtuple" | "defaultdict" | "url" | "objectarray":
            return parts[1]
        case "enum":
            return f"{parts[0].rpartition(':')[2]}.{parts[1]}"
        case "flag":
            return f"{parts[0].rpartition(':')[2]}.{'|'.join(parts[2]) or parts[1]}"
        case "dict":
            return {key if isinstance(key, str) else _compact(key): value for key, value in parts}
        case "tuple" | "set" | "frozenset":
            return list(parts)
        case "int":  # Python refuses to write one that is much longer
            return int(parts[0], 16) if len(parts[0]) < 3000 else parts[0]
        case "array" | "scalar":
            array = arrays.JOINS[tag](*parts)
            return (
                array.tolist()
                if array.dtype.kind in "biu" + "f" * (array.itemsize <= 8) and array.size <= _ARRAY_ITEMS
                else str(array)
            )
        case "deque" | "ordereddict" | "counter":
            return parts[0]
    return standard.JOINS[tag](*parts)


def shown(value: Any, limit: int = LONGEST) -> str:
    """Text as it is and anything else as JSON, cut to about `limit` characters."""
    text = value if isinstance(value, str) else _compact(value)
    if not isinstance(value, str) and 80 < len(text) <= limit:
        text = json.dumps(value, ensure_ascii=False, indent=2, default=str)
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit:,} more characters]"


def figure(value: Any) -> float | None:
    """`value` if it is a number. One that no float can hold counts as infinite."""
    if type(value) not in (int, float, Decimal, Fraction):
        return None
    try:
        number = float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except ValueError:  # a signalling NaN
        return math.nan
    return value if type(value) is int else number


def is_drawable(value: float | None) -> bool:
    """Whether a chart can show it. A margin is left for the arithmetic of an axis."""
    return value is not None and abs(value) < 1e300


def to_json(value: Any) -> bytes:
    """JSON that is safe inside a script element."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c").encode("utf-8", "backslashreplace")
