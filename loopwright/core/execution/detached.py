"""Running a leaf's call in another process: describing it, rebuilding it there, and bringing its effects back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from loopwright.core.definitions.callee import Callee
from loopwright.core.execution import caching, leaves
from loopwright.core.execution.call import Call
from loopwright.core.execution.loop_frame import LoopFrame
from loopwright.core.execution.run import Run
from loopwright.core.execution.scope import Scope
from loopwright.core.journal.records import usage_in
from loopwright.core.runtime import engine
from loopwright.core.runtime.timer import Timer
from loopwright.core.state.layers import Layer
from loopwright.core.state.view import State
from loopwright.core.values.copying import MISSING

C = TypeVar("C", bound=Call)
_LOOP_FIELDS = ("iteration", "initial", "input", "output", "verdict", "params")


def agent_of(ctx: Call) -> Callee:
    """The agent that is called."""
    return ctx._plan.agent


def lineage(ctx: Call | None) -> Iterator[Call]:
    """A call and the calls that it is part of, from the inside out."""
    while ctx is not None:
        yield ctx
        ctx = ctx._parent


def describe(ctx: Call) -> dict[str, Any]:
    """A call's place and settings, as plain JSON."""
    model = ctx._scope.run.model
    return {
        "address": ctx._address,
        "agent": ctx._agent_path,
        "model": model if isinstance(model, str) else None,
        "notes_reads": ctx._state is not None,
        "timeout": ctx._plan.agent.timeout,
    }


def call_sites(ctx: Call) -> list[Any]:
    """The tool calls that a leaf is part of, from the inside out. Its idempotency key depends on them."""
    return [call._tool_call for call in lineage(ctx) if call._tool_call is not None]


def surroundings(ctx: Call) -> dict[str, Any]:
    """The state and the loop, as a leaf that takes `ctx` can read them."""
    if ctx._scope.loop is None:
        return {"state": ctx._scope.state.to_dict(), "loop": None}
    loop, *outer = ctx._scope.enclosing_loops()
    names = [each.name for each in (*reversed(outer), loop)]
    fields = {name: getattr(loop, name) for name in _LOOP_FIELDS}
    figures = {"accumulated": loop.accumulated, "elapsed": loop.elapsed, "usage": loop.usage._pack()}
    return {"state": ctx._scope.state.to_dict(), "loop": {"names": names, "fields": fields, **figures}}


def rebuild(
    kind: type[C], run: Run, agent: Callee, description: dict[str, Any], around: dict[str, Any], sites: Sequence[Any]
) -> C:
    """The call that `describe` and `surroundings` were given.

    `sites` are its `call_sites`, with None before them if the leaf is not itself what a model called.
    """
    scope = Scope(run, Layer(written=around.get("state", {})))
    ctx = holder = kind(None, agent._plan, None, scope)
    ctx._place = description["address"], description["agent"]
    for number, site in enumerate(sites):
        if number:
            holder._parent = kind(None, agent._plan, None, scope)
            holder = holder._parent
        holder._tool_call = site
    if snapshot := around.get("loop"):
        for name in snapshot["names"]:
            scope.loop = LoopFrame(ctx, None, Timer(snapshot["elapsed"]), lambda: snapshot["accumulated"])
            scope.loop.name = name
        vars(scope.loop).update(snapshot["fields"])
        scope.meter.raise_to(usage_in(snapshot))
    if description["notes_reads"]:
        ctx._state = State(caching._Reads(scope.state))
    return ctx


async def perform(ctx: Call, value: Any) -> leaves.Outcome:
    """Do a rebuilt leaf's work, within its span."""
    telemetry = ctx._scope.run.telemetry
    spec = ctx._plan.agent._span(ctx, value) if telemetry.tracer is not None else None
    try:
        with contextlib.nullcontext() if spec is None else telemetry.span(spec, ctx.path):
            return await leaves.perform(ctx, value)
    except BaseException:
        ctx._abandoned = True
        raise


def _reads(ctx: Call) -> caching._Reads | None:
    return ctx._state._base if ctx._state is not None and isinstance(ctx._state._base, caching._Reads) else None


def effects(ctx: Call, *, unfinished: bool = False) -> dict[str, Any]:
    """What a leaf has left on its call besides its outcome, as plain JSON."""
    loop, reads = ctx._scope.loop, _reads(ctx)
    partial = ctx._so_far() if unfinished and ctx._so_far is not None else MISSING
    left = {
        "usage": ctx._spent._pack(),
        "partial": partial[:100_000] if isinstance(partial, str) else None,
        "stage": loop and loop._stage and str(loop._stage),
        "metric": loop and loop._metric,
        "reads": None if reads is None else sorted(reads.seen),
        "read_loop": ctx._read_loop or None,
        "unpriced": ctx._spent_unpriced or None,
    }
    return {name: effect for name, effect in left.items() if effect not in (None, {})}


def absorb(ctx: Call, left: dict[str, Any]) -> None:
    """Leave on the original call the `effects` of the rebuilt one."""
    ctx._spent += usage_in(left)
    ctx._read_loop = "read_loop" in left
    ctx._spent_unpriced = "unpriced" in left
    if ctx._scope.loop is not None:
        ctx._scope.loop._report(left.get("stage"), left.get("metric"))
    if "partial" in left:
        ctx._so_far = functools.partial(str, left["partial"])
    if (reads := _reads(ctx)) is not None:
        reads.seen.update((how, key) for how, key in left.get("reads", ()))


def hold_timeout(ctx: Call) -> None:
    """Stop the timer of a leaf's own `timeout`. The worker keeps it, so that the wait for a worker does not count."""
    if ctx._plan.agent.timeout is not None:
        ctx._scope.timers[-1].hold()


async def time_out(ctx: Call) -> None:
    """Interrupt a leaf whose time ran out on the worker, as its timer would have."""
    deadline = ctx._scope.timers[-1]._scope
    assert deadline is not None
    deadline.cancel()
    await engine.checkpoint()
