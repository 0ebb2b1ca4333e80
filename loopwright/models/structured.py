"""Asking a model for a value of a given type."""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic import ValidationError

from loopwright.core.definitions.output_types import adapter_for, problems_in
from loopwright.models.schemas import with_schema

_FENCE = re.compile(r"\s*+```[a-z]*[^\S\n]*\n(.*)```\s*", re.DOTALL)
_THINKING = re.compile(r"\s*<think>.*?(</think>|\Z)", re.DOTALL)
_BRACKET = re.compile(r"(?P<flat>\[[^\[\]{}\"]*\]|\{\w+\})|[\[\]{}]")


class Structured:
    """The schema for a type, and the reading of replies into it."""

    def __init__(self, kind: Any) -> None:
        self._adapter = adapter_for(kind)
        self.schema = self._adapter.json_schema()
        self._wrapped = self.schema.get("type") != "object"
        if self._wrapped:  # providers take only an object at the top
            definitions = {"$defs": self.schema.pop("$defs")} if "$defs" in self.schema else {}
            wrapper = {"type": "object", "properties": {"value": self.schema}, "required": ["value"]}
            self.schema = {**wrapper, "additionalProperties": False, **definitions}
        self.instructions = with_schema("", self.schema)

    def read(self, text: str) -> Any:
        """The value in a reply, which may have prose around it, or raise `ValueError` saying what is wrong."""
        if thinking := _THINKING.match(text):
            text = text[thinking.end() :]
        return self.read_json(text if _is_json(text) else self._only_value(text) or text)

    def read_json(self, text: str) -> Any:
        """As `read`, for text that must be JSON and nothing else."""
        if fenced := _FENCE.fullmatch(text):
            text = fenced[1]
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not JSON ({error})") from None
        if self._wrapped and isinstance(data, dict) and list(data) == ["value"]:
            text = json.dumps(data["value"])
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            raise ValueError(problems_in(error)) from None

    def _only_value(self, text: str) -> str | None:
        """The one object or array in `text`. None if it has none, or has broken JSON, whose parts may look whole."""
        spans, position = [], 0
        while bracket := _BRACKET.search(text, position):
            start, position = bracket.span()
            if bracket["flat"]:  # Prose has these too: links, citations and placeholders.
                if self._wrapped and _is_json(bracket[0]):
                    spans.append((start, position))
                continue
            try:
                position = json.JSONDecoder().raw_decode(text, start)[1]
            except (ValueError, RecursionError):
                return None
            spans.append((start, position))
        if len(spans) > 1:
            raise ValueError(f"it holds {len(spans)} JSON values, and must hold exactly one")
        if not spans:
            return None
        start, end = spans[0]
        before, after = text[:start].rpartition("\n")[2].strip(), text[end:].partition("\n")[0].strip()
        # Within a sentence, `[1]` or `{}` is more likely punctuation than an answer.
        is_set_apart = not after and (not before or before.endswith(":"))
        return text[start:end] if is_set_apart or (text[start] == "{" and '"' in text[start:end]) else None


def _is_json(text: str) -> bool:
    try:
        json.loads(fenced[1] if (fenced := _FENCE.fullmatch(text)) else text)
    except (ValueError, RecursionError):
        return False
    return True
