"""A condition made from an expression or a function."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from loopwright.core.definitions.fields import Computed, maybe_await
from loopwright.core.expressions.templates import expression
from loopwright.core.strategies.condition import Condition
from loopwright.core.strategies.loop import Loop, names_of


class Conditional(Condition):
    """True when `test` is: an expression, or a function of `loop`, which may be async."""

    test: Computed = Field(kw_only=False)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        return bool(await (loop.decide(lambda: self._answer(loop)) if loop._is_recorded else self._answer(loop)))

    async def _answer(self, loop: Loop) -> bool:
        test = self.test
        answer = expression(test)(names_of(loop)) if isinstance(test, str) else test(loop._for_predicates)
        return answer if type(answer) is bool else bool(await maybe_await(answer))

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        name = getattr(self.test, "__name__", "<lambda>")
        subject = f"`{self.test}`" if isinstance(self.test, str) else "The test" if name == "<lambda>" else f"`{name}`"
        return f"{subject} was {str(held).lower()} after {loop.iteration:,} iteration{'s' * (loop.iteration != 1)}."

    def _needs_verdict(self) -> bool:
        return False  # it reads the verdict in its turn, left to right
