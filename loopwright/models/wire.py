"""What the two protocols share in reading a reply and in sending it back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from loopwright.core.messages import Message, Part, ToolCall
from loopwright.core.model import Delta, FinishReason, ModelError, ModelResponse
from loopwright.core.usage import Usage

Json = dict[str, Any]

_CUT_OFF = {"length", "max_tokens", "model_length", "model_context_window_exceeded"}
_FILTERED = {"content_filter", "refusal", "safety", "recitation", "prohibited_content"}
_ENDED = {"stop", "end_turn", "stop_sequence", "eos", "tool_calls", "tool_use", "function_call"}
_ABANDONED = {"error", "abort", "insufficient_system_resource", "pause_turn", "schema_enforcement_failed"}


class Assembler(ABC):
    """Builds one reply from the frames of a stream."""

    def __init__(self) -> None:
        self.finish_labels: list[str] = []
        """Every finish reason that the provider gave. There are none until the reply is whole."""
        self.done = False
        """Whether a frame has marked the end of the stream."""

    @abstractmethod
    def feed(self, frame: Json) -> Iterator[Delta]:
        """Take in a frame, and give the fragments that it adds."""

    @abstractmethod
    def parts(self) -> Iterable[Part]:
        """The reply's parts, in order."""

    @abstractmethod
    def usage(self) -> Usage | None:
        """The tokens that the provider reported."""

    def response(self) -> ModelResponse:
        """The whole reply. Its content, not its label, says whether it calls tools."""
        parts = tuple(self.parts())
        calls = [part for part in parts if isinstance(part, ToolCall)]
        labels = {label.lower() for label in self.finish_labels}
        reason: FinishReason
        if labels & _CUT_OFF:
            reason = "length"
        elif labels & _ABANDONED or (not calls and any("malformed_function_call" in label for label in labels)):
            raise ModelError(f"gave up on its reply: {', '.join(self.finish_labels)}", retryable=True)
        elif any(label.partition(":")[0] in _FILTERED for label in labels):
            reason = "content_filter"
        elif not all(call.name for call in calls):
            raise ModelError("sent a tool call with no name.", retryable=True)
        elif calls:
            reason = "tool_calls"
            parts = tuple(_blank_as_empty_object(part) for part in parts)
        else:
            reason = "stop" if labels & _ENDED else "unknown"
        return ModelResponse(Message("assistant", parts), reason, self.usage())


def _blank_as_empty_object(part: Part) -> Part:
    return replace(part, arguments="{}") if isinstance(part, ToolCall) and not part.arguments.strip() else part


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
