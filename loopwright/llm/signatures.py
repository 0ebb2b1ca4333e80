"""A function's parameters, as a schema that a model can fill in."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import typing
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from loopwright.core.context import Context
from loopwright.core.output_types import problems_in
from loopwright.core.values import ATOMS


class _Untitled(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # a title only repeats the name, and costs tokens on every turn


class Form:
    """Named, typed values that a model supplies. `fields` maps each name to its type and its default, or `...`."""

    def __init__(self, fields: dict[str, tuple[Any, Any]], *, open_ended: bool = False) -> None:
        # Aliases let a parameter have any name, including those that pydantic keeps for itself.
        self._names = {f"p{index}": name for index, name in enumerate(fields)}
        aliased: Any = {
            key: (Annotated[fields[name][0], Field(alias=name)], fields[name][1]) for key, name in self._names.items()
        }
        config = ConfigDict(extra="allow" if open_ended else "forbid")
        self._model = create_model("Arguments", __config__=config, **aliased)
        self.schema: dict[str, Any] = self._model.model_json_schema(schema_generator=_Untitled)
        del self.schema["title"]
        self._kept = {name for name, (_, default) in fields.items() if _is_shown(default)}

    def read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The values, converted and with their defaults, or raise `ValueError` saying what is wrong."""
        try:
            values = self._model.model_validate(arguments)
        except ValidationError as error:
            raise ValueError(problems_in(error)) from None
        except Exception as error:  # from a user's validator, which pydantic lets through
            raise ValueError(f"{type(error).__name__}: {error}") from error
        named = {
            name: getattr(values, key) for key, name in self._names.items() if name in arguments or name in self._kept
        }
        if name := next((name for name in arguments if _holds_nan(named.get(name))), None):
            raise ValueError(f"{name}: NaN is not a number")
        return named | (values.model_extra or {})


def _holds_nan(value: Any) -> bool:
    """The text "NaN" converts to a float, which would slip past any comparison in an approval predicate."""
    if type(value) in ATOMS:
        return isinstance(value, float) and math.isnan(value)
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list | tuple | set | frozenset) and any(map(_holds_nan, value))


def _is_shown(default: Any) -> bool:
    """Whether a default is put among the arguments. Any other, such as a sentinel, is left for Python to supply."""
    return type(default) in ATOMS or isinstance(default, FieldInfo | list | dict | tuple)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that a caller may fill, with their type hints resolved."""
    target = function.func if isinstance(function, functools.partial) else function
    bound = function.keywords if isinstance(function, functools.partial) else {}
    try:
        hints = typing.get_type_hints(
            target if inspect.isroutine(target) else type(target).__call__, include_extras=True
        )
    except NameError as error:
        raise ValueError(f"a type hint cannot be resolved ({error}): define or import it at module level") from None
    return [
        parameter.replace(annotation=hints.get(parameter.name, Any))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is not parameter.VAR_POSITIONAL and parameter.name not in bound
    ]


def is_context(parameter: inspect.Parameter) -> bool:
    """Whether a parameter is for `ctx`."""
    return parameter.name == "ctx" or parameter.annotation is Context


class Signature:
    """How to describe a function to a model, and how to call it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        from docstring_parser import parse

        self._function = function
        parameters = parameters_of(function)
        documented = parse(inspect.getdoc(function.func if isinstance(function, functools.partial) else function) or "")
        self.description = (documented.description or "").strip()
        notes = {note.arg_name: note.description for note in documented.params}
        self._context = next((p.name for p in parameters if is_context(p)), None)
        self._positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
        fields = {
            p.name: (
                Annotated[p.annotation, Field(description=notes[p.name])] if notes.get(p.name) else p.annotation,
                ... if p.default is p.empty else p.default,
            )
            for p in parameters
            if p.name != self._context and p.kind is not p.VAR_KEYWORD
        }
        try:
            self.form = Form(fields, open_ended=any(p.kind is p.VAR_KEYWORD for p in parameters))
        except PydanticUserError as error:
            reason = str(error).partition(". ")[0].partition("\n")[0]
            raise ValueError(
                f"a model can pass only what JSON can carry; take the rest from ctx.deps ({reason})"
            ) from None

    def call(self, arguments: dict[str, Any], ctx: Context) -> Any:
        named = dict(arguments) if self._context is None else {**arguments, self._context: ctx}
        return self._function(*[named.pop(p.name, p.default) for p in self._positional], **named)
