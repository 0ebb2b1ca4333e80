"""A limit on failures in a row."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import Field

from loopwright.core.definitions.fields import Positive
from loopwright.core.strategies.guard import Guard, Watch
from loopwright.core.strategies.loop import Loop


class Failures(Guard):
    """Trips when `consecutive` iterations in a row have failed under `continue_on_error`.

    On an agent that holds no loop, it counts neighbouring items of a map, in whatever order they fail.
    """

    per_iteration: ClassVar[bool] = True
    clears_on_resume: ClassVar[bool] = True

    consecutive: Positive = Field(default=3, kw_only=False)

    def initialize(self) -> Any:
        return {"streak": 0, "error": ""}

    def observe(self, memory: Any, loop: Loop, error: str | None) -> None:
        memory["streak"] = 0 if error is None else memory["streak"] + 1
        memory["error"] = error

    def check(self, watch: Watch) -> str | None:
        streak, error = watch.memory["streak"], watch.memory["error"]
        what = "items" if watch.loop is None else "iterations"
        return f"{streak} {what} in a row failed, the last with: {error}" if streak >= self.consecutive else None

    def _counts_items(self) -> bool:
        return self.action != "exit"

    def _observe_item(self, memory: Any, index: int, error: str) -> None:
        lengths = memory.setdefault("lengths", {})  # of each stretch of failed items, kept at both its ends
        first, last = index - lengths.get(index - 1, 0), index + lengths.get(index + 1, 0)
        lengths[first] = lengths[last] = last - first + 1
        if lengths[last] > memory["streak"]:
            memory.update(streak=lengths[last], error=error)
