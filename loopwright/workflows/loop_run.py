"""One execution of a loop."""

from __future__ import annotations

import contextlib
import math
from typing import TYPE_CHECKING, Any

from loopwright.accumulators import Accumulator
from loopwright.conditions.base import as_condition
from loopwright.core import calling, engine, guarding
from loopwright.core.context import Context
from loopwright.core.events import Progress
from loopwright.core.loop import Loop
from loopwright.core.results import LoopResult, PassedError
from loopwright.core.scope import Scope
from loopwright.core.signals import GuardExit, LoopExit, Reason, StepFailed, Stopped
from loopwright.core.timer import Timer
from loopwright.core.usage import Meter
from loopwright.core.values import ATOMS, MISSING, copy_if_possible, copy_value
from loopwright.guards import MaxIterations
from loopwright.workflows.items import Items
from loopwright.workflows.loop_history import LoopHistory
from loopwright.workflows.loop_progress import progress

if TYPE_CHECKING:
    from loopwright.workflows.loop import LoopAgent

DEFAULT_LIMIT = 1000


class LoopRun:
    """The control flow of a loop, and everything that it remembers."""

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
        self.ctx._so_far = lambda: copy_if_possible(self._accumulated()) if self.has_output else MISSING
        elapsed = guarding.elapsed_before(self.ctx)
        self.loop = Loop(self.ctx, copy_value(input) if self.keeps else input, Timer(elapsed), self._accumulated)
        self.loop.params, self.loop._unmet = copy_value(agent.params), self._unmet
        self.scope.loop, self.scope.timers = self.loop, (*self.scope.timers, self.loop._timer)
        self.watches = guarding.start_watches(self.ctx, guards, elapsed, self.loop)
        self.counters = [watch for watch in self.watches if watch.guard.per_iteration]
        self.history = None if journal is None else LoopHistory(self, journal)

        self._is_root = ctx._agent_path == agent.name and agent.output_mapping is None
        self._body = calling.plan_of(agent.body)
        self._can_be_cut = len(self.counters) < len(self.watches)
        self._unsettled: tuple[Scope, int, Any, bool] | None = None
        """An iteration that a guard may yet cut short: its effects, and what the loop knew before it."""
        self._tests_until = self.until is not None and self.until.type != "fixed"
        self._reflects = bool(self.accumulator or self._tests_until or self.while_ is not None or self.counters)
        self._reflects = self._reflects or agent.adapt is not None or self._can_be_cut

    def _guards(self) -> list[guarding.Guard]:
        guards = list(self.outer.loop_guards)
        if self.agent.max_iterations is not None:
            guards.insert(0, MaxIterations(self.agent.max_iterations, action="exit"))
        around = [*guards, *(watch.guard for watch in self.outer.watches)]
        limited = any(guard._iteration_limit() is not None or guard._time_limit() for guard in around)
        if not (limited or self.bound is not None or (self.items is not None and self.items.size is not None)):
            guards.append(MaxIterations(DEFAULT_LIMIT))
        return guards

    async def run(self) -> Any:
        """Iterate to the end, and return the loop's output."""
        reason, leaving = None, None
        try:
            async with contextlib.AsyncExitStack() as stack:
                if self.items is not None:
                    await stack.enter_async_context(
                        self.items.reading(self.agent.prefetch * (self.agent.batch_size or 1))
                    )
                if self.history is not None:
                    await self.history.restore()
                reason = await guarding.within_deadlines(self.ctx, self.watches, self._repeat)
        except LoopExit as signal:
            reason = Reason("exit", f"{signal.path} ended the loop after {self.loop.iteration:,} iterations.")
            leaving = signal
        except GuardExit as signal:
            if signal.owner is not self.ctx:
                raise
            reason = await self._cut_short(signal.reason)
        except Stopped as signal:
            reason = signal.reason
            raise
        finally:
            output = self._finish(reason)
        if leaving is not None and leaving.loop is not self.loop:
            leaving.output = output if leaving.output is not None else None
            raise leaving
        if self.history is not None and leaving is None:
            self.history.record_end(reason)
        return output

    async def _repeat(self) -> Reason:
        loop, run, history = self.loop, self.scope.run, self.history
        bound = math.inf if self.bound is None else self.bound
        prepares = bool(self.items or self.while_ is not None or self.counters or history or self._can_be_cut)
        observed = run.telemetry.tracer is not None or run.telemetry.metered
        iterate = self._iterate_observed if observed else self._iterate
        reports = Progress in run.wanted
        while True:
            if (prepares or loop.iteration >= bound) and (reason := await self._prepare()):
                return reason
            try:
                reason = await iterate()
            except StepFailed as failure:
                if not (self.agent.continue_on_error and loop._before):
                    raise
                self._pass_over(failure)
                reason = None
            except LoopExit:
                if reports:
                    await run.emit(progress(self))
                raise
            if reports and not (history and history.is_replaying(loop.iteration - 1)):
                await run.emit(progress(self))
            if reason:
                return reason
            if history is not None:
                history.offer_checkpoint()

    async def _prepare(self) -> Reason | None:
        """Get the coming iteration's input, or say why there is none."""
        loop, items = self.loop, self.items
        if self.history is not None and (reason := self.history.before_iteration()):
            return reason
        if self.bound is not None and loop.iteration >= self.bound and not self._is_replaying():
            return Reason("fixed", f"Ran {loop.iteration:,} of {self.bound:,} iteration{'s' * (self.bound != 1)}.")
        if items is not None:
            if items.size is None:  # an item taken from a stream would be lost if the loop then ended
                await self._consult([watch for watch in self.counters if watch.guard.action == "exit"])
            if not await self._take_items(items):
                return Reason("exhausted", f"Went through all {items.taken:,} item{'s' * (items.taken != 1)}.")
        if self.while_ is not None:
            try:
                holds = await self.while_.holds(self.memory["while"], loop)
            except Exception as error:
                raise calling.failure_at(loop._context(), error) from _cause(error)
            if not holds and not self._is_replaying():
                return self.while_._reason(self.memory["while"], loop, False)
        await self._consult(self.counters)
        if self._can_be_cut:
            self._unsettled = self.scope.isolated(), loop.iteration, loop.output, self.has_output
            loop._scope = self._unsettled[0]
        return None

    async def _take_items(self, items: Items) -> bool:
        size = self.loop.params.get("batch_size", self.agent.batch_size)
        if size is not None and (not hasattr(size, "__index__") or size < 1):
            raise ValueError(f"params['batch_size'] must be a whole number from 1, not {size!r}")
        if size is not None and self.agent.batch_size is None and "batch_size" not in self.agent.params:
            raise ValueError("`adapt` set a batch_size, but the loop does not take batches: give it a `batch_size`")
        taken = await items.take(size or 1)
        if self.history is not None:
            self.history.note_items(taken)
        if taken:
            self.loop.input = taken if size else taken[0]
            self.value = copy_value(self.loop.input) if self.keeps else self.loop.input
        return bool(taken)

    async def _consult(self, watches: list[guarding.Watch]) -> None:
        for watch in watches:
            if watch.guard.check(watch) is not None:
                await watch.between_iterations(self._is_replaying)

    async def _iterate(self) -> Reason | None:
        """Run the body once. Return why the loop ends, if `until` says that it does."""
        loop = self.loop
        body = self.ctx._active = Context(self.ctx, self._body, loop.iteration, loop._scope)
        try:
            output = await calling.invoke(body, self.value)
        except LoopExit as leaving:
            self.stage = body._step
            if leaving.output is None:
                loop.iteration += 1
            else:
                self._keep(leaving.output)
                await self._reflect(ending=True)
            raise
        self.stage = body._step
        self._keep(output)
        reason = await self._reflect(ending=False) if self._reflects else None
        loop._before = True
        loop.input = loop.output
        return reason

    async def _iterate_observed(self) -> Reason | None:
        telemetry, started = self.scope.run.telemetry, engine.now()
        if self._is_replaying():
            return await self._iterate()
        try:
            if telemetry.tracer is None:
                return await self._iterate()
            with telemetry.iteration_span(self.loop.name, self.loop.iteration):
                return await self._iterate()
        finally:
            if telemetry.metered:
                telemetry.iteration_took(self.loop.name, engine.now() - started)

    def _keep(self, output: Any) -> None:
        loop = self.loop
        loop._before = False
        loop.output = copy_value(output) if self.keeps and type(output) not in ATOMS else output
        loop.iteration += 1
        self.value, self.has_output = output, True

    async def _reflect(self, *, ending: bool) -> Reason | None:
        """Take in an iteration that succeeded, and decide on the next."""
        loop, until, memory = self.loop, self.until, self.memory
        try:
            if until is not None and self.agent._judges_first:
                await until._judge(memory["until"], loop)
            if self.accumulator is not None:
                self.total = self.accumulator._add(self.total, loop)
            self._settle()
            if ending or (self.history is not None and self.history.ends_here()):
                return None
            for watch in self.counters:
                watch.guard.observe(watch.memory, loop, self._complaint())
            if self.while_ is not None:
                self.while_.observe(memory["while"], loop)
            if until is not None and self._tests_until:
                until.observe(memory["until"], loop)
                if await until.holds(memory["until"], loop) and not self._is_replaying():
                    return until._reason(memory["until"], loop, True)
            if self.agent.adapt is not None and loop.iteration != self.bound:
                await self._adapt(self.agent.adapt)
        except Exception as error:
            raise calling.failure_at(loop._context(), error) from _cause(error)
        return None

    def _complaint(self) -> str | None:
        """What went wrong in an iteration that returned, for the guards."""
        return None

    async def _adapt(self, adapt: Any) -> None:
        params = await self.loop._decide(lambda: adapt(self.loop))
        if not isinstance(params, dict):
            raise TypeError(f"`adapt` must return the next params as a dict, not {type(params).__name__}")
        self.loop.params = copy_value(params)

    def _pass_over(self, failure: StepFailed) -> None:
        loop = self.loop
        assert self.ctx._active is not None
        self.ctx._active._handled(failure, passed_over=True)
        self._settle()
        self.scope.errors.append(PassedError(failure.path, loop.iteration, copy_value(loop.input), failure.summary))
        loop.iteration += 1
        self.value = copy_value(loop.input)
        for watch in self.counters:
            watch.guard.observe(watch.memory, loop, failure.summary)

    def _settle(self) -> None:
        if self._unsettled is not None:
            self.scope.absorb(self._unsettled[0])
            self._unsettled, self.loop._scope = None, self.scope

    async def _cut_short(self, reason: Reason) -> Reason:
        """End on a guard's `exit`, as if the unfinished iteration had never begun."""
        if self._unsettled is not None:
            _, self.loop.iteration, self.loop.output, self.has_output = self._unsettled
            self._unsettled, self.loop._scope = None, self.scope
        if reason.type == MaxIterations.type and self._unmet():
            await self.scope.run.warn(self.ctx.path, self.ctx._agent_path, reason)
        return reason

    def _finish(self, reason: Reason | None) -> Any:
        """Hand the loop's effects on, however it ended, and return its output."""
        self._settle()
        # The output goes on to a step that may change it, so the result keeps a copy.
        output, last = self._accumulated(), self.loop.output
        if self.keeps:
            output, accumulated = copy_value(output), output if self.accumulator is None else copy_value(output)
        else:
            accumulated = output if self._is_root else copy_if_possible(output)
            last = accumulated if self.has_output else None
        self.scope.note_loop(self.ctx._agent_path, self._result(reason, last, accumulated))
        if self.history is not None:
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

    def _unmet(self) -> str:
        """Why the loop's own conditions would have gone on."""
        sentences = []
        if self.until is not None and self.has_output:
            sentences.append(self.until.explain(self.memory["until"], self.loop, False))
        if self.while_ is not None:
            sentences.append(self.while_.explain(self.memory["while"], self.loop, True))
        if self.items is not None and self.items.size is not None:
            sentences.append(f"Some of the {self.items.size:,} items were not reached.")
        return " ".join(sentences)

    def _is_replaying(self) -> bool:
        """Whether the run had already gone on from here. If so, no change of limits can end the loop here."""
        return self.history is not None and self.history.is_replaying(self.loop.iteration)


def _cause(error: Exception) -> BaseException | None:
    return error.__cause__ if isinstance(error, StepFailed) else error
