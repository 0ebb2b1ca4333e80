"""Learns which optional fields a model does not support, from its server's refusals."""

from __future__ import annotations

import logging
import re
from collections.abc import Hashable
from typing import Any

from loopwright.core.base.model import ModelRequest
from loopwright.models.failures import error_message
from loopwright.models.schemas import fits_strict_mode
from loopwright.models.wire import Json

_UNSUPPORTED = re.compile(
    r"unsupported|(not|n't) (currently )?support|unavailable|unrecogni[sz]ed|unknown[ _](field|param|name|arg|variant)"
    r"|not (permitted|allowed|enabled|available)|extra_forbidden|cannot be (combined|used|specified)"
    r"|must be (one of|'|\")|input should be '",
    re.IGNORECASE,
)
_BAD_SCHEMA = re.compile(r"invalid (json )?schema", re.IGNORECASE)
_OTHER_NAMES = {
    "response_format": r"response.format|json.schema|json mode|response.mime.type|structured.output",
    "reasoning_effort": r"reasoning.?effort|support (thinking|reasoning)|think(ing)? (value|level|budget)",
    "stream_options": r"stream_options|include_usage",
}
_THINKING_SETTINGS = ("reasoning", "thinking")
_CHANGE_THE_REPLY = ("temperature", "reasoning_effort")

_known: set[Hashable] = set()
"""For the whole process, because a "provider:NAME" string makes a new model object for each call."""


def _optional_fields(request: ModelRequest) -> Json:
    """The fields that the request can do without, if a server does not support them."""
    fields: Json = {"stream_options": {"include_usage": True}}
    if request.tools:
        fields["parallel_tool_calls"] = True  # llama.cpp's default is one call a turn.
    if (schema := request.output_schema) is not None:
        described = {"name": "output", "schema": schema, "strict": fits_strict_mode(schema)}
        fields["response_format"] = {"type": "json_schema", "json_schema": described}
    if request.temperature is not None:
        fields["temperature"] = request.temperature
    if request.thinking is not None and not any(map(request.settings.get, _THINKING_SETTINGS)):
        fields["reasoning_effort"] = request.thinking or "none"
    return fields


class OptionalFields:
    """The optional fields of one request, less those that the model has refused."""

    def __init__(self, identity: str, request: ModelRequest) -> None:
        self._identity = identity
        self._request = request
        self._dropped: Json = {}
        self.fields = {
            name: value
            for name, value in _optional_fields(request).items()
            if name in request.settings or self._key(name, value) not in _known
        }

    def drop_refused(self, error: Any) -> bool:
        """Drop the field that `error` calls unsupported, and say whether there was one. A setting is never dropped."""
        text = f"{error.get('param') or '' if isinstance(error, dict) else ''} {error_message(error)}"
        if not _UNSUPPORTED.search(text) or _BAD_SCHEMA.search(text):
            return False
        # A message names the culprit before any field that it conflicts with.
        mentions = {
            found.start(): name
            for name in self.fields.keys() - self._request.settings.keys()
            if (found := re.search(_OTHER_NAMES.get(name, name), text, re.IGNORECASE))
        }
        if mentions:
            name = mentions[min(mentions)]
            self._dropped[name] = self.fields.pop(name)
        return bool(mentions)

    def remember(self) -> None:
        """Leave the dropped fields out of later requests, now that this one has succeeded without them."""
        for name, value in self._dropped.items():
            if (key := self._key(name, value)) not in _known:
                _known.add(key)
                level = logging.WARNING if name in _CHANGE_THE_REPLY else logging.INFO
                message = "%s does not support this request's %s, so it is left out."
                logging.getLogger("loopwright").log(level, message, self._identity, name)

    def _key(self, name: str, value: Any) -> Hashable:
        # A server may refuse one level of effort and take another, or refuse a field only beside tools.
        return self._identity, name, value if isinstance(value, str) else None, bool(self._request.tools)
