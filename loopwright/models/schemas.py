"""Which JSON Schemas the providers can enforce."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from loopwright.models.wire import Json

_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}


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
