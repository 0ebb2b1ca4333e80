"""A function's parameters, as a schema that a model can fill in."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import json
import math
import re
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from loopwright.core.api.context import Context
from loopwright.core.api.context_parameter import hint_namespace, is_context
from loopwright.core.definitions.output_types import problems_in
from loopwright.core.values.copying import ATOMS
from loopwright.llm.docstrings import docstring_of, move_notes

_SURPLUS = ("extra_forbidden", "unexpected_keyword_argument")


class _Untitled(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # a title only repeats the name, and costs tokens on every turn


class Form:
    """Named, typed values that a model supplies. `fields` maps each name to its type and its default, or `...`."""

    def __init__(self, fields: dict[str, tuple[Any, Any]], *, open_ended: bool = False) -> None:
        # Aliases let a parameter have any name, including those that pydantic keeps for itself.
        self._names = {f"argument {index}": name for index, name in enumerate(fields)}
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
            values = self._validate(arguments)
        except ValidationError as error:
            raise ValueError(problems_in(error)) from None
        except Exception as error:  # from a user's validator, which pydantic lets through
            raise ValueError(f"{type(error).__name__}: {error}") from error
        given = values.model_fields_set
        named = {name: getattr(values, key) for key, name in self._names.items() if key in given or name in self._kept}
        if name := next((name for key, name in self._names.items() if key in given and _holds_nan(named[name])), None):
            raise ValueError(f"{name}: NaN is not a number")
        return named | (values.model_extra or {})

    def _validate(self, arguments: dict[str, Any]) -> Any:
        """The values are Python's if a check or a person edited them, and a strict type takes JSON only as JSON."""
        try:
            return self._model.model_validate(arguments, by_name=True)
        except ValidationError as error:
            try:
                data = json.loads(json.dumps(arguments, ensure_ascii=False).encode())
            except (TypeError, ValueError):
                raise error from None
            for problem in error.errors():
                if problem["type"] in _SURPLUS and problem["loc"][1:] and problem["loc"][-1] in self._derived:
                    _remove(data, problem["loc"])
        return self._model.model_validate_json(
            json.dumps(data), strict=False if self._fits(data) else None, by_name=True
        )

    def _fits(self, data: Any) -> bool:
        """Whether the schema allows `data`. Strict types do not allow all that it does, such as 1.0 for an integer."""
        from jsonschema import Draft202012Validator

        try:
            return bool(Draft202012Validator(self.schema).is_valid(data))
        except re.error:  # pydantic's patterns are not Python's
            return False

    @functools.cached_property
    def _derived(self) -> set[str]:
        return set(_derived_fields(self._model.__pydantic_core_schema__))


def _derived_fields(schema: Any) -> Iterator[str]:
    """The fields that a value works out for itself. A result shows them, so a model may well pass them back."""
    if isinstance(schema, dict):
        if schema.get("type") == "computed-field":
            yield schema["property_name"]
        elif schema.get("type") == "dataclass" and "cls" in schema:
            yield from (field.name for field in dataclasses.fields(schema["cls"]) if not field.init)
        schema = list(schema.values())
    for part in schema if isinstance(schema, list | tuple) else ():
        yield from _derived_fields(part)


def _remove(data: Any, place: tuple[int | str, ...]) -> None:
    for step in place[:-1]:
        with contextlib.suppress(LookupError, TypeError):  # a step may name a member of a union
            data = data[step]
    if isinstance(data, dict):
        data.pop(place[-1], None)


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


@dataclasses.dataclass(frozen=True)
class _Unresolved:
    """A hint that names what is not there at run time. It matters only if it is needed for a schema."""

    reason: str


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that a caller may fill, with their type hints resolved where they can be."""
    bound = function.keywords if isinstance(function, functools.partial) else {}
    return [
        parameter.replace(annotation=_resolve(parameter, function))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is not parameter.VAR_POSITIONAL and parameter.name not in bound
    ]


def _resolve(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    if (hint := parameter.annotation) is inspect.Parameter.empty:
        return Any
    try:
        holder = types.SimpleNamespace(__annotations__={"hint": hint})
        return typing.get_type_hints(holder, hint_namespace(function), {}, include_extras=True)["hint"]
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        return Context if is_context(parameter, function) else _Unresolved(str(error))


def hint_of(parameter: inspect.Parameter) -> Any:
    """The type of one of `parameters_of`, or raise `ValueError`."""
    if isinstance(hint := parameter.annotation, _Unresolved):
        raise ValueError(f"a type hint cannot be resolved ({hint.reason}): define or import it at module level")
    return hint


class Signature:
    """How to describe a function to a model, and how to call it. `context` names the parameter that takes `ctx`."""

    def __init__(self, function: Callable[..., Any], context: str | None = None) -> None:
        self._function = function
        parameters = parameters_of(function)
        self._context = context or next((p.name for p in parameters if is_context(p)), None)
        self._positional = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
        fields = {
            p.name: (hint_of(p), ... if p.default is p.empty else p.default)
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
        self.description = move_notes(docstring_of(function), self.form.schema["properties"])

    def call(self, arguments: dict[str, Any], ctx: Context) -> Any:
        named = dict(arguments) if self._context is None else {**arguments, self._context: ctx}
        return self._function(*[named.pop(p.name, p.default) for p in self._positional], **named)
