"""Carrying failures, usage and a fork's changes between the journal and a call's scope."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from loopwright.core.base.errors import WorkflowChanged
from loopwright.core.base.interrupts import Fatal, StepFailed
from loopwright.core.base.usage import Usage
from loopwright.core.execution import evidence, failures
from loopwright.core.journal.addresses import PASSED, TRY
from loopwright.core.journal.journal import Entry, Journal
from loopwright.core.journal.records import FAILED, FAILURES, PASSED_OVER, usage_in
from loopwright.core.values.copying import copy_value

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call


def write_failure(journal: Journal, ctx: Call, failure: StepFailed, *, passed_over: bool) -> None:
    """Record a failure that was handled. `retry_failed` goes back to those that were passed over."""
    kind = PASSED_OVER if passed_over else FAILED
    facts = failures.with_notes({"error": failures.error_of(failure)}, failure._call, failure.__cause__)
    for origin, usage in failure._origins:
        if origin._plan.leaf:
            spent = {**journal.risks.get(origin, {}), **evidence.of_leaf(journal, origin), "usage": usage._pack()}
        else:
            spent = {"usage_beneath": settle_usage(journal, origin, usage)}
        value = {**origin._notes, **facts, **spent}
        if "inputs" in origin._notes:
            value["inputs"] = origin._notes["inputs"] | facts.get("inputs", {})
        journal.write(origin, "", kind, value, origin._seconds)
    if not failure._origins and not failure._replayed:
        if passed_over and not journal.has(ctx, PASSED):
            journal.write(ctx, PASSED, kind, facts)
        elif not passed_over and failure._call is not None:
            failures.note_handled(journal, failure._call, facts)
    failure._origins, failure._call = [], None


def replay_failure(journal: Journal, ctx: Call, entry: Entry | None) -> None:
    """Raise the failure that `entry` holds, if it holds one."""
    if entry is not None and entry.kind in FAILURES:
        journal.order.require(ctx, entry.at, is_step=True)
        if ctx._plan.retry is None and journal.has(ctx, f"/{TRY}2"):
            problem = "it was retried, and now has no `retry`. Restore that, or fork the run from this step"
            raise Fatal(ctx.path, WorkflowChanged(problem))
        ctx._scope.meter.add(usage_in(entry.value))
        failure = StepFailed(**entry.value["error"])
        failure._replayed = True
        raise failure


def settle_usage(journal: Journal, ctx: Call, counted: Usage) -> dict[str, Any]:
    """All that was spent beneath a call that was cut short, packed. `counted` is what its meter has seen.

    A resumed run may cut a branch off before replaying it. What that branch had spent is then added here.
    """
    return _settle(ctx, counted, journal.spent_beneath(ctx) if journal.resuming else counted)


async def settle_race_usage(journal: Journal, ctx: Call) -> dict[str, Any]:
    """`settle_usage` for a race whose branches have all ended, without blocking the event loop."""
    counted = ctx._scope.meter.total
    return _settle(ctx, counted, await journal.count_spent_beneath(ctx) if journal.resuming else counted)


def _settle(ctx: Call, counted: Usage, recorded: Usage) -> dict[str, Any]:
    if recorded != counted:
        ctx._scope.meter.add(recorded - counted)
    return recorded._pack()


def apply_patch(journal: Journal, ctx: Call, suffix: str = "") -> None:
    """Change the state if this is the first call at or beneath a fork's starting point."""
    for changes in journal.patches.due_at(ctx._address + suffix) if journal.patches else ():
        ctx._scope.state.apply({"set": copy_value(changes)})
