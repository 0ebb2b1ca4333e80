"""Parallel branches: each works on its own layer of the state, and they are joined in declared order."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from loopwright.core.base.errors import UsageError, WorkflowChanged
from loopwright.core.base.events import Progress
from loopwright.core.base.interrupts import Fatal, GuardExit, Interrupt, LoopExit, Paused, StepFailed, Stopped
from loopwright.core.base.results import PassedError
from loopwright.core.execution import evidence, invocation, reporting
from loopwright.core.execution.guard_enforcement import ItemGuards
from loopwright.core.execution.item_listener import tell
from loopwright.core.execution.places import Places
from loopwright.core.execution.plan import Plan
from loopwright.core.execution.replay import replay_failure, settle_race_usage
from loopwright.core.execution.scope import Lane, Scope
from loopwright.core.journal.addresses import FORK
from loopwright.core.journal.records import usage_in
from loopwright.core.runtime import engine
from loopwright.core.state.layers import Layer, Reducer, join
from loopwright.core.values.copying import MISSING, copy_value

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call


class FanOut:
    """One fan-out. How far a cancelled branch got depends on timing, so a failure or a lost race leaves no state."""

    def __init__(
        self,
        parent: Call,
        calls: Sequence[tuple[Any, ...]],
        plan_of: Callable[[Any], Plan],
        concurrency: int | None,
        first: int | None,
        reducers: Mapping[str, Reducer],
        continue_on_error: bool,
    ) -> None:
        if concurrency is not None and concurrency < 1:
            raise UsageError(f"concurrency must be at least 1, not {concurrency}")
        if first is not None and not 1 <= first <= len(calls):
            raise UsageError(f"first must be from 1 to the number of branches ({len(calls)}), not {first}")
        parent._begin_step()
        self.ctx = parent._subcall(parent._numbered(FORK), parent._scope.metered())
        # An agent that repeats one child is a map, whose items the guards on failures count.
        counts_items = continue_on_error and parent._plan.repeats and parent._scope.map_guards
        self._item_guards = ItemGuards(self.ctx) if counts_items else None
        self._began: float | None = None
        """When it began, if its progress is reported."""
        self._listener = parent._scope.run.listener_to(parent)
        self._plan_of = plan_of
        self._parent = parent
        self._calls = calls
        self._first = first
        self._reducers = reducers
        self._continue_on_error = continue_on_error
        self._contexts: dict[int, Call] = {}
        """The branches that have started, and have no output yet."""
        self._layers: dict[int, tuple[str, Layer]] = {}
        """The path and the changes of each branch that has an output, and changed the state."""
        self._scopes: dict[int, Scope] = {}
        """Of each branch that has an output, and errors or loops to report."""
        self._live: str | None = None
        self._outputs: dict[int, Any] = {}
        self._errors: dict[int, tuple[str, str]] = {}
        self._signals: dict[int, Interrupt] = {}
        self._failures: list[StepFailed] = []
        self._refusals = parent._scope.run.trials.of(self.ctx) if continue_on_error else None
        self._gave_up = False
        self._places = self.ctx._places = None if first is None else Places.of_race(self.ctx, concurrency, len(calls))
        work, limit = (self._run_branch, concurrency) if self._places is None else (self._run_and_leave, None)
        self._branches = self.ctx._branches = engine.Branches(work, len(calls), limit)
        self.ctx._is_race = first is not None
        self._failed = False
        self._stopped = False
        self._winners: list[int] | None = None
        """Those of a race that is being replayed."""

    async def run(self, shape: Callable[[dict[int, Any]], Any], *, progress: bool) -> Any:
        """Run the branches. `shape` turns their outputs, by index, into the result."""
        parent, run = self._parent, self.ctx._scope.run
        parent._active = self.ctx
        self.ctx._so_far = lambda: shape(self._outputs_so_far())
        self._began = engine.now() if progress and Progress in run.wanted else None
        if self._listener is not None:
            tell(parent.path, self._listener.begin, parent._plan.agent)
        run.forks += 1
        try:
            await self._run_or_replay()
        except StepFailed as failure:
            parent._failure = failure
            raise
        except (Exception, Fatal):
            raise
        except BaseException:
            if not self._failed:
                with contextlib.suppress(Exception):  # a clash comes to light when the run gets as far as the join
                    self._join()
            elif run.cancelled:  # while the siblings of a failed branch cleaned up, and a failure comes first
                parent._failure = self._failures[0]
                raise self._failures[0] from self._failures[0].__cause__
            raise
        finally:
            run.forks -= 1
        parent._active = None
        self._join()
        if self._reducers and run.journal is not None:
            evidence.note_join(self.ctx, [layer for _, layer in self._layers.values()], self._reducers)
        output = parent._last = shape(self._outputs)
        if self._listener is not None:
            tell(parent.path, self._listener.end)
        signals = sorted(self._signals.items())
        if exits := [signal for index, signal in signals if isinstance(signal, LoopExit) and index in self._outputs]:
            outermost = min(exits, key=lambda leaving: leaving.loop._depth)
            has_output = any(leaving.output is not None for leaving in exits)
            raise LoopExit(outermost.loop, outermost.path, output if has_output else None)
        if self._item_guards is not None:
            await self._item_guards.check()
        return output

    @property
    def _won(self) -> bool:
        return len(self._outputs) == self._first

    async def _run_or_replay(self) -> None:
        ctx, journal = self.ctx, self.ctx._scope.run.journal
        entry = journal and journal.read(ctx)
        if journal and entry:
            replay_failure(journal, ctx, entry)
            self._winners = entry.value["winners"]
            if len(self._winners) != self._first:
                problem = "`first` changed after its race was decided. Restore it, or fork the run from this step"
                raise Fatal(ctx.path, WorkflowChanged(problem))
            self._errors = {index: (path, message) for index, path, message in entry.value["errors"]}
        await self._branches.run()
        if self._failed:
            self._failures[0]._origins.append((ctx, ctx._scope.meter.total))
            raise self._failures[0]
        await self._end_trial()
        if not self._won and (self._winners is None or len(self._outputs) < len(self._winners)):
            self._raise_interrupt()
        elif entry:
            ctx._scope.meter.raise_to(usage_in(entry.value))
        elif journal:
            errors = [[index, *error] for index, error in self._errors.items()]
            race = {
                "winners": sorted(self._outputs),
                "errors": errors,
                "usage": await settle_race_usage(journal, ctx),
            }
            journal.write(ctx, "", "race", race)

    async def _end_trial(self) -> None:
        if (refusals := self._refusals) is None or (refusal := refusals.first_live()) is None:
            return
        if self._gave_up or (len(refusals.by_item) == len(self._calls) and not await refusals.trial.passes(self.ctx)):
            refusals.take_back()
            raise refusals.failure_of_all(refusal) from refusal.__cause__

    async def _run_and_leave(self, index: int) -> None:
        await self._run_branch(index)
        if self._places is not None and not (self._won or self._failed or self._gave_up):
            self._places.leave(index)

    async def _run_branch(self, index: int) -> None:
        call, scope = self._calls[index], self.ctx._scope.isolated()
        if scope.run.journal is not None:
            scope.lane = Lane(scope.lane.live)
        ctx = self.ctx._child(self._plan_of(call[0]), call[2] if len(call) > 2 else None, scope)
        if self._winners is not None and index not in self._winners:
            return
        if self._places is not None:
            await self._places.start(ctx, index)
        if self._stopped and not _may_have_begun(ctx):
            return  # begun now, it would start its clocks, or win a race against a branch that stands still
        if (refusals := self._refusals) is not None:
            trial = refusals.trial
            is_held = index and trial.is_due and not _may_have_begun(ctx)
            if is_held and not await trial.passes(ctx) and refusals.first_live():
                self._gave_up = True
                return self._cancel()
            trial.start()
        self._contexts[index] = ctx
        # `Branches` yields between starts. A branch that yielded again before its first step could be overtaken.
        scope.run.renew_turn()
        try:
            output = await invocation.invoke(ctx, copy_value(call[1]))
        except LoopExit as leaving:
            self._signals[index], output = leaving, leaving.output
        except (Paused, Stopped, GuardExit) as signal:
            self._signals[index] = signal
            self._stopped = self._stopped or isinstance(signal, Stopped)
            return
        except StepFailed as failure:
            if not (self._failed or self._won):  # else it arose in cleaning up, and must not hide the real outcome
                self._note_failure(index, failure)
            output = MISSING
        finally:
            if refusals is not None:
                trial.end()
        if output is not MISSING and not (self._failed or self._won):
            self._outputs[index] = output
            if self._listener is not None:
                tell(ctx.path, self._listener.add, index, output)
            if refusals is not None:
                trial.succeed()
            if self._won:
                self._cancel()
            del self._contexts[index]  # a wide map should hold on to no more than it must
            self._live = self._live or scope.lane.live
            if scope.state.written or scope.state.appended:
                self._layers[index] = ctx.path, scope.state
            if scope.errors or scope.loops:
                self._scopes[index] = scope
        if self._began is not None:
            done, total, elapsed = len(self._outputs) + len(self._errors), len(self._calls), engine.now() - self._began
            eta, replayed = elapsed / max(done, 1) * (total - done), reporting.is_replay(ctx)
            await scope.run.emit(Progress(self._parent.path, done, total, None, None, elapsed, eta, replayed=replayed))

    def _note_failure(self, index: int, failure: StepFailed) -> None:
        self._errors[index] = failure.path, failure.summary
        if self._continue_on_error:
            if self._refusals is not None:
                self._refusals.note(index, failure)
            self._contexts[index]._handled(failure, passed_over=True)
            if self._item_guards is not None:
                self._item_guards.observe(index, failure)
            return
        self._failures.append(failure)
        if len(self._calls) - len(self._errors) < (self._first or len(self._calls)):
            self._failed = True
            if self.ctx._scope.run.rehearsal is None:  # which must see every branch
                self._cancel()

    def _cancel(self) -> None:
        self._branches.cancel()
        self.ctx._scope.run.yield_at = 0.0  # a sibling that was about to start a step meets the cancellation first

    def _raise_interrupt(self) -> None:
        signals = [signal for _, signal in sorted(self._signals.items())]
        if any(not isinstance(signal, LoopExit) for signal in signals):
            for failure in self._failures:  # the race went on without them, and must not run them again when it resumes
                self.ctx._handled(failure)
        for kind in (Stopped, GuardExit):
            if signal := next((signal for signal in signals if isinstance(signal, kind)), None):
                raise signal
        if pause := Paused.merged(signals):
            raise pause

    def _join(self) -> None:
        scope = self._parent._scope
        unfinished = self._contexts if self._first is None else {}
        layers = self._layers | {index: (ctx.path, ctx._scope.state) for index, ctx in unfinished.items()}
        kept = self._scopes | {index: ctx._scope for index, ctx in unfinished.items()}
        changed = [layers[index] for index in sorted(layers)]
        join(scope.state, changed, self._reducers)
        scope.lane.live = scope.lane.live or self._live
        for index in sorted({*kept, *self._errors}):
            if index in kept:
                scope.absorb(branch := kept[index], state=False)
                scope.lane.live = scope.lane.live or branch.lane.live
            if index in self._errors:
                path, message = self._errors[index]
                scope.errors.append(PassedError(path, index, copy_value(self._calls[index][1]), message))

    def _outputs_so_far(self) -> dict[int, Any]:
        partial = {index: ctx._output_so_far() for index, ctx in self._contexts.items() if index not in self._errors}
        return {index: output for index, output in partial.items() if output is not MISSING} | self._outputs


def _may_have_begun(ctx: Call) -> bool:
    """Whether a branch has records to replay, or could be the one that an answer is for."""
    run = ctx._scope.run
    return bool(run.answers) or (run.journal is not None and run.journal.has(ctx))
