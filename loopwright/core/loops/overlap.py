"""Independent iterations, which may run ahead of the one that the loop waits for."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from loopwright.core.base.interrupts import Interrupt, LoopExit, Paused, Stopped
from loopwright.core.execution import invocation, reporting
from loopwright.core.execution.call import Call
from loopwright.core.execution.plan import Plan
from loopwright.core.execution.scope import Lane
from loopwright.core.journal.addresses import FORK
from loopwright.core.loops.state import LoopState
from loopwright.core.runtime import engine
from loopwright.core.state.layers import Layer
from loopwright.core.values.copying import copy_value, same


@dataclass
class _Sample:
    ctx: Call
    value: Any
    done: engine.Event = field(default_factory=engine.Event)
    output: Any = None
    error: BaseException | None = None


class Overlap:
    """Runs up to `width` samples at once, and hands them over in the order that they were started.

    Each is a branch with a layer of the state of its own. Only the layer of the sample that is returned lands.
    """

    def __init__(self, state: LoopState, width: int, recorded_length: int | None) -> None:
        self._state, self._width, self._recorded_length = state, width, recorded_length
        self._live = state.scope.lane.live
        # What the conditions record has no fixed order among the samples' records, so they are a branch too.
        self._between = state.loop._scope = state.scope.but(lane=Lane(self._live))
        state.loop._is_independent = True
        self._samples: dict[int, _Sample] = {}
        self._started = 0
        self._may_start = engine.Semaphore(0)
        self._taken = 0
        self._writers: dict[int, tuple[Any, Layer]] = {}
        """The output and the writes of each sample that succeeded and changed the state."""
        self._successes: list[int] = []
        self.was_replayed = False
        """Whether the last sample that was handed over had finished before the run resumed."""

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Samples that are still running when the block ends are cancelled."""
        run = self._state.scope.run
        run.forks += 1
        try:
            async with engine.alongside(engine.Branches(self._run_next, sys.maxsize, self._width).run):
                try:
                    yield
                except Stopped:
                    if run.executor.is_handing_over:  # the loop goes on elsewhere, and will need them
                        await self._finish_samples()
                    raise
        finally:
            run.forks -= 1

    async def take(self, body: Plan, value: Any) -> Any:
        """The output of the loop's current iteration, or what it raised."""
        state, loop = self._state, self._state.loop
        index = loop.iteration
        self._start_up_to(index + 1, body, value)
        sample, journal = self._samples[index], state.scope.run.journal
        state.ctx._active = sample.ctx
        ahead = min(index + self._width, self._recorded_length or state.iteration_limit() or sys.maxsize)
        # A replay may end the loop at this sample, and then no new work should have begun.
        if journal is None or not journal.has(sample.ctx):
            self._start_up_to(ahead, body, value)
        await sample.done.wait()
        if isinstance(sample.error, Paused):
            self._start_up_to(ahead, body, value)  # those that had run ahead have questions and records too
            await self._finish_samples()
            raise Paused.merged(each.error for each in self._samples.values()) or sample.error
        if isinstance(sample.error, Stopped) and sample.error.reason.type == "denied":
            sample.error = state.outer.stop(state.ctx, sample.error.reason)  # put off until the sample counted
        del self._samples[index]
        scope, own = sample.ctx._scope, sample.ctx._scope.loop
        assert own is not None
        self.was_replayed = reporting.is_replay(sample.ctx)
        state.scope.absorb(scope, state=False)
        state.scope.lane.live = state.scope.lane.live or scope.lane.live
        loop._scope = self._between.but(state=scope.state)
        loop._sample_usage = scope.meter.total
        loop._report(own._stage, own._metric)
        loop._cannot_repeat |= own._cannot_repeat
        if isinstance(leaving := sample.error, LoopExit):
            leaving.loop, sample.output = loop if leaving.loop is own else leaving.loop, leaving.output
        if sample.error is None or (isinstance(sample.error, LoopExit) and sample.output is not None):
            self._successes.append(index)
            if scope.state.written or scope.state.appended:
                self._writers[index] = copy_value(sample.output), scope.state
        if sample.error is not None:
            raise sample.error
        return sample.output

    def land_writes(self, output: Any) -> None:
        """Keep the writes of the sample that `output` is. An accumulator that combines samples returns none of them."""
        rules, counted = self._state.rules, self._state.loop.iteration
        index = max((index for index in self._successes if index < counted), default=None)  # a guard may undo the last
        if rules.accumulator is not None and index is not None:
            index = rules.accumulator._source_iteration(rules.total, index)
            if index is None:
                index = next((index for index, (own, _) in self._writers.items() if same(own, output)), None)
        if index in self._writers:
            self._state.scope.state.absorb(self._writers[index][1])

    def _start_up_to(self, count: int, body: Plan, value: Any) -> None:
        state = self._state
        while (index := self._started) < count:
            # What other samples gave depends on timing, so each sees the loop as if it were the first.
            own = copy.copy(state.loop)
            own.__dict__.pop("_for_predicates", None)
            own.iteration, own.output, own.verdict, own._stage, own._metric = index, None, None, None, None
            own._accumulated = lambda: None
            own._scope = state.scope.isolated().but(lane=Lane(self._live), loop=own)
            ctx = type(state.ctx)(state.ctx, body, f"{FORK}/{index}", own._scope.metered())
            self._samples[index] = _Sample(ctx, copy_value(value))
            self._started += 1
            self._may_start.release()

    async def _run_next(self, _: int) -> None:
        await self._may_start.acquire()
        index, self._taken = self._taken, self._taken + 1
        sample, loop = self._samples[index], self._state.loop
        run = sample.ctx._scope.run
        is_new = run.journal is None or not run.journal.has(sample.ctx)
        run.renew_turn()  # or a later sample could overtake this one, and take the last of a budget
        try:
            with run.telemetry.iteration(loop.name, index) if is_new else contextlib.nullcontext():
                sample.output = await invocation.invoke(sample.ctx, sample.value)
        except (Exception, Interrupt) as error:  # it counts only if the loop gets as far as this sample
            sample.error = error
        sample.done.set()

    async def _finish_samples(self) -> None:
        """Let the running samples finish, so that none is paid for twice."""
        for sample in self._samples.values():
            await sample.done.wait()
