"""One execution of a loop."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from loopwright.core.api.context import Context
from loopwright.core.base.events import Progress
from loopwright.core.base.interrupts import GuardExit, LoopExit, Reason, StepFailed, Stopped
from loopwright.core.base.results import PassedError
from loopwright.core.execution import guard_enforcement, invocation
from loopwright.core.runtime import engine
from loopwright.core.values.copying import MISSING, copy_value
from loopwright.guards import MaxIterations
from loopwright.workflows.items import Items
from loopwright.workflows.loop_history import LoopHistory
from loopwright.workflows.loop_progress import progress
from loopwright.workflows.loop_samples import LoopSamples
from loopwright.workflows.loop_state import LoopState
from loopwright.workflows.loop_trial import LoopTrial

if TYPE_CHECKING:
    from loopwright.workflows.loop import LoopAgent


class LoopRun(LoopState):
    """The control flow of a loop."""

    def __init__(self, agent: LoopAgent, input: Any, ctx: Context) -> None:
        super().__init__(agent, input, ctx)
        journal = self.scope.run.journal
        self.history = None if journal is None else LoopHistory(self, journal)
        self._samples: LoopSamples | None = None
        self._trial: LoopTrial | None = None
        self._body = invocation.plan_of(agent.body)
        self._can_be_cut = len(self.counters) < len(self.watches)
        self._tests_until = self.until is not None and self.until.type != "fixed"
        self._reflects = bool(self.accumulator or self._tests_until or self.while_ is not None or self.counters)
        self._reflects = self._reflects or agent.adapt is not None or self._can_be_cut

    async def run(self) -> Any:
        """Iterate to the end, and return the loop's output."""
        reason, output = None, MISSING
        try:
            reason, leaving = await self._reach_the_end()
            if self._trial is not None:
                await self._trial.judge(self.ctx, ended=True)
            output = self._accumulated()
        except Stopped as signal:
            reason = signal.reason
            raise
        finally:
            if self._trial is not None:
                self._trial.trial.end()
            if self._samples is not None:
                self._samples.flush()
            output = self._finish(reason, self._provisional() if output is MISSING else output)
        if leaving is not None and leaving.loop is not self.loop:
            leaving.output = output if leaving.output is not None else None
            raise leaving
        if self.history is not None and leaving is None:
            self.history.record_end(reason)
        return output

    async def _reach_the_end(self) -> tuple[Reason, LoopExit | None]:
        """Why the loop ended, and the exit that a step took, if one did."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                if self.items is not None:
                    ahead = self.agent.prefetch * (self.agent.batch_size or 1)
                    await stack.enter_async_context(self.items.reading(ahead))
                if self.history is not None:
                    await self.history.restore()
                self._join_trial()
                return await guard_enforcement.within_deadlines(self.ctx, self.watches, self._repeat), None
        except LoopExit as signal:
            count = f"{self.loop.iteration:,} iteration{'s' * (self.loop.iteration != 1)}"
            return Reason("exit", f"{signal.path} ended the loop after {count}."), signal
        except GuardExit as signal:
            if signal.owner is not self.ctx:
                raise
            return await self._cut_short(signal.reason), None

    def _join_trial(self) -> None:
        trials = self.scope.run.trials
        if self.has_output:  # from a checkpoint
            trials.pass_beneath(self.ctx)
        if self.agent.continue_on_error and (trial := trials.of(self.ctx)) is not None:
            trial.start()
            self._trial = LoopTrial(trial, self.loop)
            if self.has_output:
                trial.succeed()

    async def _repeat(self) -> Reason:
        loop, run, history = self.loop, self.scope.run, self.history
        bound = math.inf if self.bound is None else self.bound
        prepares = bool(self.items or self.while_ is not None or self.counters or history or self._can_be_cut)
        observed = run.telemetry.tracer is not None or run.telemetry.metered
        iterate: Callable[[], Awaitable[Reason | None]] = self._iterate_observed if observed else self._iterate
        if run.journal is not None and not run.journal.compact:
            self._samples = LoopSamples(self, run.journal, iterate)
            iterate = self._samples.iterate
        if self.items is not None:  # as in a map, one item's context variables must not reach the next
            iterate = functools.partial(_in_own_context, iterate)
        reports = Progress in run.wanted
        while True:
            if (prepares or loop.iteration >= bound) and (reason := await self._prepare()):
                return reason
            try:
                reason = await iterate()
            except StepFailed as failure:
                if not (self.agent.continue_on_error and loop._before):
                    raise
                await self._pass_over(failure)
                reason = None
            except LoopExit:
                if reports:
                    await run.emit(progress(self))
                raise
            if self._trial is not None and self.has_output:
                self._trial.trial.succeed()
            if reports and not (history and history.is_replaying(loop.iteration - 1)):
                await run.emit(progress(self))
            if reason:
                return reason
            if history is not None and not (self._trial and self._trial.is_open):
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
                raise invocation.failure_at(loop._context(), error) from _cause(error)
            if not holds and not self._is_replaying():
                return self.while_._reason(self.memory["while"], loop, False)
        await self._consult(self.counters)
        if self._can_be_cut:
            self._hold_effects()
        return None

    async def _take_items(self, items: Items) -> bool:
        size = self.loop.params.get("batch_size", self.agent.batch_size)
        if self.agent.batch_size is None:
            if size is not None:
                raise ValueError(
                    "params['batch_size'] resizes the batches of `over`, but this loop takes single items: "
                    "give the loop a `batch_size`, or give the param another name"
                )
        elif size is None or not hasattr(size, "__index__") or size < 1:
            raise ValueError(f"params['batch_size'] must be a whole number from 1, not {size!r}")
        taken = await items.take(size or 1)
        if self.history is not None:
            self.history.note_items(taken)
        if taken:
            self.loop.input = taken if size else taken[0]
            self.value = copy_value(self.loop.input) if self.keeps else self.loop.input
        return bool(taken)

    async def _consult(self, watches: list[guard_enforcement.Sentry]) -> None:
        for watch in watches:
            if watch.guard.check(watch):
                await watch.between_iterations(self._is_replaying)

    async def _iterate(self) -> Reason | None:
        """Run the body once. Return why the loop ends, if `until` says that it does."""
        loop = self.loop
        body = self.ctx._active = Context(self.ctx, self._body, loop.iteration, loop._scope)
        try:
            output = await invocation.invoke(body, self.value)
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
            raise invocation.failure_at(loop._context(), error) from _cause(error)
        return None

    def _complaint(self) -> str | None:
        """What went wrong in an iteration that returned, for the guards."""
        return None

    async def _adapt(self, adapt: Any) -> None:
        params = await self.loop._decide(lambda: adapt(self.loop), "@adapt")
        if not isinstance(params, dict):
            raise TypeError(f"`adapt` must return the next params as a dict, not {type(params).__name__}")
        self.loop.params = copy_value(params)

    async def _pass_over(self, failure: StepFailed) -> None:
        loop = self.loop
        if self._trial is not None:
            self._trial.note(failure)
            await self._trial.judge(self.ctx, ended=False)
        assert self.ctx._active is not None
        self.ctx._active._handled(failure, passed_over=True)
        self._settle()
        self.scope.errors.append(PassedError(failure.path, loop.iteration, copy_value(loop.input), failure.summary))
        loop.iteration += 1
        self.value = copy_value(loop.input)
        for watch in self.counters:
            watch.guard.observe(watch.memory, loop, failure.summary)

    async def _cut_short(self, reason: Reason) -> Reason:
        """End on a guard's `exit`, as if the unfinished iteration had never begun."""
        self._roll_back()
        if reason.type == MaxIterations.type and self._unmet():
            await self.scope.run.warn(self.ctx.path, self.ctx._agent_path, reason)
        return reason

    def _is_replaying(self) -> bool:
        """Whether the run had already gone on from here. If so, no change of limits can end the loop here."""
        return self.history is not None and self.history.is_replaying(self.loop.iteration)


def _in_own_context(iterate: Callable[[], Awaitable[Reason | None]]) -> Awaitable[Reason | None]:
    return engine.in_own_context(iterate())


def _cause(error: Exception) -> BaseException | None:
    return error.__cause__ if isinstance(error, StepFailed) else error
