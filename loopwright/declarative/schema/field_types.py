"""What each key of a definition takes, read from its annotation. The loader and the JSON Schema both go by this."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import AliasChoices, SecretStr

from loopwright.core.api.agent import Approval
from loopwright.core.definitions.definition import Definition, family_of
from loopwright.core.definitions.fields import Code, parse_seconds
from loopwright.core.definitions.output_types import OutputType
from loopwright.core.definitions.over import Over
from loopwright.core.expressions.templates import Template
from loopwright.llm.conversation import History
from loopwright.llm.toolbox import ToolLike
from loopwright.models.resolve import ModelChoice

Kind = Literal[
    "definition", "tool", "model", "output_type", "code", "template", "list", "mapping",
    "text", "path", "integer", "number", "seconds", "boolean", "choice", "data",
]  # fmt: skip


class Shape(NamedTuple):
    """`of` is a definition's family, a choice's values, or the shape of the items inside."""

    kind: Kind
    of: Any = None


class Key(NamedTuple):
    """One key of a definition."""

    field: str
    shape: Shape
    required: bool


DATA, CODE = Shape("data"), Shape("code")
APPROVAL = Shape("definition", Approval)
"""The long form of `needs_approval`, whose key has the shape of its short forms."""
_PLAIN: dict[Any, Kind] = {str: "text", SecretStr: "text", Path: "path", int: "integer", float: "number"}
_PLAIN[bool] = "boolean"


def _validator_of(alias: Any) -> Any:
    return get_args(alias)[-1].func


_BY_VALIDATOR: list[tuple[Any, Kind]] = [
    (_validator_of(ToolLike), "tool"),
    (_validator_of(ModelChoice), "model"),
    (_validator_of(OutputType), "output_type"),
    (_validator_of(Template), "template"),
    (_validator_of(Code), "code"),
    (_validator_of(Over), "code"),
    (_validator_of(History), "code"),
    (parse_seconds, "seconds"),
]


@functools.lru_cache(maxsize=512)
def keys_of(definition: type[Definition]) -> dict[str, Key]:
    """A definition's keys, as a file spells them."""
    definition.model_rebuild()
    keys = {}
    for name, field in definition.model_fields.items():
        alias = field.validation_alias
        spelling = str(alias.choices[0]) if isinstance(alias, AliasChoices) else field.alias or name
        keys[spelling] = Key(name, _shape(field.annotation, field.metadata), field.is_required())
    return keys


def _shape(annotation: Any, metadata: Sequence[Any] = ()) -> Shape:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    for validator, kind in _BY_VALIDATOR:
        if any(getattr(note, "func", None) is validator for note in metadata):
            return Shape(kind, str if annotation is str else None)
    if origin is Annotated:
        return _shape(arguments[0], arguments[1:])
    if origin in (Union, types.UnionType):
        shapes = [_shape(option) for option in arguments if option not in (type(None), Approval)]
        if len(shapes) == 1:
            return shapes[0]
        return Shape("code", CODE if Shape("list", CODE) in shapes else None) if CODE in shapes else DATA
    if origin is Literal:
        return Shape("choice", arguments)
    if origin is Callable:
        return CODE
    if origin in (list, Sequence) or (origin is tuple and arguments[1:] == (...,)):
        return Shape("list", _shape(arguments[0]) if arguments else DATA)
    if origin in (dict, Mapping):
        return Shape("mapping", _shape(arguments[1]) if arguments else DATA)
    if isinstance(origin, type) and issubclass(origin, Definition):
        return Shape("definition", family_of(origin))
    return Shape(_PLAIN.get(origin, "data"))
