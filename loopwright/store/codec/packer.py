"""The walk that turns any storable value into plain JSON data."""

from __future__ import annotations

import json
import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pydantic

from loopwright.core.base.media import Media
from loopwright.core.values.copying import Log

TAG = "$"
MAX_DEPTH = 150
"""Well inside Python's recursion limit, so that whatever is written can be read."""

Split = Callable[[Any, "Packer"], list[Any]]
"""Gives a value's tag, followed by its packed parts."""

to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode

_CURE = (
    "Convert it to plain data, a dataclass or a pydantic model, or pass it in `deps`, which is never stored. "
    "Or give the store codecs={Class: (dump, load)}."
)
SECRETS = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)
_MUTABLE_RECORDS = ("__dataclass_fields__", "__pydantic_fields__")


class Refusal(Exception):
    """Part of a value cannot be stored. The way to it is filled in as the walk unwinds."""

    def __init__(self, what: str, cure: str = _CURE) -> None:
        self.what = what
        self.cure = cure
        self.where = ""

    def message(self) -> str:
        """What, where and the cure."""
        where = self.where if len(self.where) < 200 else f"{self.where[:200]}..."
        return f"Cannot store {self.what}{where and f' at {where}'}. {self.cure}"


def is_text(text: str) -> bool:
    """Whether `text` is free of lone surrogates, which UTF-8 cannot hold."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def item(key: Any) -> str:
    """The way to a container's item."""
    return f"[{key!r}]" if type(key) is str else f"[{reprlib.repr(key)}]"


def attribute(name: str) -> str:
    """The way to an object's attribute."""
    return f".{name}"


class Packer:
    """Packs one value."""

    def __init__(self, splitter: Callable[[type], Split | None]) -> None:
        self._splitter = splitter
        self._open: set[int] = set()
        self._seen: dict[int, Any] = {}
        """Holds the objects too, so that no id is reused."""
        self._shared: dict[int, int] = {}

    def whole(self, value: Any) -> Any:
        """The outermost value as JSON data."""
        packed = self.pack(value)
        if self._shared:  # Only now is it known which objects need a number where they first appear.
            _alive, self._seen = self._seen, {}
            packed = self.pack(value)
        return packed

    def pack(self, value: Any, way: Callable[[Any], str] | None = None, key: Any = None) -> Any:
        """`value` as JSON data. `way(key)` says how it is reached from its container."""
        kind = type(value)
        if (
            (kind is str and is_text(value))
            or (kind is int and value.bit_length() <= 2048)
            or (kind is float and math.isfinite(value))
            or kind is bool
            or value is None
        ):
            return value
        identity = id(value)
        try:
            if identity in self._open:
                raise Refusal(f"a {kind.__name__} that contains itself", "Break the cycle, with an id or an index.")
            if identity in self._seen:
                return {TAG: ["same", self._shared.setdefault(identity, len(self._shared))]}
            if len(self._open) >= MAX_DEPTH:
                raise Refusal(f"a value nested over {MAX_DEPTH} deep", "Flatten it.")
            if kind.__hash__ is None or kind is Media or any(hasattr(kind, marker) for marker in _MUTABLE_RECORDS):
                self._seen[identity] = value
            self._open.add(identity)
            packed: Any
            if kind is list or kind is Log:
                packed = self.items(value)
            elif kind is dict:
                packed = self.mapping(value)
            elif split := self._splitter(kind):
                packed = {TAG: split(value, self)}
            else:
                raise _unknown(kind)
            self._open.remove(identity)
        except Refusal as refusal:
            if way:
                refusal.where = way(key) + refusal.where
            raise
        return {TAG: ["shared", self._shared[identity], packed]} if identity in self._shared else packed

    def keep_identity(self, value: Any) -> None:
        """Let an object that may be mutable come back as one object, however often it is reached."""
        self._seen[id(value)] = value

    def items(self, values: Iterable[Any]) -> list[Any]:
        """A sequence's items, packed."""
        return [self.pack(value, item, index) for index, value in enumerate(values)]

    def members(self, values: Iterable[Any]) -> list[Any]:
        """A set's members, packed in an order that is the same in every process."""
        ordered = sorted(values, key=lambda value: to_json(Packer(self._splitter).pack(value, str, "{member}")))
        return [self.pack(value, str, "{member}") for value in ordered]

    def mapping(self, entries: Mapping[Any, Any], way: Callable[[Any], str] = item) -> dict[str, Any]:
        """A mapping, packed so that it decodes as a dict."""
        if TAG not in entries and all(type(key) is str and is_text(key) for key in entries):
            return {key: self.pack(value, way, key) for key, value in entries.items()}
        pairs = [[self.pack(key, str, "{key}"), self.pack(value, way, key)] for key, value in entries.items()]
        return {TAG: ["dict", *pairs]}


def _unknown(kind: type) -> Refusal:
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    if issubclass(kind, SECRETS):
        return Refusal(f"a secret of type {name}", "Pass it in `deps`, which is never stored.")
    return Refusal(f"a value of type {name}")
