"""A digest of any value's type and content, the same in every process."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import inspect
import os
import re
import sys
import types
from datetime import date, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from loopwright.core.added_fields import unused_fields
from loopwright.core.media import Media

_SPELLED_OUT = frozenset({type(None), bool, float, complex, str, bytes})
_DATA: tuple[type, ...] = (int, float, str, bytes, tuple, frozenset, dict, list, set)
_DATA += (re.Pattern, PurePath, enum.Enum, Decimal, date, timedelta, Media)
_Memoized: Any = type(functools.cache(len))
_PROCESS = os.urandom(8).hex()


def fingerprint(value: Any, *, ordered: bool = False) -> str:
    """Digest `value`, minding the order of dicts' keys if `ordered`.

    An object that hides its content, such as a lock, is like itself alone.
    """
    return hashlib.blake2b(_spell(value, [], ordered).encode("utf-8", "surrogatepass"), digest_size=12).hexdigest()


def _spell(value: Any, ancestors: list[int], ordered: bool) -> str:
    kind = type(value)
    if kind in _SPELLED_OUT:
        return repr(value)
    if kind is int:
        return hex(value)  # decimal conversion refuses very large numbers
    if id(value) in ancestors:
        return f"^{ancestors.index(id(value))}"
    ancestors.append(id(value))
    try:
        items = value.items() if kind is dict else value if kind in (list, tuple, set, frozenset) else _parts(value)
        if kind is dict:
            parts = [f"{_spell(key, ancestors, ordered)}:{_spell(item, ancestors, ordered)}" for key, item in items]
        else:
            parts = [_spell(item, ancestors, ordered) for item in items]
        if kind is set or kind is frozenset or (kind is dict and not ordered):
            parts.sort()
    finally:
        ancestors.pop()
    return f"{kind.__qualname__}({','.join(parts)})"


def _parts(value: Any) -> Any:
    """The values that make up an object."""
    if isinstance(value, type):
        return value.__module__, value.__qualname__
    if isinstance(value, types.ModuleType):
        return (value.__name__,)
    if isinstance(value, types.FunctionType):
        defaults = value.__defaults__, value.__kwdefaults__
        return value.__module__, value.__qualname__, value.__code__, defaults, value.__closure__, globals_of(value)
    if isinstance(value, _Memoized):
        return (value.__wrapped__,)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, Media):
        return value.digest, value.media_type, value.name
    unused = unused_fields(value)
    if isinstance(value, BaseModel):
        fields = {name: value.__dict__.get(name) for name in type(value).model_fields if name not in unused}
        return fields, value.__pydantic_extra__, value.__pydantic_private__
    numpy = sys.modules.get("numpy")
    if numpy and type(value) is numpy.ndarray:
        content = value.tolist() if value.dtype.hasobject else hashlib.blake2b(value.tobytes()).digest()
        return str(value.dtype), value.shape, content
    try:
        if isinstance(value, types.CellType):
            return (value.cell_contents,)
        recipe = value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return (recipe,)
        if unused:  # a frozen dataclass with slots, whose state is the list of its fields
            state = [getattr(value, field.name) for field in dataclasses.fields(value) if field.name not in unused]
            recipe = (*recipe[:2], state, *recipe[3:])
        return *recipe[:3], *(list(items or ()) for items in recipe[3:5])
    except Exception:
        return _PROCESS, id(value)


def globals_of(function: types.FunctionType) -> dict[str, Any]:
    """The data and the same module's functions that a function names."""
    names: set[str] = set()
    codes = [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes.extend(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    values = {name: function.__globals__.get(name) for name in sorted(names)}
    return {name: value for name, value in values.items() if _is_data(value) or _is_helper(value, function)}


def held_by(cell: types.CellType) -> tuple[Any, ...]:
    """What a closure's cell holds: one value, or none if it is not filled yet."""
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def _is_data(value: Any) -> bool:
    return isinstance(value, _DATA) or dataclasses.is_dataclass(type(value))


def _is_helper(value: Any, function: types.FunctionType) -> bool:
    inner = inspect.unwrap(value) if isinstance(value, types.FunctionType | _Memoized) else None
    return isinstance(inner, types.FunctionType) and inner.__globals__ is function.__globals__
