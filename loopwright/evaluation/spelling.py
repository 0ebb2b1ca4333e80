"""A condition as the Python and the YAML that build it."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import yaml

from loopwright.core.api.options import Source
from loopwright.core.definitions.definition import Definition, positional_field

GAP = "..."
"""Stands for a value that has no name, such as a lambda."""


def spell(until: Any, source: Source) -> dict[str, str]:
    """The `python` and the `yaml` of the option `until`, which are empty if it has none."""
    if until is None:
        return {"python": "", "yaml": ""}
    text = yaml.safe_dump(
        _data(until, source), default_flow_style=True, sort_keys=False, width=10**9, allow_unicode=True
    )
    return {"python": f"until={as_python(until, source)}, ", "yaml": f"until: {text}"}


def as_python(value: Any, source: Source) -> str:
    """An expression that gives `value`, where the classes and functions that it names are in scope."""
    if isinstance(value, Definition):
        first = positional_field(type(value))
        is_positional = first is not None and type(value).model_fields[first].kw_only is False
        fields = given_fields(value)
        given = (f"{name}=" * (name != first or not is_positional) + as_python(v, source) for name, v in fields)
        return f"{type(value).__name__}({', '.join(given)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(as_python(item, source) for item in value)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {as_python(item, source)}" for key, item in value.items()) + "}"
    return repr(value) if isinstance(value, str | int | float | None) else _reference(value, source).rpartition(":")[2]


def _data(value: Any, source: Source) -> Any:
    if isinstance(value, Definition):
        kind = value.type if type(value).__module__.startswith("loopwright.") else _reference(type(value), source)
        return {"type": kind, **{name: _data(item, source) for name, item in given_fields(value)}}
    if isinstance(value, list | tuple):
        return [_data(item, source) for item in value]
    if isinstance(value, dict):
        return {key: _data(item, source) for key, item in value.items()}
    return value if isinstance(value, str | int | float | None) else _reference(value, source)


def given_fields(value: Definition) -> list[tuple[str, Any]]:
    """The fields that were set, other than to their defaults."""
    given = [name for name in type(value).model_fields if name in value.model_fields_set]
    return [
        (name, item) for name in given if (item := getattr(value, name)) is not type(value).model_fields[name].default
    ]


def _reference(value: Any, source: Source) -> str:
    """Such as `steps.py:loss`."""
    for module in (*source.modules.values(), sys.modules.get(getattr(value, "__module__", ""))):
        members = getattr(module, "__dict__", {})
        name = next((name for name, member in members.items() if member is value and name.isidentifier()), None)
        if name and (file := members.get("__file__")):
            return f"{Path(os.path.relpath(file, Path(source.file or file).parent)).as_posix()}:{name}"
    return name if (name := getattr(value, "__name__", "")).isidentifier() else GAP
