"""Separates a leading `<think>` block from the answer, for servers that leave reasoning in the text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from loopwright.core.base.model import Delta

OPEN, CLOSE = "<think>", "</think>"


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
