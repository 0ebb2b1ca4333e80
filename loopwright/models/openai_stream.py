"""Builds a reply from chat completion chunks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from loopwright.core.messages import Part, Text, Thinking
from loopwright.core.model import Delta
from loopwright.core.usage import Usage
from loopwright.models.openai_calls import CallAssembler
from loopwright.models.wire import Assembler, Json, joined

_STREAMED_DETAILS = ("text", "summary", "signature", "data")


class ChatAssembler(Assembler):
    """Gathers text, reasoning, calls and usage, in the forms that compatible servers really send."""

    def __init__(self, provider: str, tool_names: set[str]) -> None:
        super().__init__()
        self._provider = provider
        self._calls = CallAssembler(provider, tool_names)
        self._pieces: dict[str, list[str]] = {"text": [], "thinking": []}
        self._reasoning: Json = {}
        self._refused = False
        self._usage: Usage | None = None

    def feed(self, frame: Json) -> Iterator[Delta]:
        self._usage = _usage(frame.get("usage") or {}) or self._usage
        for choice in frame.get("choices") or ():
            delta = choice.get("delta") or {}
            self._refused |= bool(delta.get("refusal"))
            for piece in (self._think(delta), *_content(delta.get("content")), *_content(delta.get("refusal"))):
                self._pieces[piece.kind].append(piece.text)
                yield piece
            for fragment in delta.get("tool_calls") or ():
                yield self._calls.feed(fragment)
            if label := choice.get("finish_reason"):
                labels = (label, choice.get("native_finish_reason"), self._refused and "refusal")
                self.finish_labels += [str(label) for label in labels if label]

    def parts(self) -> Iterator[Part]:
        if (thinking := joined(self._pieces["thinking"])) or self._reasoning:
            yield Thinking(thinking, {"provider": self._provider, **self._reasoning})
        if text := joined(self._pieces["text"]):
            yield Text(text)
        yield from self._calls.finish()

    def usage(self) -> Usage | None:
        return self._usage

    def _think(self, delta: Json) -> Delta:
        details = delta.get("reasoning_details") or ()
        for detail in details:
            _merge_detail(self._reasoning.setdefault("reasoning_details", []), detail)
        # A server may send one thought in several fields, so only the first counts as text.
        for field in ("reasoning_content", "reasoning"):
            if text := _plain(delta.get(field)):
                self._reasoning.setdefault("field", field)
                return Delta("thinking", text)
        return Delta("thinking", "".join(detail.get("text") or detail.get("summary") or "" for detail in details))


def _plain(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_plain, content))
    if isinstance(content, dict):
        return _plain(content.get("text"))
    return "" if content is None else str(content)


def _content(content: Any) -> Iterator[Delta]:
    for item in content if isinstance(content, list) else [content]:
        if isinstance(item, dict) and item.get("type") == "thinking":
            yield Delta("thinking", _plain(item.get("thinking")))
        elif text := _plain(item):
            yield Delta("text", text)


def _merge_detail(blocks: list[Json], piece: Json) -> None:
    """Add a piece of `reasoning_details` to its block. A provider accepts a signed block back only whole."""
    block = next((block for block in reversed(blocks) if _continues(block, piece)), None)
    if block is None:
        blocks.append(dict(piece))
        return
    for key, value in piece.items():
        if not block.get(key):
            block[key] = block.get(key) if value is None else value
        elif key in _STREAMED_DETAILS and value and (key in ("text", "summary") or value != block[key]):
            block[key] += value


def _continues(block: Json, piece: Json) -> bool:
    if any(key in piece and key in block and piece[key] not in (block[key], None) for key in ("index", "type")):
        return False
    if piece.get("id") and block.get("id"):
        return bool(piece["id"] == block["id"])
    # Some providers number every block 0. Without ids, encrypted blocks come whole and a signature ends a text.
    return not (piece.get("data") and block.get("data")) and not (piece.get("text") and block.get("signature"))


def _usage(reported: Json) -> Usage | None:
    prompt, completion, total = (reported.get(f"{kind}_tokens") for kind in ("prompt", "completion", "total"))
    if not prompt or (completion is None and total is None):  # Servers that do not count send zeros.
        return None
    details = reported.get("prompt_tokens_details") or {}
    cached = min(prompt, details.get("cached_tokens") or reported.get("prompt_cache_hit_tokens") or 0)
    written = min(prompt - cached, details.get("cache_write_tokens") or 0)
    # Gemini bills thinking as output, but counts it only in the total.
    return Usage(prompt, max(completion or 0, (total or 0) - prompt), cached, written)
