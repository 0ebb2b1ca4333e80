"""A limit on failures in a row."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import Field

from loopwright.core.fields import Positive
from loopwright.core.guard import Guard, Watch
from loopwright.core.loop import Loop


class Failures(Guard):
    """Trips when `consecutive` iterations in a row have failed under `continue_on_error`."""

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
        return f"{streak} iterations in a row failed, the last with: {error}" if streak >= self.consecutive else None
