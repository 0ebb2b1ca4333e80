"""JSON and text as they travel to and from a provider."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from pydantic_core import from_json

Json = dict[str, Any]


class Origin(NamedTuple):
    """The provider and the server that a conversation is sent to. Signed reasoning goes back only to its maker."""

    provider: str
    server: str

    def made(self, extra: Json) -> bool:
        """Whether a part came from here. Runs in store format 1 name no server."""
        return extra.get("provider") == self.provider and extra.get("server") in (None, self.server)

    def stamp(self, extra: Json) -> Json:
        """`extra`, marked as coming from here."""
        return self._asdict() | extra


def json_object(text: str) -> Json | None:
    """The object that `text` spells, or None if it is anything but one whole JSON object."""
    try:
        value = from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, dict) else None


def arguments_of(given: object) -> str:
    """A call's arguments as text. Some providers give them parsed."""
    return given if isinstance(given, str) else "" if given is None else json.dumps(given, ensure_ascii=False)


def sendable(*pieces: str) -> str:
    """One text, with U+FFFD for each lone surrogate. Odd file names hold them, and UTF-8 cannot.

    A character whose two JSON escapes came in separate frames is rejoined.
    """
    text = "".join(pieces)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
