"""What one execution of a loop remembers, and the result that it makes of that."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from loopwright.accumulators import Accumulator
from loopwright.conditions.base import as_condition
from loopwright.core.api.context import Context
from loopwright.core.base.interrupts import Reason
from loopwright.core.base.results import LoopResult
from loopwright.core.base.usage import Meter
from loopwright.core.execution import guard_enforcement
from loopwright.core.execution.scope import Scope
from loopwright.core.runtime.timer import Timer
from loopwright.core.strategies.guard import Guard
from loopwright.core.strategies.loop import Loop
from loopwright.core.values.copying import ATOMS, MISSING, copy_if_possible, copy_value
from loopwright.guards import MaxIterations
from loopwright.workflows.items import Items

if TYPE_CHECKING:
    from loopwright.workflows.loop import LoopAgent

DEFAULT_LIMIT = 1000


class LoopState:
    """A running loop's data. `LoopRun` adds the control flow."""

    def __init__(self, agent: LoopAgent, input: Any, ctx: Context) -> None:
        self.agent = agent
        self.outer = outer = ctx._scope
        self.items = None if agent.over is None else Items.of(agent.over, input, ctx)
        self.until = None if agent.until is None else as_condition(agent.until)
        self.while_ = None if agent.while_ is None else as_condition(agent.while_)
        self.memory = {
            name: c.initialize() for name, c in (("until", self.until), ("while", self.while_)) if c is not None
        }
        self.accumulator = agent.accumulator if isinstance(agent.accumulator, Accumulator) else None
        self.total: Any = None if self.accumulator is None else self.accumulator.initialize()
        self.bound = None if self.until is None else self.until._bound()
        self.has_output = False
        self.value = input
        """The coming iteration's input, which the body will own."""
        self.stage: str | None = None

        journal, guards = outer.run.journal, self._guards()
        self.keeps = agent._looks_back or journal is not None or bool(outer.watches)
        self.keeps = self.keeps or any(not isinstance(guard, MaxIterations) for guard in guards)
        # A checkpoint holds the loop's own effects, so in a stored run they are kept apart until the loop ends.
        self.scope = (outer if journal is None else outer.isolated()).but(meter=Meter(outer.meter), loop_guards=())
        self.ctx = ctx._active = ctx._aside("", self.scope)
        self.ctx._so_far = lambda: copy_if_possible(self._provisional()) if self.has_output else MISSING
        elapsed = guard_enforcement.elapsed_before(self.ctx)
        # With `over` the body never gets the input, which may be a stream that cannot be copied.
        initial = copy_value(input) if self.keeps and self.items is None else input
        self.loop = Loop(self.ctx, initial, Timer(elapsed), self._accumulated)
        self.loop.params, self.loop._unmet = copy_value(agent.params), self._unmet
        self.scope.loop, self.scope.timers = self.loop, (*self.scope.timers, self.loop._timer)
        self.watches = guard_enforcement.start_watches(self.ctx, guards, elapsed, self.loop)
        self.counters = [watch for watch in self.watches if watch.guard.per_iteration]
        self._is_root = ctx._agent_path == agent.name and agent.output_mapping is None
        self._unsettled: tuple[Scope, int, Any, bool] | None = None
        """An iteration that a guard may yet cut short: its effects, and what the loop knew before it."""

    def _guards(self) -> list[Guard]:
        guards = list(self.outer.loop_guards)
        if self.agent.max_iterations is not None:
            guards.insert(0, MaxIterations(self.agent.max_iterations, action="exit"))
        around = [*guards, *(watch.guard for watch in self.outer.watches)]
        limited = any(guard._iteration_limit() is not None or guard._time_limit() for guard in around)
        if not (limited or self.bound is not None or (self.items is not None and self.items.size is not None)):
            guards.append(MaxIterations(DEFAULT_LIMIT))
        return guards

    def _keep(self, output: Any) -> None:
        loop = self.loop
        loop._before = False
        loop.output = copy_value(output) if self.keeps and type(output) not in ATOMS else output
        loop.iteration += 1
        self.value, self.has_output = output, True

    def _hold_effects(self) -> None:
        """Keep the coming iteration's effects apart, until `_settle` takes them or `_roll_back` drops them."""
        self._unsettled = self.scope.isolated(), self.loop.iteration, self.loop.output, self.has_output
        self.loop._scope = self._unsettled[0]

    def _settle(self) -> None:
        if self._unsettled is not None:
            self.scope.absorb(self._unsettled[0])
            self._unsettled, self.loop._scope = None, self.scope

    def _roll_back(self) -> None:
        if self._unsettled is not None:
            _, self.loop.iteration, self.loop.output, self.has_output = self._unsettled
            self._unsettled, self.loop._scope = None, self.scope

    def _finish(self, reason: Reason | None, output: Any) -> Any:
        """Hand the loop's effects on, however it ended, and return its output."""
        self._settle()
        # The output goes on to a step that may change it, so the result keeps a copy.
        last = self.loop.output
        if self.keeps:
            accumulated = output if self.accumulator is None else copy_if_possible(output)
            output = copy_if_possible(output)
        else:
            accumulated = output if self._is_root else copy_if_possible(output)
            last = accumulated if self.has_output else None
        self.scope.note_loop(self.ctx._agent_path, self._result(reason, last, accumulated))
        if self.scope.run.journal is not None:
            self.outer.absorb(self.scope)
        if reason is not None:
            self.scope.run.telemetry.loop_ended(self.loop.iteration, reason.type)
        return output

    def _result(self, reason: Reason | None, last: Any, accumulated: Any) -> LoopResult:
        kind, message = reason or (None, "")
        return LoopResult(self.loop.iteration, kind, message, last, accumulated, self.loop._depth, self.loop.usage)

    def _accumulated(self) -> Any:
        last = self.loop.output if self.has_output else self.loop.initial
        return last if self.accumulator is None else self.accumulator._result(self.total, last)

    def _provisional(self) -> Any:
        """The output of an interrupted loop. An error from finalizing early must not hide why it ended."""
        try:
            return self._accumulated()
        except Exception:
            return None

    def _unmet(self) -> str:
        """Why the loop's own conditions would have gone on."""
        sentences = []
        if self.until is not None and self.has_output:
            sentences.append(self.until.explain(self.memory["until"], self.loop, False))
        elif self.until is not None and self.loop.iteration:
            sentences.append("No iteration succeeded.")
        if self.while_ is not None:
            sentences.append(self.while_.explain(self.memory["while"], self.loop, True))
        if self.items is not None and self.items.size is not None:
            sentences.append(f"Some of the {self.items.size:,} items were not reached.")
        return " ".join(sentences)
