"""Which JSON Schemas the providers can enforce, and a form of a tool's schema that they all take."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from loopwright.models.wire import Json

_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_DEFINITIONS = ("$defs", "definitions")
_UNIONS = ("anyOf", "oneOf", "allOf")
_HOLD_SCHEMAS = {
    *(*_UNIONS, "not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains"),
    *("additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties"),
}
_HOLD_NAMED_SCHEMAS = {*_DEFINITIONS, "properties", "patternProperties", "dependentSchemas", "dependencies"}
_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$schema", "$id", *_DEFINITIONS}
_MOST_INLINED = 1000
"""Definitions that each use the next one twice would double the schema at every level."""


def portable_tool_schema(schema: Json) -> Json:
    """`schema` without the forms that some provider drops or rejects. It accepts every call that `schema` does.

    References are inlined, unless they recur, and arrays get `items`. A union at the root becomes one object, whose
    description spells out the alternatives. Only that accepts more than before, and the tool still checks each call.
    """
    inliner = _Inliner(schema)
    portable = inliner.rewrite({key: value for key, value in schema.items() if key not in _DEFINITIONS}, ("#",))
    if inliner.kept_reference:
        for key in schema.keys() & _DEFINITIONS:
            portable[key] = {
                name: inliner.rewrite(node, ("#", f"#/{key}/{name}")) for name, node in schema[key].items()
            }
    return {"type": "object", "properties": {}} | _without_root_union(portable)


def with_schema(instructions: str, schema: Json) -> str:
    """`instructions` that ask for JSON of `schema`, for a server that will not enforce it."""
    text = json.dumps(schema, ensure_ascii=False)
    if text in instructions:
        return instructions
    return f"{instructions}\n\nReply with JSON only, following this schema:\n{text}".lstrip()


def fits_strict_mode(schema: Json) -> bool:
    """Whether OpenAI's strict mode takes `schema` unchanged."""
    return schema.get("type") == "object" and all(map(_is_strict, _walk(schema)))


def can_be_closed(schema: Json) -> bool:
    """Whether `schema` keeps its meaning with unlisted keys forbidden, and is not recursive, as Anthropic requires."""
    return not any(map(_is_free_form, _walk(schema))) and not _recurs(schema, schema.get("$defs", {}), ())


def _walk(node: Any, *, definitions: bool = True) -> Iterator[Json]:
    if not isinstance(node, dict):
        yield {}  # `true` allows anything, as `{}` does.
        return
    yield node
    children = [*node.get("properties", {}).values(), *(node.get("$defs", {}).values() if definitions else ())]
    children += [child for key in ("anyOf", "oneOf", "allOf", "prefixItems") for child in node.get(key, ())]
    for child in (*children, *([node["items"]] if "items" in node else ())):
        yield from _walk(child, definitions=definitions)


def _is_strict(node: Json) -> bool:
    if "$ref" in node:
        return len(node) == 1
    if not node.keys() <= _STRICT_KEYWORDS or not node.keys() & {"type", "anyOf"}:
        return False
    if "object" in node.get("type", ()):
        all_required = set(node.get("required", ())) == set(node.get("properties", ()))
        return all_required and node.get("additionalProperties") is False
    return "items" in node or "array" not in node.get("type", ())


def _is_free_form(node: Json) -> bool:
    if "object" in node.get("type", ()):
        return node.get("additionalProperties", "properties" not in node) is not False or "patternProperties" in node
    return not node.keys() & {"type", "anyOf", "oneOf", "allOf", "$ref", "enum", "const"}


def _recurs(node: Json, definitions: Json, trail: tuple[str, ...]) -> bool:
    names = {child["$ref"].rpartition("/")[2] for child in _walk(node, definitions=False) if "$ref" in child}
    return any(
        name in trail or name not in definitions or _recurs(definitions[name], definitions, (*trail, name))
        for name in names
    )


class _Inliner:
    """Copies a schema, with each reference replaced by what it names."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._inlined = 0
        self.kept_reference = False

    def rewrite(self, node: Any, trail: tuple[str, ...]) -> Any:
        """A copy of `node`, which is inside the targets of the references in `trail`."""
        if isinstance(node, list):
            return [self.rewrite(item, trail) for item in node]
        if not isinstance(node, dict):
            return node
        copy = dict(node)
        for key, value in node.items():
            if key in _HOLD_SCHEMAS:
                copy[key] = self.rewrite(value, trail)
            elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                copy[key] = {name: self.rewrite(child, trail) for name, child in value.items()}
            elif key == "discriminator" and isinstance(value, dict):  # Its mapping is a hint made of references.
                copy[key] = {name: hint for name, hint in value.items() if name != "mapping"}
        if isinstance(reference := copy.get("$ref"), str):
            target = self._target(reference)
            if target is None or reference in trail or self._inlined >= _MOST_INLINED:
                self.kept_reference = True
                return copy
            self._inlined += 1
            del copy["$ref"]
            target = self.rewrite(target, (*trail, reference))
            if copy.keys() <= _ANNOTATIONS:
                return target | copy
            return copy | {"allOf": [target, *copy.get("allOf", ())]}
        return _with_items(copy)

    def _target(self, reference: str) -> Json | None:
        start, *steps = unquote(reference).split("/")
        node: Any = self._root if start == "#" else None
        for step in steps:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node if isinstance(node, dict) else None


def _with_items(node: Json) -> Json:
    if "items" in node or "unevaluatedItems" in node or "array" not in (node.get("type") or ()):
        return node
    # `items` governs what follows the prefix. Where nothing may, it can describe the prefix to a server that drops it.
    prefix = node.get("prefixItems", ())
    is_tuple = prefix and node.get("maxItems") == len(prefix)
    return node | {"items": _any_of(prefix) if is_tuple else {}}


def _without_root_union(schema: Json) -> Json:
    unions = {key: schema[key] for key in _UNIONS if key in schema}
    if not unions:
        return schema
    root = {key: value for key, value in schema.items() if key not in unions}
    properties, required = dict(root.get("properties", {})), list(root.get("required", ()))
    for key, members in unions.items():
        branches = [_without_root_union(member) if isinstance(member, dict) else {} for member in members]
        branches = [branch for branch in branches if "object" in branch.get("type", "object")]
        for group in [[branch] for branch in branches] if key == "allOf" else [branches]:
            for name in dict.fromkeys(name for branch in group for name in branch.get("properties", ())):
                properties.setdefault(name, _property_of_any(group, name))
            needs = [branch.get("required", ()) for branch in group]
            required += [name for need in needs[:1] for name in need if all(name in other for other in needs)]
    rule = f"The arguments must also fit this schema: {json.dumps(unions, ensure_ascii=False)}"
    description = f"{root.get('description', '')}\n{rule}".strip()
    return root | {"description": description, "properties": properties, "required": list(dict.fromkeys(required))}


def _property_of_any(branches: list[Json], name: str) -> Any:
    """What any of `branches` allows under `name`. One that does not list it, and is not closed, allows anything."""
    options = [branch["properties"][name] for branch in branches if name in branch.get("properties", ())]
    is_free = any(
        name not in branch.get("properties", ())
        and (branch.get("additionalProperties") is not False or "patternProperties" in branch)
        for branch in branches
    )
    return _any_of([*options, {}] if is_free else options)


def _any_of(options: list[Any]) -> Any:
    distinct = list({json.dumps(option): option for option in options}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
