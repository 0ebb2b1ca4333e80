"""The types and names that a workflow file may use: the built-in ones, and those that users add."""

from __future__ import annotations

import contextlib
import importlib
import inspect
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar, cast

from loopwright.core.base.errors import UsageError
from loopwright.core.definitions.definition import Definition, built_in_types, family_of
from loopwright.declarative.code.modules import PACKAGE

T = TypeVar("T")
_Entries = dict[tuple[Any, str], Any]
"""By family and name. What is not a type has the family None."""

_RESERVED = ("input", "output", "state", "loop", "stop", "exit_loop")
_ADDED_TYPES = ("sample", "consensus", "vote", "wait")
"""Built in since users could first register types, so a user's own of such a name takes its place."""
_everywhere: _Entries = {}
_loading: ContextVar[_Entries] = ContextVar("loading")


def register(thing: T, /, name: str | None = None) -> T:
    """Let workflow files use `thing` by name. It works as a decorator.

    A class of agent, condition, accumulator, guard or toolset becomes a `type`. Anything else, such as a function, a
    tool or a model, can stand wherever `steps.py:name` can. What a workflow's own files register is that workflow's.
    """
    given: Any = thing
    family = family_of(given) if isinstance(given, type) and issubclass(given, Definition) else None
    name = name or (given.type if family else getattr(given, "__name__", None) or getattr(given, "name", None))
    if not isinstance(name, str) or not name.isidentifier():
        raise UsageError(f"{thing!r} needs a name of letters, digits and underscores: write register(it, 'name')")
    if name in (_own_types(family, name.startswith("adk_")) if family else _RESERVED) and name not in _ADDED_TYPES:
        raise UsageError(f"{name!r} is built in: register it under another name")
    caller = cast(FrameType, inspect.currentframe()).f_back
    is_local = caller is not None and str(caller.f_globals.get("__name__")).startswith(PACKAGE)
    entries = _loading.get(_everywhere) if is_local else _everywhere
    earlier = entries.get((family, name), thing)
    if _origin(earlier) != _origin(thing):
        raise UsageError(f"{name!r} is already registered, as {earlier!r}: choose another name")
    entries[family, name] = thing
    return thing


def _origin(thing: Any) -> Any:
    """What stays the same when a module or a notebook's cell runs again."""
    return (thing.__module__, thing.__qualname__) if hasattr(thing, "__qualname__") else type(thing).__qualname__


@contextlib.contextmanager
def own_registry() -> Iterator[None]:
    """Keep what a workflow's files register to one load."""
    token = _loading.set({})
    try:
        yield
    finally:
        _loading.reset(token)


def registered(family: type[Definition] | None = None) -> dict[str, Any]:
    """What users have registered in a family, or outside any."""
    return {name: thing for (kind, name), thing in (_everywhere | _loading.get({})).items() if kind is family}


def types_of(family: type[Definition], *, adk: bool = False) -> dict[str, type[Definition]]:
    """The classes in `family`, by their `type`. The `adk_*` agents are only imported, and listed, with `adk`."""
    users = registered(family)
    replaced = {name.lower() for name in users}.intersection(_ADDED_TYPES)
    return {name: member for name, member in _own_types(family, adk).items() if name not in replaced} | users


def _own_types(family: type[Definition], adk: bool) -> dict[str, type[Definition]]:
    if adk:
        importlib.import_module("loopwright.declarative.adk")
    return {name: member for name, member in built_in_types(family).items() if adk or not name.startswith("adk_")}
