"""A fixed number of iterations."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import Field

from loopwright.core.definitions.fields import Count
from loopwright.core.strategies.condition import Condition
from loopwright.core.strategies.loop import Loop


class Fixed(Condition):
    """True once this many iterations have finished, failed ones included."""

    _only_computes: ClassVar[bool] = True

    iterations: Count = Field(kw_only=False)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        return loop.iteration >= self.iterations

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        return f"Ran {loop.iteration:,} of {self.iterations:,} iteration{'s' * (self.iterations != 1)}."

    def evidence(self, memory: Any) -> dict[str, Any]:
        return {"limit": self.iterations}

    def _bound(self) -> int:
        return self.iterations
