"""Asking a model for a value of a given type."""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic import ValidationError

from loopwright.core.output_types import adapter_for, problems_in

_FENCE = re.compile(r"\s*```[a-z]*\s*\n(.*?)\s*```\s*", re.DOTALL)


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
        self.instructions = (
            f"Reply with JSON only, following this schema:\n{json.dumps(self.schema, ensure_ascii=False)}"
        )

    def read(self, text: str) -> Any:
        """The value in a reply, or raise `ValueError` saying what is wrong with it."""
        if fenced := _FENCE.fullmatch(text):
            text = fenced[1]
        try:
            data = json.loads(text)
        except ValueError as error:
            raise ValueError(f"it is not JSON ({error})") from None
        if self._wrapped and isinstance(data, dict) and list(data) == ["value"]:
            text = json.dumps(data["value"])
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            raise ValueError(problems_in(error)) from None
