"""Builds a reply from chat completion chunks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from loopwright.core.base.messages import Message, Part, Text, Thinking, ToolCall
from loopwright.core.base.model import Delta, ModelError, ModelResponse
from loopwright.core.base.usage import Usage
from loopwright.models.chat.calls import CallAssembler
from loopwright.models.chat.ending import Ending
from loopwright.models.chat.reasoning import Reasoning, ThinkTags, plain_text
from loopwright.models.wire import Json, Origin, sendable

MAX_REPLY_CHARACTERS = 8_000_000
_CACHED_TOKENS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens")


class Reply:
    """Gathers text, reasoning, calls and usage, in the forms that compatible servers really send.

    `origin` marks what only this server can be sent again. `max_tokens` is the request's output limit.
    """

    def __init__(self, origin: Origin, tool_names: set[str], max_tokens: object) -> None:
        self.ending = Ending()
        self._origin = origin
        self._max_tokens = max_tokens
        self._calls = CallAssembler(origin, tool_names)
        self._reasoning = Reasoning()
        self._tags = ThinkTags()
        self._content: dict[str, list[str]] = {"text": [], "thinking": []}
        self._content_size = 0
        self._refused = False
        self._usage: Usage | None = None
        self._cost: float | None = None
        self._names: dict[str, str] = {}

    @property
    def size(self) -> int:
        """About how many characters have come. A frame that does not add to them only keeps the connection alive."""
        return self._content_size + self._reasoning.size + self._calls.size

    def feed(self, frame: Json) -> list[Delta]:
        """Take in a frame, and give the fragments that it adds."""
        size = self.size
        deltas: list[Delta] = []
        labels: list[str] = []
        for choice in frame.get("choices") or ():
            deltas += self._read_delta(choice.get("delta") or {})
            if label := choice.get("finish_reason"):
                labels += [str(label) for label in (label, choice.get("native_finish_reason")) if label]
        if reported := frame.get("usage") or (frame.get("x_groq") or {}).get("usage"):
            self._usage = _reported_tokens(reported) or self._usage
            self._cost = _reported_cost(reported) if "cost" in reported else self._cost
        for key in ("model", "id"):
            if (name := frame.get(key)) and isinstance(name, str):
                self._names.setdefault(key, name)
        self.ending.note(labels, has_content=self.size > size, has_usage=bool(reported))
        if self.size > MAX_REPLY_CHARACTERS:
            raise ModelError(f"sent a reply over the limit of {MAX_REPLY_CHARACTERS:,} characters. Set max_tokens.")
        return deltas

    def end_with(self, call: ToolCall) -> Delta:
        """End the reply with a call that the server would not pass on."""
        self.ending.note(["tool_calls"], has_content=False, has_usage=False)
        return self._calls.feed({"index": "last", "function": {"name": call.name, "arguments": call.arguments}})

    def close(self) -> list[Delta]:
        """The fragments that were held back until the end."""
        return list(self._keep(self._tags.close()))

    def response(self) -> ModelResponse:
        """The whole reply, once it is closed."""
        calls, usage, limit = list(self._calls.finish()), self._usage, self._max_tokens
        at_limit = usage is not None and isinstance(limit, int) and 0 < limit <= usage.output_tokens
        reason = self.ending.reason(calls, refused=self._refused, at_limit=at_limit)
        if reason == "tool_calls":
            calls = [call if call.arguments.strip() else replace(call, arguments="{}") for call in calls]
        parts: list[Part] = list(self._reasoning.finish(self._origin))
        if (thought := sendable(*self._content["thinking"])).strip():
            parts.append(Thinking(thought, self._origin.stamp({"tagged": True})))
        if text := sendable(*self._content["text"]):
            parts.append(Text(text))
        message = Message("assistant", (*parts, *calls))
        return ModelResponse(message, reason, usage, self._names.get("model"), self._names.get("id"), self._cost)

    def _read_delta(self, delta: Json) -> Iterator[Delta]:
        yield Delta("thinking", self._reasoning.feed(delta))
        content, refusal = delta.get("content"), delta.get("refusal")
        self._refused |= bool(refusal)
        for item in (*(content if isinstance(content, list) else [content]), refusal):
            if isinstance(item, dict) and item.get("type") == "thinking":
                yield Delta("thinking", self._reasoning.add(plain_text(item.get("thinking"))))
            elif text := plain_text(item):
                self._content_size += len(text)
                yield from self._keep(self._tags.feed(text))
        for fragment in delta.get("tool_calls") or ():
            yield self._calls.feed(fragment)

    def _keep(self, deltas: Iterator[Delta]) -> Iterator[Delta]:
        for delta in deltas:
            self._content[delta.kind].append(delta.text)
            yield delta


def _reported_tokens(reported: Json) -> Usage | None:
    """The tokens in a `usage` object, if it counts any."""
    prompt, completion, total = (reported.get(f"{kind}_tokens") for kind in ("prompt", "completion", "total"))
    if not prompt or (completion is None and total is None):  # Servers that do not count send zeros.
        return None
    details = reported.get("prompt_tokens_details") or {}
    counts = (details.get("cached_tokens"), *map(reported.get, _CACHED_TOKENS))
    cached = min(prompt, next(filter(None, counts), 0))
    written = min(prompt - cached, details.get("cache_write_tokens") or 0)
    # Gemini bills thinking as output, but counts it only in the total.
    return Usage(prompt, max(completion or 0, (total or 0) - prompt), cached, written)


def _reported_cost(reported: Json) -> float | None:
    """The dollars in a `usage` object, if it gives the whole bill."""
    bills: list[Any] = [reported.get("cost")]
    if reported.get("is_byok"):  # With the user's own upstream key, OpenRouter's `cost` is only its fee.
        bills.append((reported.get("cost_details") or {}).get("upstream_inference_cost"))
    return float(sum(bills)) if all(type(bill) in (int, float) and 0 <= bill < math.inf for bill in bills) else None
