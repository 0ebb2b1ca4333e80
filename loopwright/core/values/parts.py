"""Looking over a value that is only to be shown: how big it is, and what in it must be hidden."""

from __future__ import annotations

import dataclasses
import math
import os
from collections import deque
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel

from loopwright.core.values.copying import ATOMS
from loopwright.core.values.tables import is_a, is_table

HIDDEN = "[hidden]"
PART_BYTES = 8
_SHORTEST_WITHIN = 8
"""A shorter secret is hidden only where it is a whole text."""
_MOST_MEMBERS = 200
_SIZED = (str, bytes, tuple)
_SEQUENCES = (list, tuple, set, frozenset, deque)


class Survey(NamedTuple):
    """A value's `parts` at all depths, and their rough `size` in bytes."""

    parts: list[Any]
    size: int


def survey(value: Any, most: int, *, keys: bool = True) -> Survey:
    """Go through `value`, with or without its dicts' `keys`, but only until its size passes `most`."""
    parts, size, opened = [value], 0, set()
    for part in parts:  # which grow meanwhile
        if isinstance(part, str | bytes | bytearray):
            size += len(part)
        elif type(part) not in ATOMS and id(part) not in opened:
            opened.add(id(part))
            size += _bulk(part)
            for group in _groups_in(part, keys):
                if (size := size + PART_BYTES * len(group)) <= most:
                    parts += group
        if size > most:
            break
    return Survey(parts, size)


def _groups_in(value: Any, keys: bool) -> tuple[Collection[Any], ...]:
    if isinstance(value, dict):
        return (value.keys(), value.values()) if keys else (value.values(),)
    if isinstance(value, _SEQUENCES):
        return (value,)
    if isinstance(value, BaseModel):
        return vars(value).values(), [value.__pydantic_extra__, value.__pydantic_private__]
    return (_attributes(value),) if dataclasses.is_dataclass(type(value)) else ()


def _attributes(value: Any) -> list[Any]:
    if dataclasses.is_dataclass(type(value)) and not hasattr(value, "__dict__"):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return [*getattr(value, "__dict__", {}).values()]


def _bulk(value: Any) -> int:
    if type(value) is dict or type(value) is list:
        return 0
    if is_a(value, "numpy", "ndarray"):
        return int(value.nbytes)
    is_columns = is_table(value) or is_a(value, "pandas", "Series") or is_a(value, "polars", "Series")
    return PART_BYTES * math.prod(value.shape) if is_columns else 0


class Secrets:
    """Texts and objects to hide. A text is known by its characters, and an object by its identity."""

    def __init__(self, values: Iterable[Any]) -> None:
        # Numbers and empty values are shared by all who use them, so they say nothing of where a part came from.
        self.values = [each for each in values if (len(each) if type(each) in _SIZED else type(each) not in ATOMS)]
        self._texts = {each for each in self.values if isinstance(each, str)}
        self._within = sorted((text for text in self._texts if len(text) >= _SHORTEST_WITHIN), key=len, reverse=True)
        self._objects = {id(each) for each in self.values if not isinstance(each, str)}

    def are_among(self, parts: list[Any]) -> bool:
        """Whether any of `parts` is a secret, or is a text that holds one."""
        texts = [part for part in parts if isinstance(part, str)]
        whole = "\0".join(texts)
        return (
            not self._objects.isdisjoint(map(id, parts))
            or not self._texts.isdisjoint(texts)
            or any(text in whole for text in self._within)
        )

    def hide(self, value: Any, most: int) -> Any:
        """`value` with `HIDDEN` for each secret, and for each object other than plain data that holds one."""
        if isinstance(value, str) and value not in self._texts:
            for text in self._within:
                value = value.replace(text, HIDDEN) if text in value else value
            return value
        if type(value) is dict and id(value) not in self._objects:
            return {self._key(key, most): self.hide(item, most) for key, item in value.items()}
        if type(value) in (list, tuple) and id(value) not in self._objects:
            return type(value)(self.hide(item, most) for item in value)
        is_number = type(value) in ATOMS and type(value) not in _SIZED
        return value if is_number or not self.are_among(survey(value, most).parts) else HIDDEN

    def _key(self, key: Any, most: int) -> Any:
        return key if isinstance(key, str) and len(key) < _SHORTEST_WITHIN else self.hide(key, most)


def members_of(value: Any) -> list[Any]:
    """`value` and the nearest of its entries and attributes, at any depth. A list's items are data, not members."""
    members, seen = [value], {id(value)}
    for member in members:  # which grow meanwhile
        if not callable(member):
            is_named = isinstance(member, tuple) and hasattr(member, "_fields")
            has_entries = isinstance(member, dict) or member is os.environ  # another mapping may read from afar
            inner = member.values() if has_entries else member if is_named else _attributes(member)
            fresh = {id(each): each for each in islice(inner, _MOST_MEMBERS - len(members)) if id(each) not in seen}
            seen.update(fresh)
            members += fresh.values()
    return members
