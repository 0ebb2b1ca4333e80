"""Steps one after another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from loopwright.core.api.agent import AgentLike, BaseAgent
from loopwright.core.api.context import Context


class SequentialAgent(BaseAgent):
    """Feeds each step's output to the next, and gives the last."""

    steps: Annotated[Sequence[AgentLike], AfterValidator(tuple)] = Field(min_length=1, kw_only=False)

    async def execute(self, input: Any, ctx: Context) -> Any:
        for step in self.steps:
            input = await ctx.call(step, input)
        return input

    def _last_step(self) -> Any:
        return self.steps[-1] if type(self) is SequentialAgent else None

    def _is_anonymous_sequence(self) -> bool:
        return "name" not in self.model_fields_set
