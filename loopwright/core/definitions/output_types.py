"""The `output_type` option."""

from __future__ import annotations

import functools
from typing import Annotated, Any

from pydantic import PlainValidator, PydanticUserError, TypeAdapter, ValidationError, ValidationInfo

from loopwright.core.definitions.fields import resolved
from loopwright.core.definitions.json_schemas import type_from_schema

_NAMED = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)}
_NAMED |= {f"list[{name}]": list[kind] for name, kind in _NAMED.items() if kind is not list}  # type: ignore[valid-type, misc]


@functools.lru_cache(maxsize=512)
def adapter_for(kind: Any) -> TypeAdapter[Any]:
    """The validator of a type."""
    return TypeAdapter(kind)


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


OutputType = Annotated[Any, PlainValidator(_checked)]
