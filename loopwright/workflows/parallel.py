"""Several agents on one input, at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from loopwright.core.api.agent import AgentLike, BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.definitions.fields import PlainFunction, Positive


class ParallelAgent(BaseAgent):
    """Gives `{name: output}` in declared order. With `first=n` it ends at `n` successes, and gives only those.

    `reducers` maps a key of the state to a function `(merged, value)` that combines what two branches wrote there.
    With a third parameter, `before`, it also gets the value at the fork.
    """

    agents: Annotated[Sequence[AgentLike], AfterValidator(tuple)] = Field(min_length=1, kw_only=False)
    concurrency: Positive | None = None
    first: Positive | None = None
    reducers: dict[str, PlainFunction] = Field(default_factory=dict)
    continue_on_error: bool = False

    @model_validator(mode="after")
    def _can_reach_first(self) -> Self:
        if self.first is not None and self.first > len(self.agents):
            raise ValueError(f"first={self.first} can never be reached with {len(self.agents)} agents")
        return self

    async def execute(self, input: Any, ctx: Context) -> Any:
        return await ctx.gather(
            {BaseAgent.model_validate(agent).name: (agent, input) for agent in self.agents},
            concurrency=self.concurrency,
            first=self.first,
            reducers=self.reducers,
            continue_on_error=self.continue_on_error,
        )
