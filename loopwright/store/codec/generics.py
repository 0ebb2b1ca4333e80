"""Naming a generic pydantic model, such as `Page[Item]`, which a new process may not have built yet."""

from __future__ import annotations

from types import GenericAlias, NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from loopwright.core.base.errors import StoreError
from loopwright.store.codec.classes import Classes, name_of

_CONSTANTS = {"None": NoneType, "...": ..., "Any": Any}


def describe(hint: Any) -> Any:
    """A type as JSON data: a class's name, or a list of a form and its arguments."""
    for name, constant in _CONSTANTS.items():
        if hint is constant or (hint is None and constant is NoneType):
            return name
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is None and isinstance(hint, type):
        generic = getattr(hint, "__pydantic_generic_metadata__", None)
        if not generic or not generic["origin"]:
            return name_of(hint)
        return ["model", hint.__name__, name_of(generic["origin"]), *map(describe, generic["args"])]
    if origin in (Union, UnionType):
        return ["union", *map(describe, arguments)]
    if origin is Literal and all(type(argument) in (str, int, bool, NoneType) for argument in arguments):
        return ["literal", *arguments]
    if type(hint) is GenericAlias:
        return ["alias", describe(origin), *map(describe, arguments)]
    return ["other"]


def resolve(classes: Classes, description: Any) -> Any:
    """The type that `describe` described. No text reaches `typing`, which would evaluate it."""
    if isinstance(description, str):
        return _CONSTANTS.get(description) or classes.find(description)
    form, *parts = description
    if form == "model":
        return _parametrized(classes, *parts)
    if form == "literal":
        return Literal[tuple(parts)]
    hints = tuple(resolve(classes, part) for part in parts)
    if form == "union":
        return Union[hints]  # noqa: UP007
    if form == "alias":
        return GenericAlias(hints[0], hints[1:])
    raise LookupError(form)


def _parametrized(classes: Classes, name: str, origin_name: str, *arguments: Any) -> Any:
    origin = classes.find(origin_name, lambda cls: None if issubclass(cls, BaseModel) else "it is not a pydantic model")
    built = [cls for cls in origin.__subclasses__() if cls.__name__ == name and describe(cls)[3:] == list(arguments)]
    if len(built) == 1:
        return built[0]
    try:
        return origin[tuple(resolve(classes, argument) for argument in arguments)]
    except LookupError:
        raise StoreError(
            f"The stored class {name} is not loaded, and its type arguments cannot be rebuilt. "
            "Give it a name at the top of a module that is imported first."
        ) from None
