"""A loop that goes round without getting anywhere."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import Field

from loopwright.core.strategies.guard import Guard, Watch
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.selectors import Selector, label, select
from loopwright.core.values import format_1_digests
from loopwright.core.values.fingerprint import fingerprint


class Stuck(Guard):
    """Trips when the output repeats.

    That is the same output `window` times in a row, or a cycle of up to `max_period` outputs that has come round
    twice and lasted `window` iterations. `by` watches something other than the output, such as `state.progress`.
    """

    per_iteration: ClassVar[bool] = True
    clears_on_resume: ClassVar[bool] = True

    window: int = Field(default=5, ge=2, kw_only=False)
    max_period: int = Field(default=10, ge=1)
    by: Selector = "output"

    def initialize(self) -> Any:
        # `runs[p - 1]` is how many outputs in a row have equalled the one `p` before them.
        return {"recent": [], "runs": []}

    def observe(self, memory: Any, loop: Loop, error: str | None) -> None:
        if error is None:
            self._note(memory, select(self.by, loop))

    def check(self, watch: Watch) -> str | None:
        if (period := cycle_length(watch.memory, self.window)) is None:
            return None
        length = watch.memory["runs"][period - 1] + period
        same = "output" if callable(self.by) else label(self.by)
        pattern = f"gave the same {same}" if period == 1 else f"went round a cycle of {period} outputs"
        return f"Stuck: the last {length} iterations {pattern}."

    def _note(self, memory: Any, value: Any) -> None:
        digest, recent, runs = fingerprint(value), memory["recent"], memory["runs"]
        if recent and len(recent[-1]) == format_1_digests.LENGTH:
            recent[:] = [digest if format_1_digests.matches(earlier, value) else earlier for earlier in recent]
        if digest in recent:
            runs += [0] * (len(recent) - len(runs))
            memory["runs"] = [run + 1 if earlier == digest else 0 for earlier, run in zip(recent, runs, strict=False)]
        elif runs:
            runs.clear()
        recent.insert(0, digest)
        del recent[self.max_period :]


def cycle_length(memory: Any, window: int, early: int = 0) -> int | None:
    """The length of the cycle, if a guard with `window` trips now, or would after `early` more repeats."""
    for period, run in enumerate(memory["runs"], 1):
        if run and run + period + early >= max(window, 2 * period):
            return period
    return None
