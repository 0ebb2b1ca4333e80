"""The tags for users' classes. Objects are rebuilt from their state, so no constructor or validator runs twice."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import Enum, Flag
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any, TypeVar

import pydantic
from pydantic import BaseModel

from loopwright.core.base.added_fields import unused_fields
from loopwright.store.codec import generics
from loopwright.store.codec.classes import Classes, is_own, name_of
from loopwright.store.codec.packer import Packer, Refusal, Split, attribute

T = TypeVar("T")


def _once_per_class(inspect: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(1024)(inspect)


def splitter(kind: type) -> Split | None:
    """How to split an instance of `kind`, if its class is of a sort that can be stored."""
    if issubclass(kind, Enum):
        return _split_flag if issubclass(kind, Flag) else _split_enum
    if issubclass(kind, BaseModel):
        return _split_model
    if _dataclass_fields(kind) is not None:
        return _split_dataclass
    if _tuple_fields(kind) is not None:
        return _split_named_tuple
    return _split_url if _is_url(kind) else None


@_once_per_class
def _dataclass_fields(cls: type) -> Collection[str] | None:
    if not dataclasses.is_dataclass(cls):
        return None
    # A base written in C, such as dict or Exception, has state that attributes do not show.
    if any(isinstance(vars(base).get("__new__"), BuiltinFunctionType) for base in cls.__mro__[:-1]):
        return None
    return [field.name for field in dataclasses.fields(cls)]


def _model_fields(cls: type) -> Collection[str] | None:
    return cls.__pydantic_fields__ if issubclass(cls, BaseModel) else None


def _tuple_fields(cls: type) -> Collection[str] | None:
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) and hasattr(cls, "_make") else None


def _is_url(cls: type) -> bool:
    return cls.__module__ == "pydantic.networks" and issubclass(cls, pydantic.AnyUrl)


@_once_per_class
def _slots(cls: type) -> dict[str, MemberDescriptorType]:
    return {
        name: slot
        for base in reversed(cls.__mro__)
        if vars(base).get("__slots__")
        for name, slot in vars(base).items()
        if type(slot) is MemberDescriptorType
    }


def _state(value: Any) -> dict[str, Any]:
    state = dict(vars(value)) if type(value).__dictoffset__ else {}
    state.pop("__orig_class__", None)  # Left by calling `Box[int](...)`.
    for name, slot in _slots(type(value)).items():
        try:
            state[name] = slot.__get__(value)
        except AttributeError:
            continue
    return state


def _restore(value: Any, state: dict[str, Any]) -> Any:
    slots = _slots(type(value))
    for name, item in state.items():
        if name in slots:
            slots[name].__set__(value, item)
        else:
            vars(value)[name] = item
    return value


def _parts(names: Collection[str] | None, state: dict[str, Any], packer: Packer) -> list[Any]:
    """The fields that have a value, the object's other state, and the names of the fields that have none."""
    fields = {name: state.pop(name) for name in names or () if name in state}
    absent = [name for name in names or () if name not in fields]
    parts = [packer.mapping(fields, attribute), packer.mapping(state, attribute), absent]
    return parts if absent else parts[: 2 if state else 1]


def _fault(
    fields_of: Callable[[type], Collection[str] | None], sort: str, stored: list[str]
) -> Callable[[type], str | None]:
    def fault(cls: type) -> str | None:
        if (fields := fields_of(cls)) is None:
            return f"it is not a {sort}"
        same = list(fields) == stored if issubclass(cls, tuple) else set(fields) == {*stored, *_defaults(cls, stored)}
        return None if same else f"its fields were ({', '.join(stored)}) and are now ({', '.join(fields)})"

    return fault


def _defaults(cls: type, stored: Collection[str]) -> dict[str, Any]:
    """Values for the fields that one of Loopwright's own dataclasses has gained since it was stored."""
    return {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in (dataclasses.fields(cls) if is_own(cls) and dataclasses.is_dataclass(cls) else ())
        if field.name not in stored and field.default is not field.default_factory  # else both are missing
    }


def _split_dataclass(value: Any, packer: Packer) -> list[Any]:
    names, state = _dataclass_fields(type(value)), _state(value)
    for unused in unused_fields(value):
        names = [name for name in names or () if name != unused]
        del state[unused]
    return ["dataclass", name_of(type(value)), *_parts(names, state, packer)]


def _join_dataclass(classes: Classes, name: str, fields: dict[str, Any], rest: Any = (), absent: Any = ()) -> Any:
    cls = classes.find(name, _fault(_dataclass_fields, "dataclass", [*fields, *absent]))
    return _restore(object.__new__(cls), fields | _defaults(cls, [*fields, *absent]) | dict(rest))


def _split_named_tuple(value: Any, packer: Packer) -> list[Any]:
    state = _state(value) | dict(zip(value._fields, value, strict=True))
    return ["namedtuple", name_of(type(value)), *_parts(value._fields, state, packer)]


def _join_named_tuple(classes: Classes, name: str, fields: dict[str, Any], rest: Any = ()) -> Any:
    cls = classes.find(name, _fault(_tuple_fields, "named tuple", list(fields)))
    return _restore(tuple.__new__(cls, fields.values()), dict(rest))


def _split_model(value: BaseModel, packer: Packer) -> list[Any]:
    cls, state = type(value), _state(value)
    given = state.pop("__pydantic_fields_set__")
    extra, private = state.pop("__pydantic_extra__", None), state.pop("__pydantic_private__", None)
    return [
        "model",
        generics.describe(cls),
        None if given == cls.__pydantic_fields__.keys() else packer.items(sorted(given)),
        None if extra is None else packer.mapping(extra, attribute),
        None if private is None else packer.mapping(private, attribute),
        *_parts(cls.__pydantic_fields__, state, packer),
    ]


def _join_model(
    classes: Classes,
    description: Any,
    given: list[str] | None,
    extra: dict[str, Any] | None,
    private: dict[str, Any] | None,
    fields: dict[str, Any],
    rest: Any = (),
    absent: Any = (),
) -> Any:
    fault = _fault(_model_fields, "pydantic model", [*fields, *absent])
    if isinstance(description, str):
        cls = classes.find(description, fault)
    else:
        classes.find(description[2], fault)
        cls = generics.resolve(classes, description)
    value = _restore(object.__new__(cls), fields | dict(rest))
    object.__setattr__(value, "__pydantic_fields_set__", {*fields, *absent} if given is None else set(given))
    for name, state in (("__pydantic_extra__", extra), ("__pydantic_private__", private)):
        if state is not None or not cls.__pydantic_root_model__:  # A root model inherits None from its class.
            object.__setattr__(value, name, state)
    return value


def _split_enum(value: Enum, packer: Packer) -> list[Any]:
    if type(value).__members__.get(value._name_) is not value:
        raise Refusal(f"a {type(value).__qualname__} that is not one of its enum's members", "Store its value.")
    return ["enum", name_of(type(value)), value._name_]


def _join_enum(classes: Classes, name: str, member: str) -> Any:
    def fault(cls: type) -> str | None:
        if not issubclass(cls, Enum):
            return "it is not an enum"
        return None if member in cls.__members__ else f"it has no member {member}"

    return classes.find(name, fault)[member]


def _flag_names(cls: type[Flag], bits: int) -> list[str]:
    return sorted(name for name, member in cls.__members__.items() if member._value_ & bits == member._value_ != 0)


def _split_flag(value: Flag, packer: Packer) -> list[Any]:
    return ["flag", name_of(type(value)), packer.pack(value._value_), _flag_names(type(value), value._value_)]


def _join_flag(classes: Classes, name: str, bits: int, members: list[str]) -> Any:
    def fault(cls: type) -> str | None:
        if not issubclass(cls, Flag):
            return "it is not a flag"
        return None if _flag_names(cls, bits) == members else f"{bits} no longer means {'|'.join(members)}"

    return classes.find(name, fault)(bits)


def _split_url(value: Any, packer: Packer) -> list[Any]:
    with suppress(ValueError):
        if type(value)(str(value)) == value:
            return ["url", name_of(type(value)), str(value)]
    raise Refusal("a URL that would change when parsed again", "Convert it with str().")


def _join_url(classes: Classes, name: str, text: str) -> Any:
    return classes.find(name, lambda cls: None if _is_url(cls) else "it is not one of pydantic's URL types")(text)


JOINS: dict[str, Callable[..., Any]] = {
    "dataclass": _join_dataclass,
    "namedtuple": _join_named_tuple,
    "model": _join_model,
    "enum": _join_enum,
    "flag": _join_flag,
    "url": _join_url,
}
