"""Gathers the reasoning that a server streams, beside the text or in `<think>` tags, in the form that it needs back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from loopwright.core.base.messages import Thinking
from loopwright.core.base.model import Delta
from loopwright.models.wire import Json, Origin, sendable

_TEXTS = ("text", "summary")
_SEALS = ("signature", "data")
OPEN, CLOSE = "<think>", "</think>"


class Reasoning:
    """The reasoning fields of one reply."""

    def __init__(self) -> None:
        self.size = 0
        """How many characters are held."""
        self._pieces: list[str] = []
        self._field: str | None = None
        self._blocks: list[Json] = []
        """The blocks of `reasoning_details`, with each text as a list of its pieces."""

    def feed(self, delta: Json) -> str:
        """Take in a frame's delta, and give the thought that it adds."""
        details = delta.get("reasoning_details") or ()
        for detail in details:
            self._merge(detail)
        # A server may send one thought in several fields, so only the first counts as text.
        for field in ("reasoning_content", "reasoning"):
            if text := plain_text(delta.get(field)):
                self._field = self._field or field
                return self.add(text)
        return self.add("".join(detail.get("text") or detail.get("summary") or "" for detail in details))

    def add(self, text: str) -> str:
        """Add to the thought, and give `text` back."""
        if text:
            self._pieces.append(text)
            self.size += len(text)
        return text

    def finish(self, origin: Origin) -> Iterator[Thinking]:
        """The reasoning, if there was any, marked with its `origin`."""
        extra: Json = {"field": self._field} if self._field else {}
        if self._blocks:
            extra["reasoning_details"] = [
                block | {key: sendable(*block[key]) for key in _TEXTS if block.get(key) is not None}
                for block in self._blocks
            ]
        if self._pieces or extra:
            yield Thinking(sendable(*self._pieces), origin.stamp(extra))

    def _merge(self, piece: Json) -> None:
        """Add a piece of `reasoning_details` to its block. A provider accepts a signed block back only whole."""
        block = next((block for block in reversed(self._blocks) if _continues(block, piece)), None)
        if block is None:
            self._blocks.append(block := {})
        for key, value in piece.items():
            if value is None:
                block.setdefault(key)
                continue
            if key in _TEXTS:
                block[key] = block.get(key) or []
                block[key].append(plain_text(value))
            elif value == block.get(key):
                continue
            elif not block.get(key):
                block[key] = value
            elif key in _SEALS:
                block[key] += value
            self.size += len(str(value))


def plain_text(content: Any) -> str:
    """The text in a string, a text block, or a list of them."""
    if isinstance(content, list):
        return "".join(map(plain_text, content))
    if isinstance(content, dict):
        return plain_text(content.get("text"))
    return "" if content is None else str(content)


def _continues(block: Json, piece: Json) -> bool:
    if any(key in piece and key in block and piece[key] not in (block[key], None) for key in ("index", "type")):
        return False
    if piece.get("id") and block.get("id"):
        return bool(piece["id"] == block["id"])
    # Some providers number every block 0. Without ids, encrypted blocks come whole and a signature ends a text.
    return not (piece.get("data") and block.get("data")) and not (piece.get("text") and block.get("signature"))


class ThinkTags:
    """Sorts streamed text into thinking and answer. It holds back only what may turn out to be a tag."""

    def __init__(self) -> None:
        self._place: Literal["before", "inside", "after", "answer"] = "before"
        self._indent: list[str] = []
        self._held = ""

    def feed(self, text: str) -> Iterator[Delta]:
        """The fragments that `text` settles."""
        text, self._held = self._held + text, ""
        if self._place == "before":
            start = text.lstrip()
            if start.startswith(OPEN):
                self._place, text = "inside", start.removeprefix(OPEN)
            elif OPEN.startswith(start):
                self._indent.append(text.removesuffix(start))
                self._held = start
            else:
                self._place, text = "answer", "".join(self._indent) + text
        if self._place == "inside":
            thought, closed, text = text.partition(CLOSE)
            if closed:
                self._place = "after"
            elif (cut := thought.rfind("<")) >= 0 and CLOSE.startswith(thought[cut:]):
                thought, self._held = thought[:cut], thought[cut:]
            yield Delta("thinking", thought)
        if self._place == "after" and (text := text.lstrip()):
            self._place = "answer"
        if self._place == "answer":
            yield Delta("text", text)

    def close(self) -> Iterator[Delta]:
        """What was still held back when the reply ended."""
        if self._place == "before":
            yield Delta("text", "".join(self._indent) + self._held)
        elif self._place == "inside":
            yield Delta("thinking", self._held)
