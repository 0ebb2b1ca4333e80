"""From pydantic's errors to mistakes at their places in the file."""

from __future__ import annotations

import difflib
from typing import Any, NamedTuple, get_args

import yaml
from pydantic import AliasChoices, ValidationError
from pydantic_core import ErrorDetails

from loopwright.core.agent import BaseAgent
from loopwright.core.definition import Definition
from loopwright.core.errors import hint
from loopwright.declarative.document import Document
from loopwright.llm.tools import Toolset

DEFAULTS = ("input", "state", "model")
"""The keys at the top of a file that belong to the run, not to the agent."""


class _Place(NamedTuple):
    """A value in the file. `family` is the kind of definition that belongs there, and `name` the key above it."""

    key: yaml.Node
    node: yaml.Node
    value: Any
    family: type[Definition] | None
    name: str = ""

    @property
    def definition(self) -> type[Definition] | None:
        """The class that the value declares."""
        if not isinstance(self.value, dict):
            return None
        if self.name == "tools":  # the one field that takes several families
            kind = str(self.value.get("type", "agent_tool" if "agent" in self.value else "tool"))
            return BaseAgent._members.get(kind) or Toolset._members.get(kind)
        if self.family is None:
            return None
        return self.family._members.get(str(self.value.get("type"))) if self.family._members else self.family


def report_errors(document: Document, failure: ValidationError) -> None:
    """Note each error in the document."""
    for error in failure.errors():
        trail = _trail(document, error["loc"])
        if mistake := _explain(document, trail, error):
            document.report(*mistake)


def _trail(document: Document, location: tuple[int | str, ...]) -> list[_Place]:
    """The places from the top down to `location`. A shorthand adds parts to it that the file does not have."""
    assert document.root is not None
    trail = [_Place(document.root, document.root, document.data, BaseAgent)]
    for part in location:
        place = trail[-1]
        entries = document.entries(place.node)
        for key in entries:
            if part in (key, str(key)):  # a location holds only text and whole numbers
                definition = place.definition
                family = _family_in(_keys_of(definition).get(key)) if definition else place.family
                trail.append(_Place(*entries[key], place.value[key], family, str(key) if definition else place.name))
                break
    return trail


def _keys_of(definition: type[Definition]) -> dict[str, Any]:
    """A definition's keys in YAML, each with its field's annotation."""
    keys = {}
    for name, field in definition.model_fields.items():
        alias = field.validation_alias
        keys[str(alias.choices[0]) if isinstance(alias, AliasChoices) else name] = field.annotation
    return keys


def _family_in(annotation: Any) -> type[Definition] | None:
    if arguments := get_args(annotation):
        return next(filter(None, map(_family_in, arguments)), None)
    return annotation._family if isinstance(annotation, type) and issubclass(annotation, Definition) else None


def _explain(document: Document, trail: list[_Place], error: ErrorDetails) -> tuple[yaml.Node, str] | None:
    place, kind = trail[-1], error["type"]
    message = error["msg"].removeprefix("Value error, ")
    if kind in ("extra_forbidden", "invalid_key") and len(trail) > 1 and (owner := trail[-2].definition):
        known = [*_keys_of(owner), *(DEFAULTS if len(trail) == 2 else ())]
        advice = " It goes at the top of the file." if place.name in DEFAULTS[:2] else hint(place.name, set(known))
        return place.key, f"unknown key {place.name!r} in `{owner.type}`.{advice}"
    if kind == "missing" and (owner := place.definition):
        missing, keys = str(error["loc"][-1]), _keys_of(owner)
        if any(difflib.get_close_matches(str(key), keys, n=1) == [missing] for key in place.value):
            return None  # the misspelt key is reported instead
        return place.node, f"`{owner.type}` needs the key {missing!r}"
    entries = document.entries(place.node)
    if place.family and place.family._members and isinstance(place.value, dict) and not place.definition:
        if "type" in entries:
            return entries["type"][1], f"unknown type {place.value['type']!r}.{_type_hint(place)}"
        for near in difflib.get_close_matches("type", [key for key in entries if isinstance(key, str)], n=1):
            return entries[near][0], f"unknown key {near!r}. Did you mean 'type'?"
        return place.node, f"this needs a `type`. Choose from: {', '.join(sorted(place.family._members))}."
    if place.family and message.startswith(f"expected a {place.family.__name__}"):
        if str(place.value) in place.family._members:
            message = f"{place.value!r} alone is only text. Did you mean {{type: {place.value}}}?"
        else:
            kinds = ", ".join(sorted(place.family._members))
            message = f"expected steps.py:name or a mapping with a `type` ({kinds}), not {place.value!r}"
    elif kind == "literal_error" and isinstance(place.value, str):
        choices = error["ctx"]["expected"].split("'")[1::2]
        message = f"{place.value!r} is not a choice.{hint(place.value, choices)}"
    elif kind != "value_error":
        message = message.replace("Input should", "this should", 1)
        message += "" if isinstance(place.value, list | dict) else f", not {place.value!r}"
    return place.node, f"{place.name}: {message}" if place.name and not place.definition else message


def _type_hint(place: _Place) -> str:
    assert place.family is not None
    members, wrong = place.family._members, str(place.value["type"])
    by_class = {member.__name__.lower(): name for name, member in members.items()}
    return hint(by_class.get(wrong.lower().replace("_", ""), wrong.lower()), members)
