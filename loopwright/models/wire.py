"""JSON and text as they travel to and from a provider."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json

Json = dict[str, Any]


def json_object(text: str) -> Json | None:
    """The object that `text` spells, or None if it is anything but one whole JSON object."""
    try:
        value = from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, dict) else None


def joined(pieces: Iterable[str]) -> str:
    """Fragments as one text, rejoining a character whose two JSON escapes came in separate frames."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
