"""One of several agents, chosen at run time."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from loopwright.core.api.agent import AgentLike, BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.errors import LoopwrightError
from loopwright.core.definitions.fields import Computed, maybe_await
from loopwright.core.values.copying import copy_value


class BranchAgent(BaseAgent):
    """Runs the case whose key equals `select`: an expression, or a function of the input, which may be async.

    With no such case it runs `default`, and with no default it fails.
    """

    select: Computed = Field(kw_only=False)
    cases: Annotated[Mapping[Any, AgentLike], AfterValidator(dict)] = Field(default_factory=dict)
    default: AgentLike | None = None

    @model_validator(mode="after")
    def _has_cases(self) -> Self:
        if not self.cases:
            raise ValueError("a branch needs `cases`: a dict from each value of `select` to an agent")
        return self

    async def execute(self, input: Any, ctx: Context) -> Any:
        position = await ctx.decide(lambda: self._choose(input, ctx))
        chosen = self.default if position is None else list(self.cases.values())[position]
        assert chosen is not None
        return await ctx.call(chosen, input)

    async def _choose(self, input: Any, ctx: Context) -> int | None:
        if isinstance(self.select, str):
            value = ctx.evaluate(self.select, input)
        else:
            value = await maybe_await(self.select(copy_value(input)))
        if getattr(value, "shape", None) == ():  # a numpy scalar
            value = value.item()
        keys = list(self.cases)
        # JSON can only spell a key as text, so `true`, `3` and `null` also match "true", "3" and "null".
        for candidate in (value, json.dumps(value) if value is None or isinstance(value, int | float) else value):
            if candidate in keys:
                return keys.index(candidate)
        if self.default is None:
            raise LoopwrightError(f"`select` gave {value!r}, and the cases are {keys}: add that case, or a `default`")
        return None
