"""Builds a reply from chat completion chunks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from loopwright.core.base.messages import Message, Part, Text, Thinking, ToolCall
from loopwright.core.base.model import Delta, ModelError, ModelResponse
from loopwright.core.base.usage import Usage
from loopwright.models.chat.calls import CallAssembler
from loopwright.models.chat.ending import Ending
from loopwright.models.chat.reasoning import Reasoning, plain_text
from loopwright.models.chat.think_tags import ThinkTags
from loopwright.models.chat.usage import reported_cost, reported_tokens
from loopwright.models.wire import Json, joined

MAX_REPLY_CHARACTERS = 8_000_000


class Reply:
    """Gathers text, reasoning, calls and usage, in the forms that compatible servers really send.

    `source` marks what only this server can be sent again. `max_tokens` is the request's output limit.
    """

    def __init__(self, source: Json, tool_names: set[str], max_tokens: object) -> None:
        self.ending = Ending()
        self._source = source
        self._max_tokens = max_tokens
        self._calls = CallAssembler(source, tool_names)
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
            self._usage = reported_tokens(reported) or self._usage
            self._cost = reported_cost(reported) if "cost" in reported else self._cost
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
        parts: list[Part] = list(self._reasoning.finish(self._source))
        if (thought := joined(self._content["thinking"])).strip():
            parts.append(Thinking(thought, self._source | {"tagged": True}))
        if text := joined(self._content["text"]):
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
