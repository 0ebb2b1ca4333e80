"""`LoopAgent`: a loop's definition."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from loopwright.accumulators import Accumulator
from loopwright.conditions.base import ConditionLike, as_condition
from loopwright.core.api.agent import AgentLike, BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.definitions.definition import may_read
from loopwright.core.definitions.fields import Count, Function, Positive
from loopwright.workflows.items import Over
from loopwright.workflows.loop_checks import check_loop, not_a_list
from loopwright.workflows.loop_run import LoopRun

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
    """

    _repeats: ClassVar[bool] = True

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

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        check_loop(self)
        return self

    async def execute(self, input: Any, ctx: Context) -> Any:
        return await LoopRun(self, input, ctx).run()

    def _has_loop(self) -> bool:
        return True

    @cached_property
    def _looks_back(self) -> bool:
        """Whether anything might need an output after the next iteration has had the chance to change it."""
        conditions = (self.until, self.while_)
        return (
            self.continue_on_error
            or self.accumulator is not None
            or self.adapt is not None
            or may_read((self.body, conditions), "loop")
            or may_read(conditions, "input")
        )

    @cached_property
    def _judges_first(self) -> bool:
        """Whether a judge must see every iteration at once, because an accumulator or a metric reads its verdict."""
        until = None if self.until is None else as_condition(self.until)
        return until is not None and (until._needs_verdict() or may_read(self.accumulator, "verdict"))
