"""Digests of the values that accumulators, reducers and users' composites make, since no leaf records those.

They are written as the run goes, and compared only by a rehearsal in which that code has changed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from loopwright.core.base.interrupts import LoopExit
from loopwright.core.definitions.fields import maybe_await
from loopwright.core.journal.addresses import GIVEN, MADE
from loopwright.core.journal.journal import Journal
from loopwright.core.journal.records import EVIDENCE
from loopwright.core.journal.wiring import makes_output
from loopwright.core.state.layers import Layer
from loopwright.core.state.view import State
from loopwright.core.values.quick_digest import quick_digest

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call
    from loopwright.core.execution.loop_frame import LoopFrame


def given_to(ctx: Call, value: Any) -> str | None:
    """A digest of what a call is given, if a user's composite chose that."""
    caller = _user_composite_above(ctx)
    return None if caller is None else quick_digest([value, _writes_of(caller)])


def of_leaf(journal: Journal, ctx: Call) -> dict[str, Any]:
    """What the record of a leaf's outcome or failure adds."""
    totals = totals_read(ctx._scope.loop) if journal.keeps_evidence else {}
    return totals if ctx._given is None else {"given": ctx._given, **totals}


def totals_read(loop: LoopFrame | None) -> dict[str, Any]:
    """For a record: by depth, the `accumulated` of each loop around it, if something has just read that."""
    totals = {}
    while loop is not None:
        if loop._total_read_at == loop.iteration:
            totals[str(loop._depth)] = _total_of(loop)
        loop = loop._outer
    return {"totals": totals} if totals else {}


def compare(ctx: Call, value: Any, recorded: Mapping[str, Any], loop: LoopFrame | None) -> None:
    """In a rehearsal, refuse unless what `given_to` and `totals_read` put in a record still holds."""
    if (rehearsal := ctx._scope.run.rehearsal) is None:
        return
    caller = _user_composite_above(ctx) if "given" in recorded else None
    if caller and rehearsal.is_recoded(caller) and given_to(ctx, value) != recorded["given"]:
        rehearsal.require_unused(caller, "input or state", ctx.path)
    while loop is not None:
        total = recorded.get("totals", {}).get(str(loop._depth))
        if total and rehearsal.is_recoded(loop._ctx) and _total_of(loop) != total:
            rehearsal.require_unused(loop._ctx, "`loop.accumulated`", ctx.path)
        loop = loop._outer


def noting_totals(ctx: Call, loop: LoopFrame, choose: Callable[[], Any]) -> Callable[[], Any]:
    """`choose`, a decision of `loop`, made to leave its `totals_read` beside its answer."""
    if (journal := ctx._scope.run.journal) is None or not journal.keeps_evidence:
        return choose
    if ctx._scope.run.rehearsal is not None and (entry := journal.read(ctx, GIVEN)) is not None:
        compare(ctx, None, entry.value, loop)

    async def noting() -> Any:
        answer = await maybe_await(choose())
        if totals := totals_read(loop):
            journal.write(ctx, GIVEN, EVIDENCE, totals)
        return answer

    return noting


def note_writes(ctx: Call, state: State) -> None:
    """Keep track of the last value that a user's composite has itself put under each key."""
    if written := state._written | state._appended:
        ctx._wrote = {**ctx._wrote, **{key: quick_digest(value) for key, value in written.items()}}


def is_needed(ctx: Call) -> bool:
    """Whether this composite must be run by `execute`."""
    has_code = makes_output(ctx._plan.agent) or _user_composite_above(ctx) is not None
    return has_code or ctx._scope.run.rehearsal is not None


async def execute(value: Any, ctx: Call) -> Any:
    """Run a composite, noting what it is given and what it gives."""
    if (caller := _user_composite_above(ctx)) is not None:
        _note(ctx, GIVEN, given_to(ctx, value), caller, "input or state")
    try:
        output = await ctx._plan.execute(value, ctx)
    except LoopExit as leaving:
        _note_output(ctx, leaving.output)
        raise
    if ctx._plan.is_user_composite:
        ctx._begin_step()
    _note_output(ctx, output)
    return output


def note_join(ctx: Call, branches: Sequence[Layer], reducers: Mapping[str, Any]) -> None:
    """Note what a fan-out's reducers made of its branches' writes."""
    writers = Counter(key for branch in branches for key in (*branch.written, *branch.appended))
    if reduced := [key for key in sorted(reducers) if writers[key] > 1]:
        _note(ctx, MADE, quick_digest({key: ctx._scope.state.read(key) for key in reduced}), ctx, "state")


def _note_output(ctx: Call, output: Any) -> None:
    digest = quick_digest([output, _writes_of(ctx)]) if makes_output(ctx._plan.agent) else None
    _note(ctx, MADE, digest, ctx, "output")


def _note(ctx: Call, mark: str, digest: str | None, maker: Call, what: str) -> None:
    run = ctx._scope.run
    journal: Journal = run.journal  # type: ignore[assignment]
    if not journal.keeps_evidence:
        return
    entry = journal.read(ctx, mark)
    if (rehearsal := run.rehearsal) is None:
        if digest is not None and (entry is None or (ctx._is_live and entry.value != digest)):
            journal.write(ctx, mark, EVIDENCE, digest)
    elif digest != (entry and entry.value):
        if rehearsal.is_recoded(maker):
            follower = rehearsal.unread.from_start_of if mark == GIVEN else rehearsal.unread.after
            rehearsal.require_unused(maker, what, follower(ctx._address))
        rehearsal.outdated.append(ctx._address + mark)


def _user_composite_above(ctx: Call) -> Call | None:
    above = ctx._parent
    while above is not None and above._plan is ctx._plan:
        above = above._parent
    return above if above is not None and above._plan.is_user_composite and not ctx._plan.internal else None


def _writes_of(ctx: Call) -> Mapping[str, str]:
    while not ctx._wrote and ctx._parent is not None and ctx._parent._plan is ctx._plan:
        ctx = ctx._parent
    return ctx._wrote


def _total_of(loop: LoopFrame) -> str:
    try:
        return quick_digest(loop._accumulated(), loop._digested_logs)
    except Exception as error:  # it may have no result yet
        return type(error).__name__
