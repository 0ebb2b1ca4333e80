"""The JSON Schema of a workflow file, for editors."""

from __future__ import annotations

import inspect
from typing import Any, get_args

from loopwright.accumulators import Accumulator
from loopwright.conditions import Condition
from loopwright.core.api.agent import BaseAgent
from loopwright.core.definitions.definition import Definition
from loopwright.declarative.registry import types_of
from loopwright.declarative.schema.field_types import APPROVAL, Shape, keys_of
from loopwright.declarative.settings import ModelSettings
from loopwright.llm.toolset import Toolset

Json = dict[str, Any]

_TEXT: Json = {"type": "string"}
_LINK: Json = {"type": "object", "anyOf": [{"required": [w], "properties": {w: _TEXT}} for w in ("use", "include")]}
_VARIABLE: Json = {"type": "string", "pattern": r"\$\{\s*env\."}
_NUMERAL = r"^\s*[-+]?[0-9_.]+([eE][-+]?[0-9]+)?\s*"
_SCALARS: dict[str, list[Json]] = {
    "integer": [{"type": "integer"}, {"type": "string", "pattern": f"{_NUMERAL}$"}],
    "number": [{"type": "number"}, {"type": "string", "pattern": f"{_NUMERAL}$"}],
    "seconds": [{"type": "number"}, {"type": "string", "pattern": f"{_NUMERAL}[a-z]*\\s*$"}],
    "boolean": [{"type": "boolean"}, {"enum": ["true", "false", "yes", "no", "on", "off"]}],
}


def workflow_schema() -> Json:
    """The schema, with the types that are registered at this moment."""
    writer = _Writer()
    extras = {
        "$schema": _TEXT,
        "imports": {"description": "Python files that register types and names.", "items": _TEXT},
        "definitions": {"description": "Parts to put in place with {use: NAME}.", "type": "object"},
        "input": {"description": "The run's default input."},
        "state": {"description": "The run's initial state.", "type": ["object", "null"]},
        "capture_content": {"description": "Whether a stored run keeps its prompts and inputs.", "type": "boolean"},
        "model": writer.shape(Shape("model")),
    }
    top = writer.one_of(types_of(BaseAgent, adk=True), extras)
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Loopwright workflow", "type": "object"}
    return {**header, "if": _LINK, "else": top, "definitions": writer.definitions}


class _Writer:
    def __init__(self) -> None:
        self.definitions: Json = {}

    def shape(self, shape: Shape) -> Json:
        kind = shape.kind
        if kind in _SCALARS or kind == "choice":
            return {"anyOf": [*_SCALARS.get(kind, [{"enum": list(shape.of or ())}]), _VARIABLE, _LINK]}
        if kind == "list":
            return {"anyOf": [{"type": "array", "items": self.shape(shape.of)}, _LINK]}
        if kind == "mapping":
            return {"type": "object", "additionalProperties": self.shape(shape.of)}
        if kind in ("text", "path") or shape.of is str:
            return {"anyOf": [{"type": ["string", "number"]}, _LINK]}
        if kind == "output_type":
            return {"type": ["string", "object"]}
        if kind not in ("definition", "tool", "model"):
            return {}
        name = shape.of.__name__ if shape.of else kind
        if name not in self.definitions:
            self.definitions[name] = {}  # a family holds itself
            self.definitions[name] = self._part(shape)
        return {"$ref": f"#/definitions/{name}"}

    def one_of(self, types: dict[str, type[Definition]], extras: Json) -> Json:
        cases = [
            {"if": {"required": ["type"], "properties": {"type": {"const": name}}}, "then": self._keys(member, extras)}
            for name, member in types.items()
        ]
        return {"required": ["type"], "properties": {"type": {"enum": sorted(types)}}, "allOf": cases}

    def _part(self, shape: Shape) -> Json:
        """A mapping of keys, or one of the short forms."""
        others: list[Json] = [_TEXT, _LINK]
        if shape.kind == "tool":
            types = types_of(Toolset) | types_of(BaseAgent, adk=True)
            untyped: Json = {"anyOf": [self._keys(types[name], {}) for name in ("tool", "agent_tool")]}
            mapping = {"if": {"required": ["type"]}, "then": self.one_of(types, {}), "else": untyped}
        elif shape.kind == "model" or not types_of(shape.of):
            mapping = self._keys(shape.of or ModelSettings, {})
            others += [{"type": "integer"}] if shape.of else []
        else:
            mapping = self.one_of(types_of(shape.of, adk=True), {})
        if shape.of is Condition or shape.kind == "model":
            others.append({"type": "array", "items": self.shape(shape)})
        if shape.of is Accumulator:
            untyped = {"not": {"required": ["type"], "properties": {"type": _TEXT}}}
            others.append({"type": "object", **untyped, "additionalProperties": self.shape(shape)})
        return {"anyOf": [{"type": "object", **mapping}, *others]}

    def _keys(self, member: type[Definition], extras: Json) -> Json:
        keys, properties = keys_of(member), {}
        for name, key in keys.items():
            schema = self.shape(key.shape)
            if name == "needs_approval":
                schema = {"anyOf": [{"type": ["boolean", "string", "null"]}, self.shape(APPROVAL)]}
            field = member.model_fields[key.field]
            takes_null = schema and (field.default is None or type(None) in get_args(field.annotation))
            properties[name] = {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]} if takes_null else schema
        return {
            "description": inspect.cleandoc(member.__doc__ or "").partition("\n\n")[0],
            "properties": {"type": _TEXT, **properties, **extras},
            "required": [name for name, key in keys.items() if key.required],
            "additionalProperties": False,
        }
