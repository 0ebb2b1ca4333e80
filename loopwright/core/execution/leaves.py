"""Running a leaf: the only place where side effects happen, and where they are recorded."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

from loopwright.core.base.interrupts import Fatal, LoopExit, StepFailed, Stopped, type_name
from loopwright.core.base.usage import NO_USAGE
from loopwright.core.execution import caching, evidence, failures, invocation, questions
from loopwright.core.execution.admission import Admission
from loopwright.core.execution.places import take_places
from loopwright.core.execution.replay import replay_failure
from loopwright.core.journal.journal import Journal
from loopwright.core.journal.records import UNFINISHED, usage_in
from loopwright.core.runtime import engine
from loopwright.core.state.layers import Layer
from loopwright.core.values.copying import MISSING

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call

Outcome = dict[str, Any]
"""All that a finished leaf did: its `output`, and any `state` changes, `usage` and loop `exit`."""


async def run_leaf(ctx: Call, value: Any) -> Any:
    """Run a leaf, or replay it."""
    scope, plan = ctx._scope, ctx._plan
    run = scope.run
    if run.now() > run.yield_at:
        await run.take_turn()
    try:
        if run.journal is not None or scope.watches or plan.cache or run.subrun_halts:
            output = await _replay_or_run(ctx, value)
        elif run.halt is not None:
            raise Stopped(run.halt)
        else:
            try:
                output = await plan.execute(value, ctx)
            finally:
                if ctx._spent is not NO_USAGE:
                    scope.meter.add(ctx._spent)
            if ctx._state is not None:
                ctx._state._land(scope.state)
    except BaseException as error:
        ctx._abandoned = True
        if not is_failure(error) or (isinstance(error, StepFailed) and error._replayed):
            raise
        failure = invocation.recordable_failure(ctx, error, ctx._spent)
        raise failure from failure.__cause__
    if ctx._exit is not None:
        raise LoopExit(ctx._exit, ctx.path, output)
    return output


def is_failure(error: BaseException) -> bool:
    """Whether `error` fails the step that raised it, rather than passing through as a signal."""
    # A step's `sys.exit(0)`, or a cancellation that leaks from a task it awaited, must not pass for a clean end.
    return isinstance(error, Exception | SystemExit) or engine.is_stray_cancellation(error)


async def _replay_or_run(ctx: Call, value: Any) -> Any:
    scope, journal = ctx._scope, ctx._scope.run.journal
    if journal is not None and journal.resuming:
        await journal.read_ahead(ctx._address)
    entry = None if journal is None else journal.read(ctx)
    outcome: Outcome | None = None
    starts = 0
    if journal is not None and entry is not None:
        if scope.run.rehearsal is not None:
            evidence.compare(ctx, value, entry.value, scope.loop)
        if entry.kind != UNFINISHED:
            replay_failure(journal, ctx, entry)
            journal.order.require(ctx, entry.at, is_step=True)
            scope.meter.add(spent := usage_in(entry.value))
            for watch in () if spent is NO_USAGE else scope.watches:
                watch.note_spending(ctx, spent, replayed=True)
            return _apply(ctx, entry.value)
        ctx._spent = usage_in(entry.value)
        scope.meter.add(ctx._spent)
        starts = entry.value.get("starts", 0)
    if scope.run.rehearsal is not None:
        scope.run.rehearsal.stop_at_leaf(ctx)
    if entry is not None and entry.value.get("unknown"):
        outcome = await questions.unknown_outcome(ctx, value, starts)
    if scope.run.mailbox.has_places:
        await take_places(ctx)
    if journal is not None and scope.lane.live is None:
        scope.lane.live = ctx.path
        if journal.resuming:
            journal.order.require(ctx, scope.run.clock.elapsed, is_step=True)
    if journal is not None and journal.keeps_evidence:
        ctx._given = evidence.given_to(ctx, value)
    if scope.run.inputs is not None:
        scope.run.inputs.note(ctx)
    started = ctx._scope.run.now()
    key = caching.key_of(ctx, value) if ctx._plan.cache and outcome is None else None
    if key is not None:
        outcome = await caching.recall(ctx, key)
    if outcome is None:
        outcome = await _run_within_guards(ctx, value, starts + 1)
    else:
        key = None
    if journal is not None:
        whole = {**outcome, **ctx._notes}
        if ctx._spent is not NO_USAGE:
            whole["usage"] = ctx._spent._pack()
        if found := evidence.of_leaf(journal, ctx):
            whole = whole | found
        try:
            journal.write(ctx, "", "done", whole, ctx._scope.run.now() - started)
        except Fatal:
            _note_unfinished(ctx, journal, starts=starts + 1, unknown=not ctx._plan.repeatable)
            raise
        await journal.commit(ctx)
    if key is not None:
        await caching.remember(ctx, key, outcome)
    if ctx._spent is not NO_USAGE:
        for watch in scope.watches:
            await watch.guard._after_leaf(watch)
    return _apply(ctx, outcome)


def _apply(ctx: Call, outcome: Outcome) -> Any:
    if not ctx._plan.repeatable:
        for loop in ctx._scope.enclosing_loops():
            loop._cannot_repeat = True
    if "state" in outcome:
        ctx._scope.state.apply(outcome["state"])
    if "exit" in outcome and ctx._exit is None:
        ctx._exit = ctx._find_loop(None)
        while ctx._exit._outer is not None and ctx._exit._depth > outcome["exit"]:
            ctx._exit = ctx._exit._outer
    if ctx._scope.run.inputs is not None and not ctx._plan.internal:
        ctx._scope.lane.last = outcome["output"], ctx._address
    return outcome["output"]


async def _run_within_guards(ctx: Call, value: Any, starts: int) -> Outcome:
    """Run the leaf once every guard above has let it in."""
    admission = ctx._admission = Admission(ctx, value)
    try:
        await admission.enter()
        return await ctx._scope.run.executor.run_leaf(ctx, value, starts)
    finally:
        ctx._admission = None
        admission.leave()


async def perform(ctx: Call, value: Any) -> Outcome:
    """Do a leaf's work in this process."""
    outcome: Outcome = {"output": await ctx._plan.execute(value, ctx)}
    if ctx._state is not None:
        writes = Layer(ctx._scope.state)
        ctx._state._land(writes)
        if changes := writes.changes():
            outcome["state"] = changes
    if ctx._exit is not None:
        outcome["exit"] = ctx._exit._depth
    return outcome


async def attempt(
    ctx: Call, value: Any, starts: int, work: Callable[[Call, Any], Awaitable[Outcome]] = perform
) -> Outcome:
    """Do a leaf's `work`, and record it as unfinished if it fails or is cut off."""
    journal = ctx._scope.run.journal
    risky = journal is not None and not ctx._plan.repeatable
    began, started = False, ctx._scope.run.now()
    try:
        if journal is not None and risky:
            _note_unfinished(ctx, journal, starts=starts, unknown=True)
        if journal is not None and (risky or journal.owes_commit):
            await journal.commit(ctx)
        began = True
        return await work(ctx, value)
    except BaseException as error:
        if journal is not None:
            failed, ctx._seconds = is_failure(error), ctx._scope.run.now() - started
            note = (
                failures.with_notes({**ctx._notes, "error": f"{type_name(error)}: {error}"}, ctx, error)
                if failed
                else {}
            )
            _note_unfinished(ctx, journal, starts=starts, unknown=risky and began and not failed, **note)
        raise


def _note_unfinished(ctx: Call, journal: Journal, **facts: Any) -> None:
    """Keep what a leaf spent and said, and whether its side effect may have happened."""
    if ctx._so_far is not None and (partial := ctx._so_far()) is not MISSING:
        facts["partial"] = partial
    if not ctx._plan.repeatable:
        journal.risks[ctx] = {"starts": facts["starts"], "unknown": facts["unknown"]}
    if facts["unknown"]:
        facts |= evidence.of_leaf(journal, ctx)
    journal.write(ctx, "", UNFINISHED, {**ctx._notes, **facts, "usage": ctx._spent._pack()}, ctx._seconds)


@contextlib.contextmanager
def reading_outside(ctx: Call, mark: str) -> Iterator[None]:
    """For a composite's own read of the world, such as `over`. If it fails and that is handled, a replay fails too."""
    aside, journal = ctx._subcall(mark, ctx._scope), ctx._scope.run.journal
    if journal is not None:
        replay_failure(journal, aside, journal.read(aside))
    try:
        yield
    except Exception as error:
        failure = invocation.recordable_failure(aside, error)
        raise failure from failure.__cause__
