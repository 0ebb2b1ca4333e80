"""Decides whether a streamed reply is whole, and why it ended."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from loopwright.core.base.messages import ToolCall
from loopwright.core.base.model import FinishReason, ModelError

StreamEnd = Literal["done", "closed", "broken"]
"""By `[DONE]`, by an orderly close without it, or by a dropped connection or silence."""

_CUT_OFF = {"length", "max_tokens", "model_length", "model_context_window_exceeded"}
_FILTERED = {"content_filter", "refusal", "safety", "recitation", "prohibited_content"}
_ENDED = {"stop", "end_turn", "stop_sequence", "eos", "tool_calls", "tool_use", "function_call"}
_ABANDONED = {"error", "abort", "insufficient_system_resource", "pause_turn", "schema_enforcement_failed"}


class Ending:
    """The signs that a reply is over. Some servers give no finish label, and some put one on every frame."""

    def __init__(self) -> None:
        self.labels: dict[str, str] = {}
        """Every finish label, by its lower case."""
        self._labelled_early = False
        self._label_with_last_content = False
        self._label_after_content = False
        self._usage_after_content = False

    def note(self, labels: Sequence[str], *, has_content: bool, has_usage: bool) -> None:
        """Take in what one frame held."""
        if has_content:
            self._labelled_early = bool(self.labels)
            self._label_with_last_content = bool(labels)
            self._label_after_content = self._usage_after_content = False
        else:
            self._label_after_content |= bool(labels)
            self._usage_after_content |= has_usage
        for label in labels:
            self.labels[label.lower()] = label

    @property
    def is_cut_off(self) -> bool:
        """Whether the server has said that the reply reached a limit."""
        return not _CUT_OFF.isdisjoint(self.labels)

    def is_whole(self, end: StreamEnd) -> bool:
        """Whether nothing can be missing. The worse the stream ended, the clearer the label must be."""
        if end == "done":
            return bool(self.labels) or self._usage_after_content
        if end == "closed":
            return self._label_after_content or (self._label_with_last_content and not self._labelled_early)
        return self._label_after_content and not self._labelled_early

    def reason(self, calls: Sequence[ToolCall], *, refused: bool, at_limit: bool) -> FinishReason:
        """Why a whole reply ended. Its content, not its label, says whether it calls tools."""
        labels = self.labels.keys()
        if self.is_cut_off or (at_limit and not labels):
            return "length"
        if labels & _ABANDONED or (not calls and any("malformed_function_call" in label for label in labels)):
            raise ModelError(f"gave up on its reply: {', '.join(self.labels.values())}", retryable=True)
        if refused or any(label.partition(":")[0] in _FILTERED for label in labels):
            return "content_filter"
        if not all(call.name for call in calls):
            raise ModelError("sent a tool call with no name.", retryable=True)
        if calls:
            return "tool_calls"
        return "stop" if labels & _ENDED or not labels else "unknown"
