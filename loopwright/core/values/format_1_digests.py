"""Recognising the digests that the first release stored. Its spelling is frozen here.

It held names of modules and bytecode of Python's own helpers. So a value is spelled in turn as each Python would have,
and under each name that its module may have had. Only another Python's bytecode for a user's function is out of reach.
"""

from __future__ import annotations

import copyreg
import dataclasses
import enum
import hashlib
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from pydantic import BaseModel

from loopwright.core.base.added_fields import unused_fields
from loopwright.core.base.media import Media
from loopwright.core.values.code_digest import Memoized, globals_of
from loopwright.core.values.fingerprint import PROCESS, fingerprint, import_name
from loopwright.core.values.format_1_modules import MODULES

LENGTH = 24
"""Of a digest in format 1. Later ones are longer."""
OldNames = Callable[[], Iterable[tuple[str, str]]]
"""Gives the modules and the names of classes, as a run stored them."""

_SPELLED_OUT = frozenset({type(None), bool, float, complex, str, bytes})
_NEW_OBJECT = {
    "3.11": "970002007c006a0000000000000000007c0067017c01a20152008e005300",
    "3.12": "970002007c006a000000000000000000000000000000000000007c0067017c01a201ad068e005300",
    "3.13": "950055005200000000000000000000000000000000000000220055002f0155015101370636002400",
}
"""The bytecode of `copyreg.__newobj__`, which is in the spelling of nearly every object."""
_UNICODE_15_1 = "\u2ffc-\u2fff\u31ef\U0002ebf0-\U0002ee5d"
_UNICODE_15 = (
    "\U00000cf3\U00000ece\U00010efd-\U00010eff\U0001123f-\U00011241\U00011b00-\U00011b09\U00011f00-\U00011f10"
    "\U00011f12-\U00011f3a\U00011f3e-\U00011f59\U0001342f\U00013440-\U00013455\U0001b132\U0001b155"
    "\U0001d2c0-\U0001d2d3\U0001df25-\U0001df2a\U0001e030-\U0001e06d\U0001e08f\U0001e4d0-\U0001e4f9\U0001f6dc"
    "\U0001f774-\U0001f776\U0001f77b-\U0001f77f\U0001f7d9\U0001fa75-\U0001fa77\U0001fa87-\U0001fa88"
    "\U0001faad-\U0001faaf\U0001fabb-\U0001fabd\U0001fabf\U0001face-\U0001facf\U0001fada-\U0001fadb\U0001fae8"
    "\U0001faf7-\U0001faf8\U0002b739\U00031350-\U000323af"
)
_PRINTED = {"3.11": "(?!)", "3.12": f"[{_UNICODE_15}]", "3.13": f"[{_UNICODE_15}{_UNICODE_15_1}]"}
"""The characters that a Python's `repr` prints, and that of 3.11 escapes."""
_PYTHONS = (None, "3.11", "3.12", "3.13", "3.11.0")
"""None is the one that is running. The first builds of 3.11 spelled an enum's member by its name."""


class _Origin(NamedTuple):
    """Where a digest may have been made."""

    python: str | None = None
    renamed: frozenset[tuple[str, str]] = frozenset()
    """Modules' present names, each with the name that it had."""


def digest(value: Any, *, ordered: bool = False) -> str:
    """What the first release would make of `value` in this process."""
    return _hash(_Speller(_Origin(), ordered).spell(value))


def matches(stored: str, value: Any, old_names: OldNames = tuple) -> bool:
    """Whether `stored`, in either format, is a digest of `value`."""
    if len(stored) != LENGTH:
        return stored == fingerprint(value)
    first = _Speller(_Origin())
    if _hash(first.spell(value)) == stored:
        return True
    renamings = [frozenset(), *_renamings(first.named, old_names)]
    origins = (_Origin(python, renamed) for renamed in renamings for python in _PYTHONS)
    return any(_hash(_Speller(origin).spell(value)) == stored for origin in origins)


def chain(stored: str, start: str = "", old_names: OldNames = tuple) -> Chain:
    """A chain in which to look for `stored`. It is empty, and costs nothing, if that is in a later format."""
    return Chain({_Origin(python): start for python in _PYTHONS} if len(stored) == LENGTH else {}, old_names)


class Chain:
    """Every digest that the first release may have made of a series of items, each with the digest before it."""

    def __init__(self, digests: dict[_Origin, str], old_names: OldNames) -> None:
        self._digests = digests
        self._old_names = old_names
        self._named: set[tuple[str, str]] = set()

    def add(self, items: Iterable[Any]) -> Chain:
        for item in items if self._digests else ():
            first = _Speller(_Origin())
            text = first.spell(item, [0])
            if not first.named <= self._named:
                self._named |= first.named
                for renamed in _renamings(self._named, self._old_names):
                    for python in _PYTHONS:
                        self._digests.setdefault(_Origin(python, renamed), self._digests[_Origin(python)])
            for origin, before in self._digests.items():
                own = _Speller(origin).spell(item, [0]) if first.may_vary else text
                self._digests[origin] = _hash(f"tuple({before!r},{own})")
        return self

    def __contains__(self, stored: str) -> bool:
        return stored in self._digests.values()


def _renamings(named: set[tuple[str, str]], old_names: OldNames) -> Iterator[frozenset[tuple[str, str]]]:
    """A file is `__main__` only when it is run, and one that has moved left its old name in the run's values."""
    for module in sorted({module for module, _ in named}):
        for old in {"__main__", "__mp_main__", import_name(module)} - {module}:
            yield frozenset({(module, old)})
    stored = {name: module for module, name in sorted(old_names())} if named else {}
    if moved := frozenset((module, stored[name]) for module, name in named if stored.get(name, module) != module):
        yield moved


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=LENGTH // 2).hexdigest()


def _repr(text: str, python: str) -> str:
    def spell(character: str) -> str:
        if re.match(_PRINTED["3.13"], character):
            return character if re.match(_PRINTED[python], character) else ascii(character)[1:-1]
        return f"\\{quote}" if character == quote else repr(character)[1:-1]

    quote = repr(text)[0]
    return f"{quote}{''.join(map(spell, text))}{quote}"


class _Speller:
    def __init__(self, origin: _Origin, ordered: bool = False) -> None:
        self._origin, self._ordered = origin, ordered
        self._python = origin.python and origin.python[:4]
        self.may_vary = False
        """Whether anything was met that another origin may spell otherwise."""
        self.named: set[tuple[str, str]] = set()
        """The modules and the names of the user's classes and functions that were met."""

    def spell(self, value: Any, ancestors: list[int] | None = None) -> str:
        kind, ancestors = type(value), ancestors or []
        if kind is str and not value.isascii() and re.search(_PRINTED["3.13"], value):
            self.may_vary = True
            return _repr(value, self._python) if self._python else repr(value)
        if kind in _SPELLED_OUT:
            return repr(value)
        if kind is int:
            return hex(value)
        if id(value) in ancestors:
            return f"^{ancestors.index(id(value))}"
        if self._python and value is vars(copyreg)["__newobj__"]:
            code = f"code({bytes.fromhex(_NEW_OBJECT[self._python])!r},tuple(None),tuple('__new__'))"
            return f"function('copyreg','__newobj__',{code},tuple(None,None),None,dict())"
        inner = [*ancestors, id(value)]
        if kind is dict:
            parts = [f"{self.spell(key, inner)}:{self.spell(item, inner)}" for key, item in value.items()]
        else:
            items = value if kind in (list, tuple, set, frozenset) else self._parts(value)
            parts = [self.spell(item, inner) for item in items]
        if kind is set or kind is frozenset or (kind is dict and not self._ordered):
            parts.sort()
        name = kind.__qualname__
        if self._python and isinstance(value, types.BuiltinMethodType) and value.__qualname__ == "ZoneInfo._unpickle":
            name = "builtin_function_or_method" if self._python == "3.11" else "builtin_method"
        return f"{name}({','.join(parts)})"

    def _module(self, named: Any) -> Any:
        module = named.__module__
        package = str(module).partition(".")[0]
        if package == "loopwright":
            return MODULES.get(named.__qualname__.partition(".")[0], module)
        if package == "pathlib" and self._python:
            return "pathlib._local" if self._python == "3.13" else "pathlib"
        if package not in sys.stdlib_module_names and isinstance(module, str):
            self.named.add((module, named.__qualname__))
        return next((old for now, old in self._origin.renamed if now == module), module)

    def _parts(self, value: Any) -> Any:
        self.may_vary = True
        if isinstance(value, type):
            return self._module(value), value.__qualname__
        if isinstance(value, types.ModuleType):
            return (value.__name__,)
        if isinstance(value, types.FunctionType):
            names, defaults = (self._module(value), value.__qualname__), (value.__defaults__, value.__kwdefaults__)
            return *names, value.__code__, defaults, value.__closure__, globals_of(value)
        if isinstance(value, Memoized):
            return (value.__wrapped__,)
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, Media):
            return value.digest, value.media_type, value.name
        if isinstance(value, PurePath) and self._python:
            return type(value), (str(value),) if self._python == "3.13" else value.parts
        if isinstance(value, enum.Enum) and self._python:
            by_name = self._origin.python == "3.11.0"
            return (getattr, (type(value), value._name_)) if by_name else (type(value), (value._value_,))
        return _object_parts(value)


def _object_parts(value: Any) -> Any:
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
        return PROCESS, id(value)
