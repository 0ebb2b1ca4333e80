"""A `Loop` that belongs to a call, and the guarded forms in which users' code is given it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from loopwright.core.base.usage import NO_USAGE, Usage
from loopwright.core.definitions.fields import maybe_await
from loopwright.core.execution import evidence
from loopwright.core.journal.addresses import AFTER, BEFORE
from loopwright.core.runtime.timer import Timer
from loopwright.core.state.view import State
from loopwright.core.strategies.loop import Loop
from loopwright.core.values.copying import copy_value

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call


class LoopFrame(Loop):
    """The loop that runs in `ctx`."""

    _is_independent = False
    """Whether its iterations are samples, which share nothing."""
    _holds_a_vote = False
    _stage: str | None = None
    _metric: float | None = None
    _cannot_repeat = False
    """Whether a stored step that is not repeatable has finished in it."""
    _total_read_at = -1
    """The last iteration in which `accumulated` was read."""
    _between: tuple[str, Any] | None = None
    _sample_usage = NO_USAGE
    """What the sample that counted last had spent. `usage` includes those that run ahead."""
    _on_call: Callable[[Any, Any, Usage], None] | None = None
    """Told the input, the output and the cost of each call that a condition makes."""

    def __init__(self, ctx: Call, initial: Any, timer: Timer, accumulated: Callable[[], Any]) -> None:
        super().__init__(ctx._plan.name, initial)
        self._ctx = ctx
        self._is_recorded = ctx._scope.run.journal is not None
        self._scope = ctx._scope
        self._outer: LoopFrame | None = ctx._scope.loop
        self._depth: int = 0 if self._outer is None else self._outer._depth + 1
        self._timer = timer
        self._accumulated = accumulated

    @property
    def accumulated(self) -> Any:
        self._total_read_at = self.iteration
        return self._accumulated()

    @cached_property
    def _digested_logs(self) -> dict[int, Any]:
        return {}

    @property
    def elapsed(self) -> float:
        return self._timer.elapsed

    @property
    def usage(self) -> Usage:
        return self._scope.meter.total

    @property
    def state(self) -> Mapping[str, Any]:
        return self._scope.state

    async def call(self, agent: Any, value: Any = None) -> Any:
        ctx = self._context()
        scope = ctx._scope = ctx._scope.metered()
        output = await ctx.call(agent, value)
        if self._on_call is not None:
            self._on_call(value, output, scope.meter.total)
        return output

    async def decide(self, choose: Callable[[], Any], *, key: str | None = None) -> Any:
        if not self._is_recorded:
            return await maybe_await(choose())
        ctx = self._context()
        return await ctx.decide(evidence.noting_totals(ctx, self, choose), key=key)

    def _report(self, stage: str | None, metric: float | None) -> None:
        self._stage = self._stage if stage is None else stage
        self._metric = self._metric if metric is None else float(metric)

    def _context(self) -> Any:
        """The `Context` for decisions and model calls made between two iterations."""
        if self._is_independent:  # they rest on all the samples so far, so they lie outside any one's path
            mark = f"{BEFORE}{self.iteration}" if self._before else f"{AFTER}{self.iteration - 1}"
        else:
            mark = f"{self.iteration}{BEFORE}" if self._before else f"{self.iteration - 1}/{AFTER}"
        if self._between is None or self._between[0] != mark:
            self._between = mark, self._ctx._subcall(mark, self._scope)
        self._between[1]._scope = self._scope
        return self._between[1]

    @cached_property
    def _for_predicates(self) -> Loop:
        strict = _NotAValue.__new__(_NotAValue)
        strict.__dict__ = self.__dict__
        return strict


class _NotAValue(LoopFrame):
    """Refuses to pass for the output. Else `lambda done: done` would always hold, and `lambda x: x == 3` never."""

    def _refuse(self, *_: Any) -> Any:
        raise TypeError(
            "a condition is given `loop`, not a value: write lambda loop: loop.output (under `while`, loop.input)"
        )

    def __eq__(self, other: object) -> bool:
        return self.__dict__ is other.__dict__ if isinstance(other, Loop) else bool(self._refuse())

    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __len__ = __getitem__ = __contains__ = __abs__ = __float__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __mod__ = _refuse
    __hash__ = Loop.__hash__


class LoopView:
    """A loop as a step sees it. A step may pass on or change whatever it holds, so it gets copies."""

    __slots__ = ("_loop",)

    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def __getattr__(self, name: str) -> Any:
        if name in ("call", "decide"):
            raise AttributeError(f"loop.{name} is for conditions: in a step, use ctx.{name}")
        value = getattr(self._loop, name)
        return State(value) if name == "state" else value if name == "usage" else copy_value(value)
