"""Values as the inspector shows them: text that may be cut, with any images and PDFs beside it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from loopwright.core.base.media import Media, label
from loopwright.core.base.messages import Text, Thinking, ToolCall, ToolResult
from loopwright.debugger.prompts import Prompt
from loopwright.debugger.reader import RunReader
from loopwright.debugger.reading import LONGEST, shown
from loopwright.store.codec.plain import MediaLabel, compact_json

MEDIA_ROOM = 4_000_000


class Renderer:
    """Renders the values of one step. Each is cut at `longest` characters, and media share `media_room` bytes."""

    def __init__(self, reader: RunReader, longest: int = LONGEST, media_room: int = MEDIA_ROOM) -> None:
        self._reader, self._longest, self._media_room = reader, longest, media_room
        self.media: dict[str, dict[str, Any]] = {}
        """What the values refer to, by digest."""
        self.characters = 0
        """How long they were before they were cut."""

    @classmethod
    def whole(cls, reader: RunReader, *, media: bool = True) -> Renderer:
        """One that cuts nothing."""
        return cls(reader, sys.maxsize, sys.maxsize if media else 0)

    def text(self, value: Any) -> dict[str, Any]:
        """The `text` of a value, and whether it was `cut`."""
        whole = value if isinstance(value, str) else compact_json(value)
        self.characters += len(whole)
        if len(whole) > self._longest:
            return {"text": shown(whole, self._longest), "cut": True}
        return {"text": whole if len(whole) <= 80 else shown(value, self._longest)}

    def value(self, value: Any) -> dict[str, Any]:
        """The same, with the digests of its `media`."""
        rendered = self.text(value)
        may_have_media = "cut" in rendered or " bytes]" in rendered["text"]
        digests = list(dict.fromkeys(map(self._keep, _media_in(value)))) if may_have_media else []
        return rendered | {"media": digests} if digests else rendered

    def prompt(self, prompt: Prompt) -> dict[str, Any]:
        """A model call's request."""
        if (request := prompt.request) is None:
            return {"missing": prompt.missing}
        options = {name: getattr(request, name) for name in ("output_schema", "temperature", "max_tokens", "thinking")}
        options |= {"tool_choice": request.tool_choice if request.tools else None, "settings": request.settings or None}
        settings = {name: value for name, value in {"model": prompt.model, **options}.items() if value is not None}
        return {
            "instructions": self.text(request.instructions) if request.instructions else None,
            "messages": [{"role": each.role, "parts": list(map(self._part, each.parts))} for each in request.messages],
            "tools": [
                {
                    "name": tool.name,
                    "description": shown(tool.description, 200),
                    "definition": self.text({"description": tool.description, "parameters": tool.parameters}),
                }
                for tool in request.tools
            ],
            "settings": self.text(settings) if settings else None,
        }

    def _part(self, part: Text | Thinking | ToolCall | ToolResult | Media) -> dict[str, Any]:
        if isinstance(part, Media):
            return {"text": label(part), "media": [self._keep(part)]}
        if isinstance(part, ToolCall):
            return {"label": f"Calls {part.name}", **self.text(part.arguments)}
        if isinstance(part, ToolResult):
            title = f"{'Error' if part.is_error else 'Result'} of {part.name}"
            return {"label": title, **self.text(part.content), "media": list(map(self._keep, part.media))}
        return {"label": "Reasoning" if isinstance(part, Thinking) else None, **self.text(part.text)}

    def _keep(self, media: Media | MediaLabel) -> str:
        if media.digest not in self.media:
            text, size = (label(media), len(media.data)) if isinstance(media, Media) else (str(media), media.size)
            facts = self.media[media.digest] = {"label": text, "name": media.name, "media_type": media.media_type}
            if size <= self._media_room:
                self._media_room -= size
                content = media.base64 if isinstance(media, Media) else self._reader.content(media)
                facts |= {"base64": content} if content else {"missing": f"The store does not have {text}."}
        return media.digest


def _media_in(value: Any) -> Iterator[MediaLabel]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), MediaLabel):
            yield value
        elif isinstance(value, list | dict):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
