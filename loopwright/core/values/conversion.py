"""Lossless conversion of values to text or JSON. A value with no such form raises an error that names it."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import enum
import inspect
import itertools
import json
import math
import re
import sys
from collections import UserList, deque
from collections.abc import AsyncIterator, ItemsView, Iterable, Iterator, KeysView, Mapping, Set, ValuesView
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from loopwright.core.base.added_fields import unused_fields
from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.media import Content, Media, joined, label, labelled
from loopwright.core.values.copying import Log
from loopwright.core.values.tables import cells_of, distinct, has_labels, is_a, is_table, rows_of

MAX_DEPTH = 300
MAX_LAZY_ITEMS = 1_000_000
_LONGEST_INT_BITS = 14_000
"""Python's JSON refuses to write or read a longer integer."""
_BYTES = (bytes, bytearray, memoryview)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,}")
_MEDIA_KEY = re.compile("(\ue000[0-9a-f]+\ue001)")
_CONTROL = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class UnconvertibleValue(LoopwrightError):
    """A value has no faithful form as text or JSON."""

    def __init__(self, message: str, stand_in: str = "") -> None:
        super().__init__(message)
        self.stand_in = stand_in


def _refusal(value: Any, reason: str, stand_in: str = "") -> UnconvertibleValue:
    name = type(value).__name__
    return UnconvertibleValue(f"a value of type {name} cannot be written as text: {reason}", stand_in or f"<{name}>")


def read_all(items: Iterable[Any]) -> list[Any]:
    """The items of a lazy value, which is refused if it may have no end."""
    return _bounded(list(itertools.islice(items, MAX_LAZY_ITEMS + 1)), items)


async def read_all_async(items: AsyncIterator[Any]) -> list[Any]:
    """`read_all`, for an async iterator."""
    found = []
    async for item in items:
        found.append(item)
        if len(found) > MAX_LAZY_ITEMS:
            break
    return _bounded(found, items)


def _bounded(found: list[Any], source: Any) -> list[Any]:
    if len(found) > MAX_LAZY_ITEMS:
        raise _refusal(source, f"it gives more than {MAX_LAZY_ITEMS:,} items. Take a part, with itertools.islice")
    return found


class Converter:
    """One conversion for a model: text as it is, structured data as JSON, and media in their places.

    With `gaps`, a part that has no form is noted there and gets a stand-in, and nothing is refused. Only a caller that
    is a value's last reader may consume its iterators. With `limit`, work stops after about that many values.
    """

    def __init__(
        self, *, gaps: list[UnconvertibleValue] | None = None, last_reader: bool = False, limit: int | None = None
    ) -> None:
        self._gaps = gaps
        self._last_reader = last_reader
        self._is_limited = limit is not None
        self._room = sys.maxsize if limit is None else limit + 1
        self._media: dict[str, Media] = {}
        self._around: set[int] = set()
        self._read: dict[int, tuple[Any, list[Any]]] = {}

    def content(self, value: Any, separators: tuple[str, str] | None = None) -> Content:
        """`value` as text and media."""
        if isinstance(value, enum.Enum):
            return self.content(value.value)
        if isinstance(value, str | Media):
            return [value]
        if _is_content(value):
            parts: Content = []
            for part in value:
                parts += ["\n", part] if parts and isinstance(part, str) and isinstance(parts[-1], str) else [part]
            return joined(parts)
        data = self.data(value)
        if isinstance(data, dict | list):
            text = json.dumps(data, ensure_ascii=False, separators=separators)
        else:
            text = str(value if is_a(value, "numpy", "floating") else data)
        return joined(self._media.get(part, part) for part in _MEDIA_KEY.split(text)) if self._media else [text]

    def data(self, value: Any) -> Any:
        """`value` in JSON's own types."""
        self._room -= 1
        if value is None or type(value) is str:
            return value
        if isinstance(value, enum.Enum):
            return self.data(value.value)
        if isinstance(value, int):
            return value if value.bit_length() <= _LONGEST_INT_BITS else hex(value)
        if isinstance(value, float):
            return self._float(value)
        if isinstance(value, str):
            return value
        if id(value) in self._around:
            return self._refuse(_refusal(value, "it contains itself. Break the cycle", "<circular>"))
        if len(self._around) >= MAX_DEPTH:
            return self._refuse(_refusal(value, f"it is nested over {MAX_DEPTH} deep. Flatten it", "<too deep>"))
        self._around.add(id(value))
        try:
            opened = value if type(value) in (dict, list, tuple) else self._open(value)
            if isinstance(opened, Mapping):
                keys, items = [], []
                for key, item in self._within_limit(opened.items()):
                    keys.append(key if type(key) is str else self._key(key))
                    items.append(self.data(item))
                return dict(zip(distinct(keys), items, strict=True))
            if isinstance(opened, Set):
                return sorted(map(self.data, self._within_limit(opened)), key=_set_order)
            if isinstance(opened, list | tuple | Iterator):
                return list(map(self.data, self._within_limit(opened)))
            return self.data(opened)
        except UnconvertibleValue as refusal:
            return self._refuse(refusal)
        except Exception as error:  # a user's class can fail in any way
            return self._refuse(_refusal(value, f"reading it raised {type(error).__name__}: {error}"), error)
        finally:
            self._around.discard(id(value))

    def _refuse(self, refusal: UnconvertibleValue, cause: Exception | None = None) -> str:
        if self._gaps is None:
            raise refusal from cause or refusal.__cause__
        self._gaps.append(refusal)
        return refusal.stand_in

    def _within_limit(self, items: Iterable[Any]) -> Iterable[Any]:
        return items if not self._is_limited else itertools.takewhile(lambda _: self._room > 0, items)

    def _key(self, key: Any) -> str:
        data = self.data(key)
        return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)

    def _open(self, value: Any) -> Any:
        """`value` as a simpler one: a mapping, a set, a list, an iterator or an atom."""
        if isinstance(value, Media):
            return self._medium(value)
        if isinstance(value, _BYTES):
            return self._bytes(value)
        if isinstance(value, BaseModel):
            return self._model(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            unused = self._unused_fields(value)
            return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.name not in unused}
        if isinstance(value, list | tuple | deque | UserList | KeysView | ValuesView | ItemsView):
            return iter(value)
        if isinstance(value, Mapping | Set):
            return value
        if isinstance(value, SimpleNamespace):
            return vars(value)
        if is_a(value, "pandas.api.typing", "NAType", "NaTType"):
            return None
        if isinstance(value, datetime.date | datetime.time):
            return self._time(value)
        if isinstance(value, datetime.timedelta) and value.days < 0:  # "-1 day, 23:00:00" is read back as -47 hours
            return to_jsonable_python(value)
        if isinstance(value, re.Pattern):
            return value.pattern
        if is_table(value):
            return rows_of(value, row_numbers=True)
        if self._is_limited and (is_a(value, "pandas", "Series") or is_a(value, "polars", "Series")):
            value = value.head(max(self._room, 1))
        if is_a(value, "pandas", "Series"):
            return _series(value)
        if is_a(value, "numpy", "ndarray", "generic"):
            return self._array(value)
        for method in ("tolist", "to_list", "to_pylist"):
            if hasattr(type(value), method):
                return getattr(value, method)()
        return self._other(value)

    def _array(self, array: Any) -> Any:
        is_time, fields = array.dtype.kind in "Mm", array.dtype.names
        if array.ndim and (is_time or fields or array.size > self._room):
            return iter(array.A if is_a(array, "numpy", "matrix") else array)
        if fields:
            return {name: array[name] for name in fields}
        item = array.tolist()
        # Python has no type for nanoseconds, which would come out as a bare count, nor for a long double.
        return str(array) if (is_time and isinstance(item, int)) or type(item) is type(array) else item

    def _other(self, value: Any) -> Any:
        kind: Any = type(value)
        if is_a(value, "polars", "LazyFrame"):
            raise _refusal(value, "it holds no rows yet. Call its collect()")
        if is_a(value, "scipy.sparse", "sparray", "spmatrix"):
            raise _refusal(value, "its text leaves entries out. Call its toarray()")
        is_own = inspect.isfunction(kind.__str__) or inspect.isfunction(kind.__repr__)
        if is_own or not (isinstance(value, Iterator) or _ADDRESS.search(str(value))):
            return str(value)
        if isinstance(value, Iterator | AsyncIterator) and not (self._last_reader and isinstance(value, Iterator)):
            raise _refusal(value, "it can be read only once. Make it a list first")
        if not isinstance(value, Iterable):
            raise _refusal(value, "all it shows is an address. Give plain data or a dataclass, or define __str__")
        if self._is_limited:
            return iter(value)
        if id(value) not in self._read:
            self._read[id(value)] = value, read_all(value)
        return self._read[id(value)][1]

    def _model(self, model: BaseModel) -> Any:
        if "ser_json_bytes" not in model.model_config:
            try:
                return self._dump(model, "python")
            except TypeError:  # a set of models would become a set of dicts
                pass
        return self._dump(model, "json")

    def _dump(self, model: BaseModel, mode: str) -> Any:
        return model.model_dump(mode=mode)

    def _unused_fields(self, value: Any) -> list[str]:
        return unused_fields(value)

    def _float(self, value: float) -> Any:
        return value

    def _time(self, value: datetime.date | datetime.time) -> str:
        return str(value)

    def _bytes(self, value: Any) -> str:
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            if self._gaps is not None:
                return base64.b64encode(value).decode()
            raise _refusal(value, "it is not UTF-8. Decode it, encode it as base64, or wrap it in Media") from None

    def _medium(self, media: Media) -> Any:
        self._media[key := f"\ue000{media.digest}{media.name.encode(errors='replace').hex()}\ue001"] = media
        return key


class JsonConverter(Converter):
    """One conversion for a program, which needs standard JSON with the same form for every value of a type."""

    def json(self, value: Any, indent: int | None = 2) -> str:
        """`value` as JSON with no control characters."""
        return _dumps(self.data(value), indent)

    def text(self, value: Any, indent: int | None = 2) -> str:
        """Text as it is, and anything else as JSON."""
        data = self.data(value)
        return data if isinstance(data, str) else _dumps(data, indent)

    def _unused_fields(self, value: Any) -> list[str]:
        return []

    def _float(self, value: float) -> Any:
        return value if math.isfinite(value) else json.dumps(value)

    def _time(self, value: datetime.date | datetime.time) -> str:
        return value.isoformat()

    def _bytes(self, value: Any) -> str:
        return base64.b64encode(value).decode()

    def _medium(self, media: Media) -> Any:
        return label(media)


def _dumps(data: Any, indent: int | None) -> str:
    text = json.dumps(data, indent=indent, ensure_ascii=False, allow_nan=False)
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _series(series: Any) -> Any:
    if not has_labels(series.index):
        return cells_of(series)
    if series.index.is_unique:
        return dict(zip(series.index.tolist(), cells_of(series), strict=True))
    return rows_of(series.to_frame("value" if series.name is None else series.name), row_numbers=True)


def _set_order(item: Any) -> tuple[int, Any]:
    return (0, item) if isinstance(item, int | float) else (1, str(item))


def _is_content(value: Any) -> bool:
    return (
        type(value) in (list, tuple, Log)
        and all(isinstance(part, str | Media) for part in value)
        and any(isinstance(part, Media) for part in value)
    )


def as_content(value: Any) -> Content:
    """A value as a model should see it, or raise `UnconvertibleValue`."""
    return [value] if type(value) is str else Converter().content(value)


def as_text(value: Any) -> str:
    """`as_content`, with short labels for media."""
    return labelled(as_content(value))


def preview(value: Any, limit: int | None = None) -> str:
    """A value for a person to look at, cut at `limit` characters. It neither fails nor consumes an iterator."""
    text = labelled(Converter(gaps=[], limit=limit).content(value))
    return text if limit is None or len(text) <= limit else f"{text[:limit]}…"


def to_json(value: Any) -> str:
    """`value` as standard JSON, or raise `UnconvertibleValue`."""
    return JsonConverter().json(value)


def to_text(value: Any, indent: int | None = 2) -> str:
    """A preview in the form that the command prints."""
    return JsonConverter(gaps=[]).text(value, indent)
