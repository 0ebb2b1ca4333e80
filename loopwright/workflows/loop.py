"""`LoopAgent`: a loop's definition."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from loopwright.accumulators import Accumulator
from loopwright.core.api.agent import AgentLike, BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.definitions.added_members import added_option
from loopwright.core.definitions.definition import may_read
from loopwright.core.definitions.fields import Count, Function, Positive
from loopwright.core.execution.items import Over
from loopwright.core.strategies.condition import ConditionLike
from loopwright.core.strategies.loop import Loop
from loopwright.core.values.copying import copy_value
from loopwright.workflows.loop_validation import check_loop, not_a_list

if TYPE_CHECKING:
    Until = ConditionLike | Sequence[ConditionLike] | None
    While = ConditionLike | None
    Accumulators = Accumulator | Mapping[str, Accumulator] | None
else:
    Until = ConditionLike | None
    While = Annotated[ConditionLike | None, BeforeValidator(not_a_list)]
    Accumulators = Accumulator | None


class LoopAgent(BaseAgent):
    """Runs `body` again and again, feeding each output back in, or taking the items of `over` one by one.

    `until` is tested after each iteration and `while_` before each. The output is the `accumulator`'s, by default the
    last. `adapt(loop)` runs between iterations and returns the next `loop.params`, which start as `params`.
    `accelerate` extrapolates each input from past iterations, to reach a fixed point of numbers in fewer of them.
    """

    is_loop: ClassVar[bool] = True

    body: AgentLike = Field(kw_only=False)
    until: Until = None
    while_: While = Field(default=None, validation_alias=AliasChoices("while", "while_"))
    over: Over = None
    batch_size: Positive | None = None
    prefetch: Count = 0
    max_iterations: Count | None = None
    accumulator: Accumulators = None
    continue_on_error: bool = False
    checkpoint_interval: Positive | None = None
    adapt: Function | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    accelerate: bool = False

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        check_loop(self)
        if added_option(self, "accelerate") and (self.over is not None or self.adapt is not None):
            raise ValueError(
                "`accelerate` looks for the fixed point of one function that is fed its own output, so it does not go "
                f"with `{'adapt' if self.over is None else 'over'}`: remove one of them"
            )
        return self

    async def execute(self, input: Any, ctx: Context) -> Any:
        extra: dict[str, Any] = {}
        if accelerates := added_option(self, "accelerate"):
            from loopwright.workflows import acceleration  # it imports numpy

            extra = {"memory": acceleration.initial(), "accelerated": True}
        async with ctx.iterate(
            input,
            until=self.until,
            while_=self.while_,
            over=self.over,
            batch_size=self.batch_size,
            prefetch=self.prefetch,
            max_iterations=self.max_iterations,
            accumulator=self.accumulator,
            continue_on_error=self.continue_on_error,
            checkpoint_interval=self.checkpoint_interval,
            params=self.params,
            **extra,
        ) as run:
            body, adapt = self.body, self.adapt
            if accelerates:
                await acceleration.drive(run, body)
            else:
                while await run.step(body):
                    if adapt is not None and not run.is_ending:
                        run.loop.params = await _next_params(adapt, run.loop)
        return run.result

    @cached_property
    def _looks_back(self) -> bool:
        conditions = (self.until, self.while_)
        return (
            self.continue_on_error
            or added_option(self, "accelerate")
            or self.accumulator is not None
            or self.adapt is not None
            or may_read((self.body, conditions), "loop")
            or may_read(conditions, "input")
        )


async def _next_params(adapt: Function, loop: Loop) -> Any:
    params = await loop.decide(lambda: adapt(loop), key="adapt")
    if not isinstance(params, dict):
        raise TypeError(f"`adapt` must return the next params as a dict, not {type(params).__name__}")
    return copy_value(params)
