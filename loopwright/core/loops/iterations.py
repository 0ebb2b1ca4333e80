"""What `ctx.iterate` gives: a loop that its composite advances one iteration at a time."""

from __future__ import annotations

import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, NoReturn

from loopwright.core.base.errors import LoopwrightError, UsageError
from loopwright.core.base.events import Progress
from loopwright.core.base.interrupts import GuardExit, LoopExit, Reason, StepFailed, Stopped
from loopwright.core.base.results import PassedError
from loopwright.core.execution import guard_enforcement, invocation
from loopwright.core.execution.call import Call
from loopwright.core.execution.guard_enforcement import GuardEnforcer
from loopwright.core.execution.item_listener import tell
from loopwright.core.execution.plan import Plan
from loopwright.core.execution.trial import Refusals
from loopwright.core.loops.history import LoopHistory
from loopwright.core.loops.notes import LoopNotes
from loopwright.core.loops.options import IterateOptions
from loopwright.core.loops.overlap import Overlap
from loopwright.core.loops.state import LoopState
from loopwright.core.runtime import engine
from loopwright.core.strategies.guard import Watch
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.max_iterations import MaxIterations
from loopwright.core.values.copying import ATOMS, MISSING, copy_value


class _Dropped(Exception):
    """An attempt's output was not kept."""


class Iterations:
    """One execution of a loop. Call `step` until it returns False, and after the `async with` block read `result`."""

    def __init__(self, caller: Call, input: Any, options: IterateOptions, plan_of: Callable[[Any], Plan]) -> None:
        self._state = state = LoopState(caller, input, options)
        self.loop: Loop = state.loop
        """The loop, as its conditions see it."""
        self.watches: Sequence[Watch] = state.counters
        """Of the guards that are checked between its iterations."""
        self.result: Any = None
        """The loop's output, once the block has ended."""
        self.loop.accelerated = options.get("accelerated", False)
        self._caller, self._plan_of = caller, plan_of
        self._body: Any = MISSING
        run, rules = state.scope.run, state.rules
        self._history = None if run.journal is None else LoopHistory(state, run.journal)
        self._notes = None if run.journal is None or run.journal.compact else LoopNotes(state, run.journal)
        width, length = options.get("concurrency"), None if self._history is None else self._history.recorded_length
        self._overlap = None if width is None else Overlap(state, width, length)
        self._listener = run.listener_to(caller)
        self._refusals: Refusals | None = None
        self._reason: Reason | None = None
        self._is_open = False
        """Whether an iteration has run, and is yet to be reported and checkpointed."""
        # What most loops lack is skipped, since a cheap iteration takes two microseconds.
        self._bound = math.inf if rules.bound is None else rules.bound
        self._can_be_cut = len(state.counters) < len(state.watches)
        self._is_timed = (run.telemetry.tracer is not None or run.telemetry.metered) and self._overlap is None
        self._traces_evidence = run.telemetry.tracer is not None and rules.tests_until
        self._reports = Progress in run.wanted
        self._prepares = bool(state.items or rules.while_ is not None or state.watches or self._history)
        self._reflects = bool(rules.accumulator or rules.tests_until or rules.while_ is not None or state.watches)
        self._is_plain = not (self._is_timed or self._notes or self._overlap or state.items)
        limits = [watch.guard.n for watch in state.watches if type(watch.guard) is MaxIterations]
        has_checks = len(limits) < len(state.watches) or rules.while_ is not None or options.get("continue_on_error")
        is_bare = self._is_plain and not (has_checks or self._history or self._reports)
        self._bare_until = min([self._bound, *limits]) if is_bare else 0
        """Up to this iteration, nothing has to happen between two of them."""
        self._go_on_until: float = 0

    @property
    def memory(self) -> dict[str, Any]:
        """The `memory` that was given, or that a checkpoint restored."""
        return self._state.memory

    @property
    def total(self) -> Any:
        """The accumulator's running total."""
        return self._state.rules.total

    @property
    def limit(self) -> int | None:
        """The most iterations that a fixed `until` and the guards allow now."""
        return self._state.iteration_limit()

    @property
    def is_ending(self) -> bool:
        """Whether the next `step` is already known to return False."""
        has_ended = self._history is not None and self._history.ends_here()
        return has_ended or self._reason is not None or self.loop.iteration == self._bound

    def step(self, body: Any, value: Any = MISSING) -> Awaitable[bool]:
        """Await it to run the next iteration: `body` on `value`, by default the last output or the next item.

        It gives False if the loop has ended instead. Under `continue_on_error` it goes on until an iteration succeeds.
        """
        if body is not self._body:
            self._body, self._plan = body, self._plan_of(body)
        elif self.loop.iteration < self._bare_until and value is MISSING and self._caller._state is None:
            loop = self.loop
            if self._reason is None and not loop._before:
                loop._before, loop.input = True, loop.output
                return self._iterate(self._plan)
        return self._step(value)

    async def attempt(self, body: Any, value: Any, *, keep: Callable[[Any], bool]) -> bool:
        """Run an iteration on a guess, and say whether it was kept. If the loop has ended instead, it was not.

        It is dropped if it fails or `keep(output)` is false. Then it still counts and costs, but its writes are undone
        and no condition, accumulator or `result.errors` hears of it. `while_` is tested on the last output.
        """
        state, loop = self._state, self._state.loop
        if self._overlap is not None or state.items is not None:
            raise UsageError("`attempt` is for a loop whose outputs feed back, not one with `over` or `concurrency`")
        if not await self._step(MISSING, only_prepare=True):
            return False
        state.hold_effects()
        plain, loop.input, state.value = loop.input, value, copy_value(value)
        try:
            await self._iterate_observed(self._plan_of(body), keep)
        except (StepFailed, _Dropped) as failure:
            if not loop._before:  # a condition or an accumulator failed
                raise
            if isinstance(failure, StepFailed) and state.ctx._active is not None:
                state.ctx._active._handled(failure)
            state.settle(roll_back=True)
            state.note_no_output(loop.iteration)
            loop.iteration += 1
            loop.input, state.value = plain, copy_value(plain)
        state.settle()
        self._is_open = True
        return not loop._before

    async def _step(self, value: Any, only_prepare: bool = False) -> bool:
        state, loop = self._state, self._state.loop
        while True:
            if self._caller._state is not None:
                self._caller._land_writes()
            if not loop._before:
                loop._before, loop.input = True, loop.output if self._overlap is None else loop.input
            if self._is_open:
                await self._close_iteration()
            if value is not MISSING:
                loop.input, state.value = value, copy_value(value)
            if self._reason is None and (self._prepares or loop.iteration >= self._bound):
                self._reason = await self._prepare()
            if self._reason is not None or only_prepare:
                return self._reason is None
            try:
                await (self._iterate if self._is_plain else self._iterate_observed)(self._plan)
            except StepFailed as failure:
                if not (state.options.get("continue_on_error") and loop._before):
                    raise
                await self._pass_over(failure)
            self._is_open = self._reports or self._history is not None or self._refusals is not None
            if not loop._before:
                return True

    def stop(self, message: str, *, reason: str | None = None) -> None:
        """Have the next `step` return False. `reason` is the `stop_reason`, by default the agent's `type`."""
        if self._reason is None and not self._is_replaying():
            self._reason = Reason(reason or self._caller._plan.agent.type, message)

    def report(self, *, stage: str | None = None, metric: float | None = None) -> None:
        """Say what the next `Progress` event should show."""
        self._state.loop._report(stage, metric)

    @contextlib.asynccontextmanager
    async def _running(self) -> AsyncIterator[Iterations]:
        """The loop from start to end. The block is left quietly when a step or a guard ends the loop."""
        state, caller = self._state, self._caller
        reason, leaving, output = None, None, MISSING
        caller._land_writes(then=state.scope)
        try:
            try:
                async with contextlib.AsyncExitStack() as stack:
                    await self._begin(stack)
                    with guard_enforcement.deadlines(state.ctx, state.watches), self._failing_between_iterations():
                        yield self
                        if self._is_open:
                            await self._close_iteration(is_last=True)
                reason = self._reason or Reason(caller._plan.agent.type, f"Ended after {self._count()}.")
            except LoopExit as signal:
                reason, leaving = Reason("exit", f"{signal.path} ended the loop after {self._count()}."), signal
            except GuardExit as signal:
                if signal.owner is not state.ctx:
                    raise
                state.settle(roll_back=True)  # as if the unfinished iteration had never begun
                if (reason := signal.reason).type == MaxIterations.type and state.unmet():
                    await state.scope.run.warn(state.ctx.path, state.ctx._agent_path, reason)
            if self._refusals is not None:
                await self._refusals.judge_loop(state.loop, ended=True)
            if state.rules.accumulator is not None:
                state.rules.accumulator._require_result(state.rules.total)
            if self._overlap is not None and not state.has_output and "output" not in state.options:
                raise LoopwrightError(f"no sample gave an output. {reason.message}")
            output = state.accumulated()
        except Stopped as signal:
            reason = signal.reason
            raise
        except StepFailed as failure:
            if self._overlap is not None:  # how far other samples got depends on timing, so it is recorded at the loop
                failure._origins.append((state.ctx, state.scope.meter.total))
            raise
        finally:
            self.result = self._finish(reason, state.provisional() if output is MISSING else output)
        if self._listener is not None:
            tell(caller.path, self._listener.end)
        if leaving is not None and self._notes is not None:
            self._notes.note_exit(reason)
        if leaving is not None and leaving.loop is not state.loop:
            leaving.output = self.result if leaving.output is not None else None
            raise leaving
        if self._history is not None and leaving is None:
            self._history.record_end(reason)
        caller._active, caller._last = None, self.result

    async def _begin(self, stack: contextlib.AsyncExitStack) -> None:
        state, trials = self._state, self._state.scope.run.trials
        if state.items is not None:
            ahead = state.options.get("prefetch", 0) * (state.options.get("batch_size") or 1)
            await stack.enter_async_context(state.items.reading(ahead))
        if self._listener is not None:
            tell(state.ctx.path, self._listener.begin, self._caller._plan.agent)
        if self._overlap is not None:
            await stack.enter_async_context(self._overlap.running())
        elif self._history is not None:
            await self._history.restore(must_replay=self._listener is not None)
        if state.has_output:  # from a checkpoint
            trials.pass_beneath(state.ctx)
        if state.options.get("continue_on_error") and (refusals := trials.of(state.ctx)) is not None:
            self._refusals = refusals
            refusals.trial.start()
            if state.has_output:
                refusals.trial.succeed()

    def _finish(self, reason: Reason | None, output: Any) -> Any:
        state = self._state
        self._caller._land_writes(then=state.outer)
        if self._refusals is not None:
            self._refusals.trial.end()
        if self._notes is not None:
            self._notes.flush()
        if self._overlap is not None:
            self._overlap.land_writes(output)
            if self._history is not None and reason is not None:
                self._history.count_unreplayed_usage()
        return state.finish(reason, output)

    async def _prepare(self) -> Reason | None:
        """Get the coming iteration's input, or say why there is none."""
        state, loop, items = self._state, self._state.loop, self._state.items
        if self._history is not None and (reason := self._history.before_iteration()):
            return reason
        if loop.iteration >= self._bound and not self._is_replaying():
            ran = f"Ran {loop.iteration:,} of {self._bound:,} iteration{'s' * (self._bound != 1)}."
            return Reason("fixed", f"{ran} {state.rules.remark(loop)}".strip())
        if items is not None:
            if items.size is None:  # an item taken from a stream would be lost if the loop then ended
                await self._consult([watch for watch in state.counters if watch.guard.action == "exit"])
            taken = await state.take_items(items)
            if self._history is not None:
                self._history.note_items(taken)
            if not taken:
                return Reason("exhausted", f"Went through all {items.taken:,} item{'s' * (items.taken != 1)}.")
        if state.rules.while_ is not None:
            with self._failing_between_iterations():
                if (reason := await state.rules.reason_before(loop)) and not self._is_replaying():
                    return reason
        await self._consult(state.counters)
        if self._can_be_cut:
            state.hold_effects()
        return None

    async def _consult(self, watches: list[GuardEnforcer]) -> None:
        for watch in watches:
            if watch.guard.check(watch):
                await engine.return_to_event_loop()
                await watch.between_iterations(self._is_replaying)

    async def _iterate_observed(self, body: Plan, keep: Callable[[Any], bool] | None = None) -> None:
        """`_iterate`, within its span and its notes."""
        state, loop = self._state, self._state.loop
        work: Awaitable[object] = self._iterate(body, keep)
        if self._notes is not None:
            work = self._notes.observe(body, work)
        # As in a map, one item's context variables must not reach the next.
        iteration = work if state.items is None else engine.in_own_context(work)
        try:
            if self._is_timed and not self._is_replaying():
                with state.scope.run.telemetry.iteration(loop.name, loop.iteration):
                    await iteration
            else:
                await iteration
        finally:  # an item that exits the loop has an output too
            if self._listener is not None and not loop._before:
                tell(state.ctx.path, self._listener.add, loop.iteration - 1, loop.output)

    async def _iterate(self, body: Plan, keep: Callable[[Any], bool] | None = None) -> bool:
        """Run the body, and see whether that ends the loop. Go on for as long as nobody needs to hear of that."""
        state, leaving, overlap, go_on_until = self._state, None, self._overlap, self._go_on_until
        loop, ctx, kind = state.loop, state.ctx, type(state.ctx)
        while True:
            try:
                if overlap is None:
                    call = ctx._active = kind(ctx, body, loop.iteration, loop._scope)
                    output = await invocation.invoke(call, state.value)
                    if keep is not None and not keep(output):
                        raise _Dropped
                else:
                    output = await overlap.take(body, state.value)
            except LoopExit as signal:
                leaving, output = signal, signal.output
            loop.iteration += 1
            if self._reports and ctx._active is not None:
                state.stage = ctx._active._step or (None if body.internal else body.name)
            if leaving is None or output is not None:
                loop._before, state.has_output = False, True
                loop.output = copy_value(output) if state.keeps and type(output) not in ATOMS else output
                if overlap is None:
                    state.value = output
                if self._reflects:
                    await self._reflect(is_exit=leaving is not None)
            else:
                state.note_no_output(loop.iteration - 1)
            if leaving is not None:
                if self._reports:
                    await state.scope.run.emit(state.progress(replayed=self._was_replayed()))
                raise leaving
            if loop.iteration >= go_on_until or self._reason is not None:
                return True
            loop._before, loop.input = True, loop.output

    async def _reflect(self, *, is_exit: bool) -> None:
        """Take in an iteration that succeeded, and decide on the next."""
        state, loop, rules = self._state, self._state.loop, self._state.rules
        try:
            if rules.accumulator is not None or rules.judges_first:
                await rules.accumulate(loop)
            state.settle()
            if is_exit:
                return rules.count_last_vote(loop)
            if self._history is not None and self._history.ends_here() and self._overlap is None:
                return
            for watch in state.counters:
                problem = state.options["problem"](loop.output) if "problem" in state.options else None
                watch.guard.observe(watch.memory, loop, problem)
            if (reason := await rules.reason_after(loop)) and not self._is_replaying():
                self._reason = reason
            if self._traces_evidence and not self._was_replayed():
                state.scope.run.telemetry.evidence_changed(loop.iteration - 1, rules.evidence())
        except Exception as error:
            self._fail(error)

    async def _close_iteration(self, *, is_last: bool = False) -> None:
        state, history, self._is_open = self._state, self._history, False
        if self._refusals is not None and state.has_output:
            self._refusals.trial.succeed()
        if self._reports and not self._was_replayed():
            await state.scope.run.emit(state.progress())
        may_be_taken_back = self._refusals is not None and self._refusals.by_item and not self._refusals.trial.passed
        if history is not None and not (is_last or self._reason or self._overlap or may_be_taken_back):
            history.offer_checkpoint(self._notes)

    async def _pass_over(self, failure: StepFailed) -> None:
        state, loop = self._state, self._state.loop
        if self._refusals is not None:
            self._refusals.note(loop.iteration, failure)
            await self._refusals.judge_loop(state.loop, ended=False)
        assert state.ctx._active is not None
        state.ctx._active._handled(failure, passed_over=True)
        state.settle()
        state.scope.errors.append(PassedError(failure.path, loop.iteration, copy_value(loop.input), failure.summary))
        state.note_no_output(loop.iteration)
        loop.iteration += 1
        state.value = copy_value(loop.input)
        for watch in state.counters:
            watch.guard.observe(watch.memory, loop, failure.summary)

    @contextlib.contextmanager
    def _failing_between_iterations(self) -> Any:
        try:
            yield
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> NoReturn:
        failure = invocation.failure_at(self._state.loop._context(), error)
        raise failure from failure.__cause__

    def _is_replaying(self) -> bool:
        """Whether the run had already gone on from here. If so, no change of limits can end the loop here."""
        return self._history is not None and self._history.is_replaying(self.loop.iteration)

    def _was_replayed(self) -> bool:
        if self._overlap is not None:
            return self._overlap.was_replayed
        return self._history is not None and self._history.is_replaying(self.loop.iteration - 1)

    def _count(self) -> str:
        return f"{self.loop.iteration:,} iteration{'s' * (self.loop.iteration != 1)}"


def repeat(iterations: Iterations, body: Any, *, is_thread_neutral: bool) -> Awaitable[None]:
    """Step to the loop's end. With thread-neutral parts that is done in a relay, unless the run rules it out."""

    async def steps() -> None:
        while await iterations.step(body):
            pass

    iterations._go_on_until = iterations._bare_until
    state = iterations._state
    scope, run = state.scope, state.scope.run
    needs_event_loop = (
        not is_thread_neutral
        or run.journal is not None
        or run.wanted
        or run.telemetry.tracer is not None
        or scope.watches
        or any(type(watch.guard) is not MaxIterations for watch in state.counters)
        or state.options.get("continue_on_error")
        or state.options.get("prefetch")
        or (state.items is not None and not state.items.is_in_memory)
    )
    return steps() if needs_event_loop else engine.relay(steps())


def iterate(
    caller: Call, input: Any, options: IterateOptions, plan_of: Callable[[Any], Plan]
) -> contextlib.AbstractAsyncContextManager[Iterations]:
    """Start a loop in the composite that `caller` stands for."""
    if unknown := options.keys() - IterateOptions.__annotations__.keys():
        raise TypeError(f"ctx.iterate has no option {min(unknown)!r}")
    if not caller._plan.repeats:
        raise UsageError(f"{type(caller._plan.agent).__name__} uses ctx.iterate, so its class needs `is_loop = True`")
    if caller._numbered("@loop") != "@loop":
        raise UsageError("an agent runs one loop: for a second, call another agent that has it")
    if (width := options.get("concurrency")) is not None and (width < 1 or options.get("over") is not None):
        raise UsageError("`concurrency` is a number from 1, for samples of one input: for items, use ctx.gather")
    caller._begin_step()
    return Iterations(caller, input, options, plan_of)._running()
