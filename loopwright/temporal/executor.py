"""The executor inside a workflow: it sends leaves to workers, and winds the run down when its history grows long.

That is a handover: the run halts, the workflow continues as new, and the next execution resumes the run. No one asked
for it, so it must not show.
"""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Callable
from datetime import timedelta
from typing import Any

from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy

from loopwright.core.base import events
from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.interrupts import Fatal, Interrupt, Paused, Reason, Stopped
from loopwright.core.base.model import ModelLike
from loopwright.core.definitions.fields import Rate
from loopwright.core.execution import detached, leaves, questions, signals, tool_calls
from loopwright.core.execution.call import Call
from loopwright.core.execution.executor import Executor
from loopwright.core.execution.run import Run
from loopwright.core.runtime import engine
from loopwright.llm.tools import CallCounter, Tool
from loopwright.temporal import activities
from loopwright.temporal.catalog import is_own
from loopwright.temporal.payloads import unpack
from loopwright.temporal.runtime import WINDOW, CancelScope, Event, Semaphore, WorkflowRuntime, wait_for_activity
from loopwright.temporal.tracing import WorkflowTelemetry
from loopwright.workflows.human import HumanAgent

_UNLIMITED = timedelta(days=3650)
_STARTS = 5
"""How many workers may be lost on one repeatable leaf, which might be what kills them."""
_BYTES_A_TASK = 1_000_000
_LEAVES_A_TASK = 100
HANDOVER = Reason("handover", "The run goes on in a new execution.")
_HISTORY_BYTES = 20_000_000
_WORTHWHILE = 0.2
"""The share of its limit at which a history is worth ending, if that holds no branch up."""


class WorkerLost(LoopwrightError):
    """Every worker that took a step died or fell silent."""


class _CutOff(Interrupt):
    """The worker was lost, and the leaf may have had its effect."""


class DispatchingRun(Run, Executor):
    """A `Run` that is its own executor, since sending a leaf may halt it."""

    runtime: WorkflowRuntime
    replays = True

    def __init__(
        self, host: activities.HostedAgent, run_id: str, model: ModelLike | None, settings: dict[str, Any]
    ) -> None:
        Run.__init__(self, run_id, None, model)
        Executor.__init__(self)
        self.executor = self
        self.telemetry = WorkflowTelemetry(run_id)
        self.observed = self.telemetry.tracer is not None
        self.next_starts: dict[str, float] = {}
        """The next start that each rate allows, by its interval, for the next execution."""
        self.inherited_starts: dict[str, float] = {}
        self.handed_over = Paused([])
        """The waits that a handover let go."""
        self._host = host
        self._limit: int | None = settings["limit"]
        self._history_events: int = settings["history_events"]
        self._window = Semaphore(WINDOW)
        self._consulting = Semaphore()
        self._halted = Event()
        self._running = 0
        self._sent = 0
        self._has_progressed = False

    @property
    def is_handing_over(self) -> bool:
        return self.halt is HANDOVER

    @property
    def standing(self) -> Paused:
        """All that waits in place."""
        return Paused([question.pending for question in self.unanswered.values()], signals.standing(self.mailbox))

    def note_wait(self) -> None:
        self._has_progressed = True
        self._hand_over_if_due()

    def stop(self, reason: Reason) -> Stopped:
        if self.halt is HANDOVER:  # a real stop must not be lost in a handover
            self.halt = None
        self._halted.set()
        return super().stop(reason)

    async def warn(self, path: str, agent: str, reason: Reason) -> None:
        await self.emit(events.GuardWarning(path, *reason))  # the client logs it

    async def pace(self, rate: Rate) -> None:
        # One timer for each wait, since every timer adds to the history.
        key = repr(rate.interval)
        queue, next_start = self._paces.setdefault(rate, (engine.Lock(), [self.inherited_starts.get(key, 0.0)]))
        async with queue:
            if (wait := next_start[0] - engine.now()) > 0:
                with CancelScope() as deadline:
                    deadline.cancel_in(wait)
                    await self._halted.wait()
            if self.halt is None:
                next_start[0] = self.next_starts[key] = max(next_start[0], engine.now()) + rate.interval

    def sends(self, agent: Any) -> bool:
        """Whether a leaf goes to a worker. Questions and the tool loop's own pure steps stay."""
        stays = isinstance(agent, HumanAgent | CallCounter) or (isinstance(agent, Tool) and is_own(agent.call))
        return agent.leaf and not stays

    async def run_leaf(self, ctx: Call, value: Any, starts: int) -> leaves.Outcome:
        outcome: leaves.Outcome | None = None
        if not self.sends(detached.agent_of(ctx)):
            self._require_room()
            outcome = await leaves.attempt(ctx, value, starts)
        while outcome is None:
            try:
                outcome = await self._send_leaf(ctx, value, starts)
            except _CutOff:
                outcome = await questions.unknown_outcome(ctx, value, starts)
                starts += 1
        self._has_progressed = True
        return outcome

    async def _send_leaf(self, ctx: Call, value: Any, starts: int) -> leaves.Outcome:
        detached.hold_timeout(ctx)
        async with self._window:
            if self.halt is None:
                await self.runtime.budget.take(1 / _LEAVES_A_TASK)
            self._require_room()
            try:
                request = activities.step_request(self._host.catalog, ctx, value, self._limit)
            except LoopwrightError as error:
                raise Fatal(ctx.path, error) from None
            self.runtime.budget.spend(len(request) / _BYTES_A_TASK)
            self._running += 1
            try:
                return await leaves.attempt(ctx, value, starts, functools.partial(self._run_activity, request))
            finally:
                self._running -= 1
                self._let_waits_go()

    def _require_room(self) -> None:
        """Raise if no leaf may start."""
        self._hand_over_if_due()
        if self.halt is not None:
            raise Stopped(self.halt)

    def _hand_over_if_due(self) -> None:
        """A long history halts the run, which the next execution resumes."""
        info = workflow.info()
        length, size = info.get_current_history_length(), info.get_current_history_size()
        used = max(length / self._history_events, size / _HISTORY_BYTES)
        # Branches would stand still until the running leaves end, so the halt is put off while it can be.
        is_due = used >= 1 or (not self._running and (used >= _WORTHWHILE or info.is_continue_as_new_suggested()))
        if self.halt is None and is_due and self._has_progressed:
            self.halt = HANDOVER
            self.clock.hold()  # or the wait for a long leaf would count against the guards of the branches it holds up
            self._halted.set()
            self._let_waits_go()

    def _let_waits_go(self) -> None:
        """In a handover, answers and signals are taken until the last running leaf ends."""
        if self.halt is HANDOVER and not self._running:
            self.mailbox.end_holds()  # or executions shorter than a hold would never let a wait win its race
            self.handed_over = self.standing
            for question in (self.waiting or {}).values():
                question.settled.set()
            self.mailbox.release_all()

    async def _run_activity(self, request: str, ctx: Call, value: Any) -> leaves.Outcome:
        agent = detached.agent_of(ctx)
        if isinstance(agent, Tool):
            await tool_calls.announce(ctx, "running", value)
        self._sent += 1
        handle = workflow.start_activity(
            self._host.step_activity,
            request,
            activity_id=f"{self._sent} {ctx.path[-200:]}",  # a replay that went astray cannot take another's result
            start_to_close_timeout=_UNLIMITED,
            heartbeat_timeout=self._host.heartbeat_timeout,
            retry_policy=RetryPolicy(maximum_attempts=_STARTS if agent.repeatable else 1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        reply = None
        try:
            await wait_for_activity(handle)
        finally:
            if handle.done() and not handle.cancelled() and handle.exception() is None:
                detached.absorb(ctx, reply := unpack(handle.result()))
                self._has_progressed = True
        if reply is not None:
            if "timed_out" in reply:
                await detached.time_out(ctx)
            outcome: leaves.Outcome = activities.outcome_of(self._host.catalog, ctx, reply)
            return outcome
        if not isinstance(error := handle.exception(), exceptions.ActivityError):
            raise error or AssertionError
        if not agent.repeatable:
            raise _CutOff
        raise WorkerLost(f"no worker finished it in {_STARTS} starts ({error.cause}): look at the workers' logs")

    async def consult(self, ctx: Call, choose: Callable[[], Any]) -> Any:
        # One at a time, because a replay may deliver the results of concurrent local activities in other batches.
        async with self._consulting:
            self._sent += 1
            key, values = f"{workflow.info().run_id}/{self._sent}", self._host.catalog.values
            self._host.decisions[key] = functools.partial(
                activities.run_decision, values, choose, engine.now(), self._limit
            )
            try:
                handle = workflow.start_local_activity(
                    self._host.decision_activity, key, start_to_close_timeout=_UNLIMITED, summary=ctx.path[-200:]
                )
                await wait_for_activity(handle)
            finally:
                self._host.decisions.pop(key, None)
        return activities.outcome_of(self._host.catalog, ctx, unpack(handle.result()))

    def items(self, ctx: Call, source: Callable[[], Any]) -> AsyncIterator[Any]:
        return activities.RecordedItems(ctx, source, self._host.catalog.values, self.consult)
