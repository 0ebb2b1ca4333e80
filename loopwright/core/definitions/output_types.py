"""The `output_type` option: a Python type, or a JSON Schema made into one."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, PlainValidator, PydanticUserError, TypeAdapter, ValidationError, ValidationInfo

from loopwright.core.base.errors import hint
from loopwright.core.definitions.fields import resolved

_NAMED = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)}
_NAMED |= {f"list[{name}]": list[kind] for name, kind in _NAMED.items() if kind is not list}  # type: ignore[valid-type, misc]
_ONE = ("items", "additionalProperties", "contains", "not", "if", "then", "else", "propertyNames")
_LISTED = ("allOf", "anyOf", "oneOf", "prefixItems")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_NOTES = ("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "$comment")
_FOLLOWERS = ("then", "else", "minContains", "maxContains")
_DROPPED = ("$schema", "$id", "$defs", "definitions")
_UNSUPPORTED = ("$dynamicRef", "unevaluatedItems", "unevaluatedProperties")
_MOST_PARTS = 5000


@functools.lru_cache(maxsize=512)
def adapter_for(kind: Any) -> TypeAdapter[Any]:
    """The validator of a type."""
    return TypeAdapter(kind)


def validated(kind: Any, value: Any) -> Any:
    """What a person or another program sent, as a `kind` if there is one, or raise `ValueError`."""
    if kind is None:
        return value
    adapter = adapter_for(kind)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        refusal = error
    try:
        if isinstance(value, str):  # a command line or a form can give only text
            return adapter.validate_json(value)
    except ValidationError as error:
        refusal = refusal if error.errors()[0]["type"] == "json_invalid" else error
    raise ValueError(problems_in(refusal))


def problems_in(error: ValidationError) -> str:
    """A validation error in one line, for a person or a model to act on."""
    found = [(".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors()[:8]]
    return "; ".join(f"{place}: {problem}" if place else problem for place, problem in found)


def _checked(value: Any, info: ValidationInfo) -> Any:
    kind = resolved(value, info.context)
    if isinstance(kind, str) and kind in _NAMED:
        return _NAMED[kind]
    if isinstance(kind, dict) and kind:
        return type_from_schema(kind)
    try:
        if kind is None or (not isinstance(kind, str | dict | list) and adapter_for(kind).json_schema() is not None):
            return kind
    except (PydanticUserError, TypeError):
        pass
    raise ValueError(
        f"{value!r} is not a type that JSON can carry. Give a pydantic model, a dataclass, a JSON Schema or a type "
        f"such as list[str] (in a workflow file, steps.py:Name or one of {', '.join(_NAMED)})"
    )


def type_from_schema(schema: dict[str, Any]) -> Any:
    """A type whose values are the plain data that fit `schema`. A bad schema raises `ValueError`."""
    from jsonschema import Draft202012Validator as Validator
    from jsonschema import SchemaError

    keywords = {*Validator.VALIDATORS, *_NOTES, *_FOLLOWERS, *_DROPPED} - {*_UNSUPPORTED}
    whole = _inlined(schema, schema, keywords, (), itertools.count())
    try:
        Validator.check_schema(whole)
    except SchemaError as error:
        kinds = ("object", "array", "string", "integer", "number", "boolean", "null")
        advice = hint(str(error.instance), kinds) if list(error.path)[-1:] == ["type"] else ""
        where = ".".join(map(str, error.path))
        raise ValueError(f"this is not a valid JSON Schema at {where}: {error.message}.{advice}") from None
    validator = Validator(whole, format_checker=Validator.FORMAT_CHECKER)

    def checked(value: Any) -> Any:
        errors = itertools.islice(validator.iter_errors(value), 8)
        if problems := [f"{'.'.join(map(str, e.path))}{': ' * bool(e.path)}{e.message}" for e in errors]:
            raise ValueError("; ".join(problems))
        return value

    return Annotated[Any, AfterValidator(checked), _Described(whole)]


class _Described:
    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = schema

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, Any]:
        return copy.deepcopy(self.schema)


def _inlined(node: Any, root: Any, keywords: set[str], trail: tuple[str, ...], parts: Iterator[int]) -> Any:
    """`node` with its references put in place, so that nothing is ever fetched and the schema can nest in another."""
    if next(parts) > _MOST_PARTS:
        raise ValueError(f"this schema expands to more than the limit of {_MOST_PARTS:,} parts")
    if not isinstance(node, dict):
        return node
    whole: dict[str, Any] = {}
    for key, value in node.items():
        if key not in keywords and not str(key).startswith("x-"):
            advice = hint(str(key), keywords)
            advice = advice if "Did you" in advice else " An object's fields go under `properties`."
            raise ValueError(f"{key!r} is not a supported keyword of JSON Schema.{advice}")
        if key in _ONE:
            whole[key] = _inlined(value, root, keywords, trail, parts)
        elif key in _LISTED and isinstance(value, list):
            whole[key] = [_inlined(item, root, keywords, trail, parts) for item in value]
        elif key in _BY_NAME and isinstance(value, dict):
            whole[key] = {str(name): _inlined(item, root, keywords, trail, parts) for name, item in value.items()}
        elif key not in (*_DROPPED, "$ref"):
            whole[key] = value
    if "$ref" not in node:
        return whole
    reference = str(node["$ref"])
    if reference == "#" or reference in trail:
        raise ValueError("a schema cannot refer to itself: for a recursive type, name a pydantic model")
    target = root if reference.startswith("#/") else None
    for part in reference.split("/")[1:]:
        target = target.get(part) if isinstance(target, dict) else None
    if not isinstance(target, dict):
        raise ValueError(f"$ref {reference!r} names nothing in this schema. Write #/$defs/NAME")
    target = _inlined(target, root, keywords, (*trail, reference), parts)
    return target | whole if whole.keys() <= {*_NOTES} else {"allOf": [target, whole]}


OutputType = Annotated[Any, PlainValidator(_checked)]
