"""Stored values as plain data, without the classes that they came from."""

from __future__ import annotations

import json
from typing import Any

from loopwright.core.base.media import describe
from loopwright.store.codec import arrays, standard, tags
from loopwright.store.codec.packer import TAG

_ARRAY_ITEMS = 200
compact_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode


def read(data: str) -> Any:
    """What a record holds. An object of a user's class becomes the dict of its fields, and any sequence a list."""
    try:
        return tags.parse(data, _join_or_keep)
    except (ValueError, TypeError, LookupError):
        return data


def _join_or_keep(*node: Any) -> Any:
    try:
        return _join(*node)
    except (ValueError, TypeError, LookupError):
        return {TAG: list(node)}


def _join(tag: str, *parts: Any) -> Any:
    match tag:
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
            return {key if isinstance(key, str) else compact_json(key): value for key, value in parts}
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
