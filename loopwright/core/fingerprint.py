"""A digest of any value's type and content, the same in every process."""

from __future__ import annotations

import functools
import hashlib
import inspect
import os
import re
import sys
import types
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

_SPELLED_OUT = frozenset({type(None), bool, float, complex, str, bytes})
_DATA = (int, float, str, bytes, tuple, frozenset, dict, list, set, re.Pattern)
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
        return value.__module__, value.__qualname__, value.__code__, defaults, value.__closure__, _globals_of(value)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, BaseModel):
        fields = {name: value.__dict__.get(name) for name in type(value).model_fields}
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
        return *recipe[:3], *(list(items or ()) for items in recipe[3:5])
    except Exception:
        return _PROCESS, id(value)


def _globals_of(function: types.FunctionType) -> dict[str, Any]:
    """The data and the same module's functions that a function names."""
    names: set[str] = set()
    codes = [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes.extend(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return {
        name: value
        for name in sorted(names)
        if isinstance(value := function.__globals__.get(name), _DATA)
        or (isinstance(value, types.FunctionType) and value.__globals__ is function.__globals__)
    }


class CodeDigest:
    """A function's fingerprint, taken when an agent is built: before its calls can change what it refers to.

    Its module may not have run to the end by then. What is defined further down is added at the first use.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._early = fingerprint(function, ordered=True)
        self._known = set(self._reached())

    @functools.cached_property
    def value(self) -> tuple[str, str]:
        late = {name: value for name, value in self._reached().items() if name not in self._known}
        return self._early, fingerprint(sorted(late.items()), ordered=True)

    def _reached(self) -> dict[str, Any]:
        function = self._function.func if isinstance(self._function, functools.partial) else self._function
        reached: dict[str, Any] = {}
        functions = [inspect.unwrap(getattr(function, "__func__", function))]
        for function in functions:
            if isinstance(function, types.FunctionType):
                new = {name: value for name, value in _globals_of(function).items() if name not in reached}
                reached |= new
                functions += new.values()
        return reached
