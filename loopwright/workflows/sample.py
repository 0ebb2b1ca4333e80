"""One agent on one input, again and again."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from loopwright.core.api.agent import AgentLike, BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.definitions.fields import Count, Positive
from loopwright.workflows.loop import Accumulators, Until, check_modes


class SampleAgent(BaseAgent):
    """Runs `body` on the same input until `until` holds. The output is the `accumulator`'s.

    Up to `concurrency` samples run at once, but they count in the order that they started, so the result does not
    depend on it. Samples share no state, and only the writes of the one that is returned are kept.
    """

    is_loop: ClassVar[bool] = True

    body: AgentLike = Field(kw_only=False)
    until: Until = None
    max_iterations: Count | None = None
    concurrency: Positive = 1
    accumulator: Accumulators = None
    continue_on_error: bool = False

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        check_modes(self.until, None, self.accumulator)
        return self

    async def execute(self, input: Any, ctx: Context) -> Any:
        async with ctx.iterate(
            input,
            until=self.until,
            max_iterations=self.max_iterations,
            concurrency=self.concurrency,
            accumulator=self.accumulator,
            continue_on_error=self.continue_on_error,
        ) as run:
            while await run.step(self.body):
                pass
        return run.result
