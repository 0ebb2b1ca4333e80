"""Builds a reply from the events of Anthropic's stream."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from loopwright.core.messages import Part, Text, Thinking, ToolCall
from loopwright.core.model import Delta
from loopwright.core.usage import Usage
from loopwright.models.wire import Assembler, Json, joined


@dataclass(slots=True)
class _Block:
    start: Json
    calls_before: int
    pieces: list[str] = field(default_factory=list)
    signature: str = ""

    def add(self, fields: Json) -> Iterator[Delta]:
        text = str(fields.get("text") or fields.get("thinking") or fields.get("partial_json") or "")
        self.pieces.append(text)
        self.signature += fields.get("signature") or ""
        if (kind := self.start["type"]) == "tool_use":
            yield Delta("arguments", text, self.calls_before, self.start.get("name") or "")
        elif kind in ("text", "thinking"):
            yield Delta(kind, text)

    def part(self) -> Part | None:
        text, start = joined(self.pieces), self.start
        match start["type"]:
            case "text" if text:
                return Text(text)
            case "thinking":
                return Thinking(text, {"provider": "anthropic", "signature": self.signature})
            case "redacted_thinking":
                return Thinking("", {"provider": "anthropic", "redacted": start.get("data")})
            case "tool_use":
                given_whole = json.dumps(start["input"], ensure_ascii=False) if start.get("input") else ""
                return ToolCall(start.get("name") or "", text or given_whole, start.get("id") or "")
        return None


class MessageAssembler(Assembler):
    """Gathers content blocks, which may be open several at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._tokens: dict[str, int] = {}

    def feed(self, frame: Json) -> Iterator[Delta]:
        match frame.get("type"):
            case "message_start":
                self._count(frame["message"])
                self._tokens.pop("output_tokens", None)  # A placeholder; the real count comes at the end.
            case "content_block_start":
                calls = sum(block.start["type"] == "tool_use" for block in self._blocks)
                block = self._by_index[frame["index"]] = _Block(frame["content_block"], calls)
                self._blocks.append(block)
                yield from block.add(block.start)
            case "content_block_delta":
                yield from self._by_index[frame["index"]].add(frame["delta"])
            case "message_delta":
                self._count(frame)
                if label := (frame.get("delta") or {}).get("stop_reason"):
                    self.finish_labels.append(str(label))
            case "message_stop":
                self.done = True

    def parts(self) -> Iterator[Part]:
        return filter(None, (block.part() for block in self._blocks))

    def usage(self) -> Usage | None:
        tokens = self._tokens
        cached, written = tokens.get("cache_read_input_tokens", 0), tokens.get("cache_creation_input_tokens", 0)
        prompt = tokens.get("input_tokens", 0) + cached + written
        return Usage(prompt, tokens["output_tokens"], cached, written) if prompt and "output_tokens" in tokens else None

    def _count(self, holder: Json) -> None:
        # Counts are running totals. A later event may leave one out, or give it as null or 0.
        for key, count in (holder.get("usage") or {}).items():
            if isinstance(count, int) and (count or key not in self._tokens):
                self._tokens[key] = count
