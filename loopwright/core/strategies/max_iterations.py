"""A limit on iterations."""

from __future__ import annotations

from typing import ClassVar

from pydantic import Field

from loopwright.core.definitions.fields import Count
from loopwright.core.strategies.guard import Guard, Watch


class MaxIterations(Guard):
    """Trips when a loop would start more than `n` iterations."""

    per_iteration: ClassVar[bool] = True

    n: Count = Field(kw_only=False)

    def check(self, watch: Watch) -> str | None:
        assert watch.loop is not None
        limit = max(self.n * watch.allowances, watch.allowances - 1)
        if watch.loop.iteration < limit:
            return None
        return f"Reached the limit of {limit:,} iteration{'s' * (limit != 1)}. {watch.loop._unmet()}".strip()

    def _iteration_limit(self) -> int | None:
        return None if self.action == "warn" else self.n
