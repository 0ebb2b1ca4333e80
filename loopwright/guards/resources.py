"""Limits on the process's memory and CPU."""

from __future__ import annotations

import time
from typing import Any, Self

from pydantic import Field, model_validator

from loopwright.core.base.usage import UsageEstimate
from loopwright.core.runtime import engine
from loopwright.core.strategies.guard import Guard, LeafWatch, Watch

_SAMPLE_EVERY = 0.01
_LONGEST_REST = 5.0


class Resources(Guard):
    """Trips when the process holds more than `memory_mb`, and slows the run to `cpu_percent` of one core.

    Both are sampled before a leaf starts, at most every 10 ms.
    """

    memory_mb: float | None = Field(default=None, gt=0)
    cpu_percent: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.memory_mb is None and self.cpu_percent is None:
            raise ValueError("give a limit: memory_mb or cpu_percent")
        return self

    def initialize(self) -> Any:
        now = engine.now()
        return {"due": now, "wall": now, "cpu": time.process_time(), "rest_until": 0.0}

    def check(self, watch: Watch) -> str | None:
        if self.memory_mb is None:
            return None
        import psutil

        held, limit = psutil.Process().memory_info().rss / 2**20, self.memory_mb * watch.allowances
        return f"The process holds {held:,.0f} MB, over the limit of {limit:,.0f} MB." if held > limit else None

    async def _admit(self, watch: LeafWatch, leaf: str, need: UsageEstimate | None) -> str | None:
        sample, now = watch.memory, engine.now()
        if now < sample["due"]:
            return None
        if self.cpu_percent is not None:
            if now >= sample["rest_until"]:
                cpu = time.process_time()
                owed = min((cpu - sample["cpu"]) * 100 / self.cpu_percent - (now - sample["wall"]), _LONGEST_REST)
                sample["cpu"] = cpu
                sample["wall"] = sample["rest_until"] = now + max(owed, 0.0)
            await engine.sleep(sample["rest_until"] - now)  # parallel branches share one rest
        problem = self.check(watch)
        if problem is None or self.action == "warn":
            sample["due"] = engine.now() + _SAMPLE_EVERY
        return problem
