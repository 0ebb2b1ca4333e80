"""Options and methods that released definitions have gained. A subclass's own member of such a name stays its own.

List a new one in `core/base/added_fields.py`, and read it only with `added_option` or `added_method`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, get_args

from loopwright.core.base.added_fields import ADDED_METHODS, fields_added_to


def make_room_for_own_members(cls: type) -> None:
    """Keep pydantic from taking a method for the default of a field of its name. It must run before pydantic does."""
    if cls.__module__.startswith("loopwright."):
        for name in ADDED_METHODS.keys() & vars(cls):
            setattr(cls, name, _InstanceMethod(vars(cls)[name]))
        return
    for owner in cls.__mro__:
        for name in fields_added_to(owner):
            if hasattr(cls, name) and _declarer(cls, name) is owner:
                cls.__annotations__ = inspect.get_annotations(cls) | {name: ClassVar[Any]}


def added_option(definition: Any, name: str) -> Any:
    """The option's value, or its default if the definition's class has its own member of that name."""
    is_option, default = _option(definition.__class__, name)
    return getattr(definition, name) if is_option else default


def is_added_option(definition: Any, name: str) -> bool:
    """Whether the definition's member of that name is our option."""
    return _option(definition.__class__, name)[0]


@functools.lru_cache(1024)
def _option(kind: Any, name: str) -> tuple[bool, Any]:
    owner = next(base for base in kind.__mro__ if name in fields_added_to(base))
    ours, theirs = owner.model_fields[name].annotation, getattr(kind.model_fields.get(name), "annotation", Any)
    # Declaring it again with its own type gives it another default. A type as common as `bool` shows no such intent.
    is_redeclared = theirs in (ours, *get_args(ours)) and theirs not in (Any, bool, int, float, str)
    return is_redeclared or _declarer(kind, name) is owner, fields_added_to(owner)[name]


def _declarer(kind: type, name: str) -> type:
    return next(base for base in kind.__mro__ if name in inspect.get_annotations(base))


@functools.lru_cache(256)
def added_method(kind: type, name: str) -> Callable[..., Any]:
    """The nearest plain method of that name that has our parameters, unbound."""
    for own in (vars(base).get(name) for base in kind.__mro__):
        if isinstance(own, _InstanceMethod):
            return own.function
        is_plain = inspect.isfunction(own) and not inspect.iscoroutinefunction(own)
        if is_plain and own is not None and list(inspect.signature(own).parameters)[1:] == ADDED_METHODS[name]:
            return own  # type: ignore[no-any-return]
    raise TypeError(f"{kind.__name__} has no method {name!r}")


class _InstanceMethod:
    """A method that its class does not show."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            raise AttributeError(self.function.__name__)
        return self.function.__get__(instance)
