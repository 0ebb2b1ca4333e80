"""`LoopAgent`: a loop's definition, and the options that are valid apart but not together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, Unpack, overload

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from loopwright.accumulators import Accumulator, Best
from loopwright.conditions import Condition, Consensus, Convergence, Fixed, Plateau
from loopwright.core.api.agent import AgentLike, BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.generic import Output
from loopwright.core.definitions.added_members import added_option
from loopwright.core.definitions.definition import flattened, is_thread_neutral, may_read
from loopwright.core.definitions.fields import Count, Function, Positive
from loopwright.core.definitions.over import Over
from loopwright.core.loops.iterations import repeat
from loopwright.core.strategies.condition import ConditionLike, parts_of
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.tally import VOTES_FEED_BACK
from loopwright.core.values.copying import copy_value


def _not_a_list(value: Any) -> Any:
    if isinstance(value, list | tuple):
        raise ValueError("a list under `while` could mean any or all: write {type: all, conditions: [...]}, or use &")
    return value


if TYPE_CHECKING:
    from loopwright.core.api.keywords import Step, T
    from loopwright.workflows.keywords import AnyLoopKeywords, LoopKeywords, Polymorphic

    Until = ConditionLike | Sequence[ConditionLike] | None
    While = ConditionLike | None
    Accumulators = Accumulator | Mapping[str, Accumulator] | None
else:
    Until = ConditionLike | None
    While = Annotated[ConditionLike | None, BeforeValidator(_not_a_list)]
    Accumulators = Accumulator | None


class LoopAgent(BaseAgent[Output]):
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

    if TYPE_CHECKING:

        @overload
        def __init__(self: LoopAgent, body: Polymorphic, **options: Unpack[AnyLoopKeywords]) -> None: ...
        @overload
        def __init__(self, body: Step[Output], **options: Unpack[LoopKeywords]) -> None: ...
        @overload
        def __init__(self: LoopAgent, body: Step[T], **options: Unpack[AnyLoopKeywords]) -> None: ...
        def __init__(self, *args: Any, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        until, while_, bests = parts_of(self.until), parts_of(self.while_), list(_bests(self.accumulator))
        if self.over is None and (self.batch_size or self.prefetch):
            raise ValueError('`batch_size` and `prefetch` need `over`: for the loop\'s own input, write over="input"')
        if any(isinstance(part, Fixed) for part in while_):
            raise ValueError("Fixed is false until its count is reached, so it belongs under `until`, not `while`")
        if isinstance(self.while_, Convergence | Plateau):
            name = type(self.while_).__name__
            raise ValueError(f"{name} is false at first, so no iteration would run: it belongs under `until`")
        if _has_judge(while_) and not _has_judge(until) and any(map(_ranks_outputs_by_verdict, bests)):
            raise ValueError(
                "a judge under `while` scores the coming input, so Best would give each output the score of the "
                'one before: put the judge under `until`, or set keep="input"'
            )
        if self.over is None and any(isinstance(part, Consensus) for part in (*until, *while_)):
            raise ValueError(f"{VOTES_FEED_BACK} (in YAML, `type: sample`)")
        check_modes(self.until, self.while_, self.accumulator)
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
            elif adapt is None:
                await repeat(run, body, is_thread_neutral=self._has_thread_neutral_parts)
            else:
                while await run.step(body):
                    if not run.is_ending:
                        run.loop.params = await _next_params(adapt, run.loop)
        return run.result

    @cached_property
    def _has_thread_neutral_parts(self) -> bool:
        return is_thread_neutral((self.body, self.until, self.while_, self.accumulator))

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


def check_modes(until: Any, while_: Any, accumulator: Any) -> None:
    """Raise `ValueError` if a `Plateau` and a `Best` disagree on which way is better."""
    for plateau in (part for part in (*parts_of(until), *parts_of(while_)) if isinstance(part, Plateau)):
        if any(_disagree_by_default(plateau, best) for best in _bests(accumulator)):
            raise ValueError(
                "Plateau and Best follow the same metric, but one takes lower as better and the other higher, so the "
                'loop would give its worst iteration: give both the same `mode`, "min" or "max"'
            )


def _bests(accumulator: Any) -> Iterator[Best]:
    if isinstance(accumulator, Best):
        yield accumulator
    elif isinstance(accumulator, Accumulator):
        for member in flattened([getattr(accumulator, field) for field in type(accumulator).model_fields]):
            yield from _bests(member)


def _has_judge(parts: list[Condition]) -> bool:
    return any(part.type == "llm" for part in parts)


def _ranks_outputs_by_verdict(best: Best) -> bool:
    return best.keep == "output" and isinstance(best.by, str) and "loop.verdict" in best.by


def _disagree_by_default(plateau: Plateau, best: Best) -> bool:
    first, second = (m.removeprefix("output.") if isinstance(m, str) else m for m in (plateau.metric, best.by))
    is_meant = "mode" in plateau.model_fields_set and "mode" in best.model_fields_set
    return first == second and plateau.mode != best.mode and not is_meant
