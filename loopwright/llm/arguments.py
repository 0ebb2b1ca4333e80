"""Reading the arguments that a model wrote for a call."""

from __future__ import annotations

import json
from typing import Any

from loopwright.core.base.messages import ToolCall


def canonical_arguments(call: ToolCall) -> str:
    """A call's arguments, spelled the same however the model spaced and ordered them."""
    try:
        return _sorted_json(parse_arguments(call))
    except ValueError:
        return call.arguments


def parse_arguments(call: ToolCall) -> dict[str, Any]:
    """A call's arguments, or raise `ValueError`."""
    try:
        arguments = _read_json(call.arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"they are not valid JSON, and may have been cut off ({error})") from None
    if not isinstance(arguments, dict):
        raise ValueError("they must be a JSON object")
    return arguments


def _refuse_constant(name: str) -> Any:
    raise ValueError(f"{name} is not a number")  # NaN would slip past any comparison in an approval predicate


_read_json = json.JSONDecoder(parse_constant=_refuse_constant).decode
_sorted_json = json.JSONEncoder(sort_keys=True).encode
