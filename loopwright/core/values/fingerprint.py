"""A digest of any value's type and content, the same in every process and on every Python.

Stored runs hold these digests, so a change to how a value is serialised here changes the store's format.
"""

from __future__ import annotations

import copy
import copyreg
import dataclasses
import enum
import functools
import hashlib
import os
import sys
import types
from collections import OrderedDict
from pathlib import PurePath
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from loopwright.core.base.added_fields import unused_fields
from loopwright.core.base.media import Media
from loopwright.core.values.array_contents import contents
from loopwright.core.values.code_digest import Memoized, globals_of, held_by, syntax_digest

Cached = Literal["none", "changed", "all"]
"""Which values of cached properties count. Finding those that were `changed` computes them again, on a copy."""

PROCESS = os.urandom(8).hex()
"""Combined with an object's id, it identifies an opaque object."""
_SPELLED_OUT = frozenset({type(None), bool, float, complex, str, bytes})
_STANDARD_LIBRARY = (os.path.dirname(dataclasses.__file__), "<frozen ")


def fingerprint(value: Any, *, ordered: bool = False) -> str:
    """Digest `value`. The order of dicts' keys counts only if `ordered`.

    The module of a class or a function does not count. An opaque object, such as a lock, matches only itself.
    """
    return _digest((_ORDERED if ordered else _UNORDERED).spell(value, []))


def strict_fingerprint(value: Any, cached: Cached = "changed") -> str:
    """A digest under which values are interchangeable: order, modules and cached properties count too."""
    return _digest(_Speller(ordered=True, modules=True, cached=cached).spell(value, []))


def portable_fingerprint(value: Any) -> str | None:
    """`fingerprint`, or None if `value` holds an opaque object, and so has another in each process."""
    return None if PROCESS in (text := _UNORDERED.spell(value, [])) else _digest(text)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()


def import_name(module: str) -> str:
    """The name that a module has when it is imported, even if it is the running script."""
    if module not in ("__main__", "__mp_main__"):
        return module
    script = sys.modules.get(module)
    spec = getattr(script, "__spec__", None)
    return spec.name if spec else PurePath(getattr(script, "__file__", None) or module).stem


@dataclasses.dataclass(frozen=True, slots=True)
class _Speller:
    ordered: bool
    modules: bool = False
    cached: Cached = "none"

    def spell(self, value: Any, ancestors: list[int]) -> str:
        kind, spell = type(value), self.spell
        if kind in _SPELLED_OUT:
            return ascii(value)  # what `repr` escapes depends on the version of Unicode
        if kind is int:
            return hex(value)  # decimal conversion refuses very large numbers
        if id(value) in ancestors:
            return f"^{ancestors.index(id(value))}"
        ancestors.append(id(value))
        if kind is dict:
            name = "dict"
            parts = [f"{spell(key, ancestors)}:{spell(item, ancestors)}" for key, item in value.items()]
        elif kind in (list, tuple, set, frozenset):
            name, parts = kind.__name__, [spell(item, ancestors) for item in value]
        else:
            name, parts = "object", [spell(part, ancestors) for part in self._parts(value)]
        ancestors.pop()
        if kind is set or kind is frozenset or (kind is dict and not self.ordered):
            parts.sort()
        return f"{name}({','.join(parts)})"

    def _name(self, named: Any) -> str:
        module = str(getattr(named, "__module__", ""))
        package = module.partition(".")[0]
        if package == "loopwright" or package in sys.stdlib_module_names:  # these move things between their files
            module = package.lstrip("_")
        return f"{import_name(module) if self.modules else ''}:{named.__qualname__}"

    def _parts(self, value: Any) -> tuple[Any, ...]:
        """A type tag, followed by the object's components."""
        if (parts := self._code_parts(value)) is not None:
            return parts
        name = self._name(type(value))
        if isinstance(value, Media):
            return name, value.digest, value.media_type, value.name
        if isinstance(value, enum.Enum):
            return name, None if isinstance(value, enum.Flag) else value._name_, value._value_
        if isinstance(value, PurePath) or (isinstance(value, ZoneInfo) and value.key):
            return name, str(value)
        if isinstance(value, types.MappingProxyType):
            return name, dict(value)
        if isinstance(value, BaseModel):
            return name, self._attributes(value, vars(value)), value.__pydantic_extra__, value.__pydantic_private__
        try:
            return contents(value) or (name, *self._recipe(value))
        except RecursionError:
            raise
        except Exception:
            return name, PROCESS, id(value)

    def _code_parts(self, value: Any) -> tuple[Any, ...] | None:
        if isinstance(value, type):
            return "class", self._name(value)
        if isinstance(value, types.ModuleType):
            return "module", import_name(value.__name__)
        if isinstance(value, types.FunctionType):
            given = self._name(value), value.__defaults__, value.__kwdefaults__, value.__closure__
            library = _library_of(value)
            return "function", *given, library or (value.__code__, globals_of(value))
        if isinstance(value, types.BuiltinFunctionType) and isinstance(value.__self__, types.ModuleType):
            return "built-in", value.__self__.__name__, value.__qualname__
        if isinstance(value, Memoized):
            return "memoized", value.__wrapped__
        if isinstance(value, types.MethodType):
            return "method", value.__func__, value.__self__
        if isinstance(value, types.CodeType):
            return "code", syntax_digest(value) or (value.co_code, value.co_consts, value.co_names)
        if isinstance(value, types.CellType):
            return "cell", *held_by(value)
        return None

    def _recipe(self, value: Any) -> tuple[Any, ...]:
        """The object's state according to the copy protocol."""
        reduce = copyreg.dispatch_table.get(type(value))
        recipe: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return (recipe,)
        maker, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
        if isinstance(maker, types.FunctionType) and "<" not in maker.__qualname__:
            maker = maker.__qualname__  # a library's code may change between versions
        if isinstance(value, set | frozenset) and arguments == (list(value),):
            arguments = (set(value),)
        if getattr(type(value).__getstate__, "__module__", None) == "dataclasses":  # frozen, with slots
            state = getattr(value, "__dict__", {}) | {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        if type(state) is dict and all(type(key) is str for key in state):
            state = ("attributes", found) if (found := self._attributes(value, state)) else None
        is_plain_dict = isinstance(value, dict) and not isinstance(value, OrderedDict)
        return maker, arguments, state, list(items or ()), (dict if is_plain_dict else list)(pairs or ())

    def _attributes(self, value: Any, state: dict[str, Any]) -> list[tuple[str, Any]]:
        left_out = {"__orig_class__", *unused_fields(value)}
        if self.cached != "all":
            kind: type = type(value)
            cached = _cached_properties(kind).intersection(state)
            left_out.update(name for name in cached if self.cached == "none" or _is_as_computed(value, name))
        return [(name, state[name]) for name in sorted(state) if name not in left_out]


_ORDERED, _UNORDERED = _Speller(ordered=True), _Speller(ordered=False)


def _library_of(function: types.FunctionType) -> str | None:
    """The package of a function that is Python's or Loopwright's, whose code an upgrade may change."""
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and function.__code__.co_filename.startswith(_STANDARD_LIBRARY)
    return package if (is_standard or package == "loopwright") and function.__name__ != "<lambda>" else None


@functools.lru_cache(maxsize=512)
def _cached_properties(kind: type) -> frozenset[str]:
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    return frozenset(name for name, member in members.items() if isinstance(member, functools.cached_property))


def _is_as_computed(value: Any, name: str) -> bool:
    """Whether a cached property equals its recomputed value, and so was neither set nor changed in place."""
    try:
        twin = copy.deepcopy(value)
        if twin is value:
            return False
        vars(twin).pop(name, None)
        return strict_fingerprint(getattr(twin, name), "all") == strict_fingerprint(getattr(value, name), "all")
    except Exception:
        return False
