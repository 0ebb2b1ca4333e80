"""The tags for the standard library's types. Each matches its exact type, never a subclass."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic_core import TzInfo

from loopwright.store.codec.contents import pack_bytes, unpack_bytes
from loopwright.store.codec.packer import Packer, Refusal, Split, attribute

SPLITS: dict[type, Split] = {}
JOINS: dict[str, Callable[..., Any]] = {"dict": lambda *pairs: dict(pairs)}

_FACTORIES = {
    kind.__name__: kind
    for kind in (list, dict, set, frozenset, tuple, int, float, str, bytes, bool, Counter, OrderedDict, deque, Decimal)
}


def _container(tag: str, kind: type, parts: Split, join: Callable[..., Any]) -> None:
    SPLITS[kind] = lambda value, packer: [tag, *parts(value, packer)]
    JOINS[tag] = join


def _simple(tag: str, kind: type, parts: Callable[[Any], list[Any]], join: Callable[..., Any] | None = None) -> None:
    _container(tag, kind, lambda value, packer: packer.items(parts(value)), join or kind)


def _text(value: object) -> list[Any]:
    return [str(value)]


def _clock(tag: str, kind: type[datetime] | type[time]) -> None:
    def parts(value: datetime | time, packer: Packer) -> list[Any]:
        return [value.replace(tzinfo=None).isoformat(), packer.pack(value.tzinfo, attribute, "tzinfo"), value.fold]

    _container(tag, kind, parts, lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold))


def _zone_key(zone: ZoneInfo) -> list[Any]:
    if zone.key is None:
        raise Refusal("a time zone that was read from a file", "Use ZoneInfo(key), or a fixed offset.")
    return [zone.key]


def _defaultdict(value: defaultdict[Any, Any], packer: Packer) -> list[Any]:
    name = getattr(value.default_factory, "__name__", None)
    if _FACTORIES.get(name or "") is not value.default_factory:
        raise Refusal("a defaultdict whose factory is not a built-in type", "Convert it with dict().")
    return [name, packer.mapping(value)]


_simple("int", int, lambda value: [hex(value)], lambda text: int(text, 16))
_simple("float", float, _text)
_simple(
    "str",
    str,
    lambda value: [b64encode(value.encode(errors="surrogatepass")).decode()],
    lambda text: b64decode(text).decode(errors="surrogatepass"),
)
_container("bytes", bytes, lambda value, _: [pack_bytes(value)], unpack_bytes)
_container("bytearray", bytearray, lambda value, _: [pack_bytes(value)], lambda data: bytearray(unpack_bytes(data)))
_simple("complex", complex, lambda value: [value.real, value.imag])
_simple("decimal", Decimal, _text)
_simple("fraction", Fraction, lambda value: [value.numerator, value.denominator])
_simple("range", range, lambda value: [value.start, value.stop, value.step])
_simple("uuid", UUID, _text)
_simple("path", type(Path()), _text)
_simple("posixpath", PurePosixPath, _text)
_simple("windowspath", PureWindowsPath, _text)

_simple("date", date, _text, date.fromisoformat)
_clock("time", time)
_clock("datetime", datetime)
_simple("timedelta", timedelta, lambda value: [value.days, value.seconds, value.microseconds])
_simple("timezone", timezone, lambda value: list(value.__getinitargs__()))
_simple("zoneinfo", ZoneInfo, _zone_key)
_simple("tzinfo", TzInfo, lambda value: [int(value.utcoffset(None).total_seconds())])  # What pydantic parses zones to.

_container("tuple", tuple, lambda value, packer: packer.items(value), lambda *items: items)
_container("set", set, lambda value, packer: packer.members(value), lambda *members: set(members))
_container("frozenset", frozenset, lambda value, packer: packer.members(value), lambda *members: frozenset(members))
_container("deque", deque, lambda value, packer: [packer.items(value), value.maxlen], deque)
_container("ordereddict", OrderedDict, lambda value, packer: [packer.mapping(value)], OrderedDict)
_container("counter", Counter, lambda value, packer: [packer.mapping(value)], Counter)
_container("defaultdict", defaultdict, _defaultdict, lambda name, items: defaultdict(name and _FACTORIES[name], items))
