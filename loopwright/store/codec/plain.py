"""Stored values as plain data, without the classes that they came from."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from loopwright.core.base.errors import StoreError
from loopwright.core.base.media import describe
from loopwright.core.journal.store import Store, contents_source
from loopwright.core.values.conversion import JsonConverter
from loopwright.store.codec import Codec, Source, arrays, standard, tags
from loopwright.store.codec.packer import TAG, to_json

_ARRAY_ITEMS = 200
_ROWS = 20
_EDITS = tags.finder("edit")
_OF_LIBRARIES = tags.finder(r"(?:pandas|polars)\.\w+")
compact_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode


class MediaLabel(str):
    """An image or a PDF as text. `base64` is its content, unless the store keeps that apart."""

    media_type: str
    name: str
    size: int
    digest: str
    base64: str | None

    def __new__(cls, media_type: str, name: str, size: int, digest: str, base64: str | None = None) -> MediaLabel:
        label = super().__new__(cls, describe(media_type, name, size))
        vars(label).update(media_type=media_type, name=name, size=size, digest=digest, base64=base64)
        return label

    @property
    def reference(self) -> str:
        """The text that its store decodes to the `Media`."""
        return json.dumps({TAG: ["media", self.media_type, self.name, self.size, self.digest]})


class _Label(str):
    """Stands for bytes that are kept apart from the record."""


def read(data: str, store: Store | None = None) -> Any:
    """What a record holds. An object of a user's class becomes the dict of its fields, and any sequence a list.

    A value that is stored as an edit, or a big frame, needs the record's `store`. Without it, a label stands in.
    """
    source: Source | None = contents_source(store)
    try:
        whole = data if source is None else source.versions.expand(data)
        whole = tags.replace(whole, _EDITS, lambda _, size, *__: f'"[a value of {size:,} characters]"')
        return tags.parse(tags.replace(whole, _OF_LIBRARIES, partial(_shown, source)), _join_or_keep)
    except (ValueError, TypeError, LookupError):
        return data


def _shown(source: Source | None, tag: str, *parts: Any) -> str:
    """The JSON for a value of pandas or polars: a table's first rows, or a label if it cannot be rebuilt here."""
    is_table = tag.endswith((".frame", ".series"))
    label = f"[a {tag.replace('.', ' ')}{f' of {parts[0][0]:,} rows' if is_table else ''}]"
    try:
        value = Codec(source=source).decode(to_json({TAG: [tag, *parts]}))
    except StoreError:
        return to_json(label)
    shown = JsonConverter(gaps=[]).data(value.head(_ROWS) if is_table else value)
    return Codec().encode({label: shown} if is_table and len(value) > _ROWS else shown)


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
            return MediaLabel(*parts)
        case "codec":
            return {parts[1].rpartition(":")[2]: parts[2]}
        case "blocks":
            return _Label(f"[{parts[0]:,} bytes]")
        case "bytes" | "bytearray" | "scalar" if isinstance(parts[-1], _Label):
            return str(parts[-1])
        case "array" if isinstance(parts[-1], _Label):
            return f"[an array of shape {tuple(parts[1])}, {parts[-1][1:]}"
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
