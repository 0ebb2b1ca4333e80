"""Agents' names, which make up paths and so must be distinct among siblings."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loopwright.core.api.agent import BaseAgent


def check_name(name: str) -> str:
    """Refuse a name that would make a path ambiguous."""
    if not name.strip() or "/" in name or "@" in name or name.isdigit():
        raise ValueError(f"{name!r} cannot be a name: it needs more than digits, and no `/` or `@`")
    return name


def name_children(parent: BaseAgent) -> None:
    """Number the unnamed children whose default names clash, and refuse two that were given one name."""
    family = parent._family
    children = [value for value in parent._values() if isinstance(value, family)]
    taken: set[str] = set()
    for child in children:
        if "name" in child.model_fields_set:
            if child.name in taken:
                raise ValueError(f"two agents in {parent.name} are named {child.name!r}: give each its own name")
            taken.add(child.name)
    if len({child.name for child in children}) == len(children):
        return
    numbers: dict[str, itertools.count[int]] = {}

    def renamed(value: Any) -> Any:
        if type(value) is dict:
            return {key: renamed(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(renamed, value))
        if not isinstance(value, family) or "name" in value.model_fields_set:
            return value
        name = value.name
        while name in taken:
            name = f"{value.name}_{next(numbers.setdefault(value.name, itertools.count(2)))}"
        taken.add(name)
        return value if name == value.name else value._with(name=name)

    # The fallback comes last, so that adding one renames no step.
    for field in sorted(type(parent).model_fields, key=lambda name: name == "fallback"):
        if any(isinstance(value, family) for value in parent._values_of(field)):
            parent.__dict__[field] = renamed(parent.__dict__[field])
