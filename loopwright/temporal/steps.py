"""One leaf's trip: what the workflow sends, what a worker does with it, and what comes back."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import anyio
from temporalio import activity

from loopwright.core.api.context import Context
from loopwright.core.api.context_parameter import is_context
from loopwright.core.base.errors import LoopwrightError, UnstorableValue
from loopwright.core.base.interrupts import Fatal
from loopwright.core.base.model import ModelLike
from loopwright.core.execution import caching, leaves
from loopwright.core.execution.loop_frame import LoopFrame
from loopwright.core.execution.run import Run
from loopwright.core.execution.scope import Scope
from loopwright.core.journal.journal import in_plain_words, usage_in
from loopwright.core.runtime import engine
from loopwright.core.runtime.timer import Timer
from loopwright.core.state.layers import Layer
from loopwright.core.state.view import State
from loopwright.core.values.copying import MISSING
from loopwright.llm.signatures import parameters_of
from loopwright.llm.tools import CallSite, Tool
from loopwright.models.call import _ModelCall
from loopwright.temporal import tracing
from loopwright.temporal.catalog import Catalog, different_definition
from loopwright.temporal.wire import describe_error, pack, rebuild_error, unpack, within
from loopwright.workflows.function import FunctionAgent, _context_parameter

_HEARTBEAT = 0.25
_LOOP_FIELDS = ("iteration", "initial", "input", "output", "verdict", "params")


def order(catalog: Catalog, ctx: Context, value: Any, limit: int | None) -> str:
    """All that a worker needs to run the leaf."""
    scope = ctx._scope
    work: dict[str, Any] = {
        "leaf": catalog.refer(ctx._plan.agent, ctx),
        "input": catalog.refer(value, ctx) if _takes_code(ctx) else ["value", value],
        "sites": [[site.agent_path, site.index, site.call] for site in _sites_above(ctx)],
        "is_called_by_a_model": CallSite.of(ctx) is not None,
    }
    if _takes_context(ctx):
        work |= {"state": scope.state.to_dict(), "loop": scope.loop and _snapshot(scope.loop)}
    try:
        encoded = catalog.values.encode(work)
    except UnstorableValue as error:
        raise UnstorableValue(str(error).replace("['input'][1]", "input")) from None
    message = {
        "address": ctx._address,
        "agent": ctx._agent_path,
        "definition": catalog.digest,
        "model": scope.run.model if isinstance(scope.run.model, str) else None,
        "notes_reads": ctx._state is not None,
        "trace": tracing.carrier(),
        "limit": limit,
        "timeout": ctx._plan.agent.timeout,
        "work": encoded,
    }
    return within(limit, pack(message), "what this step is sent (its input, the state and the loop)")


def timer_of(ctx: Context) -> Timer | None:
    """The timer of a leaf's own `timeout`."""
    return None if ctx._plan.agent.timeout is None else ctx._scope.timers[-1]


async def time_out(ctx: Context) -> None:
    """Interrupt a leaf whose time ran out on the worker, as its timer would have."""
    timer = timer_of(ctx)
    assert timer is not None and timer._scope is not None
    timer._scope.cancel()
    await engine.checkpoint()


def _sites_above(ctx: Context | None) -> Iterator[CallSite]:
    """The tool calls that a leaf is part of, from the inside out. Its idempotency key depends on them."""
    while ctx is not None:
        if ctx._tool_call is not None:
            yield ctx._tool_call
        ctx = ctx._parent


def _takes_code(ctx: Context) -> bool:
    agent = ctx._plan.agent
    return type(agent).__module__.startswith("loopwright.") and not isinstance(agent, FunctionAgent | Tool)


def _takes_context(ctx: Context) -> bool:
    """Whether the leaf could read the state or the loop. Most cannot, and sending them is the main cost of a step."""
    agent = ctx._plan.agent
    if type(agent) is FunctionAgent:
        return _context_parameter(agent.call, agent.name) is not None
    if type(agent) is Tool:
        return any(map(is_context, parameters_of(agent.call)))
    return not isinstance(agent, _ModelCall)


def _snapshot(loop: LoopFrame) -> dict[str, Any]:
    names, outer = [loop.name], loop._outer
    while outer is not None:
        names.insert(0, outer.name)
        outer = outer._outer
    fields = {name: getattr(loop, name) for name in _LOOP_FIELDS}
    figures = {"accumulated": loop.accumulated, "elapsed": loop.elapsed, "usage": loop.usage._pack()}
    return {"names": names, "fields": fields, **figures}


def _enter_loops(ctx: Context, snapshot: dict[str, Any]) -> None:
    for name in snapshot["names"]:
        loop = LoopFrame(ctx, None, Timer(snapshot["elapsed"]), lambda: snapshot["accumulated"])
        loop.name, ctx._scope.loop = name, loop
    vars(loop).update(snapshot["fields"])
    ctx._scope.meter.raise_to(usage_in(snapshot))


async def perform(catalog: Catalog, deps: Any, model: ModelLike | None, text: str) -> str:
    """The activity. A leaf's own error is part of its reply, so Temporal retries only the work of a lost worker."""
    message = unpack(text)
    try:
        if message["definition"] not in catalog.known_digests:
            raise different_definition(f"(it was given {message['agent']})")
        ctx, value = _unpacked(
            catalog, message, Run(activity.info().workflow_id or "", deps, message["model"] or model)
        )
    except LoopwrightError as error:
        return pack({"error": describe_error(error), "fatal": True})
    heart = asyncio.create_task(_beat())
    reply: dict[str, Any] = {}
    try:
        with anyio.move_on_after(message["timeout"]) as deadline:
            with tracing.continuing(message["trace"]), _span(ctx, value):
                outcome = await leaves.perform(ctx, value)
        if deadline.cancelled_caught:
            ctx._abandoned = True
            return pack({"timed_out": True} | _effects(ctx, unfinished=True))
        try:
            reply["outcome"] = catalog.values.encode(outcome)
            return within(message["limit"], pack(reply | _effects(ctx)), "this step's result")
        except LoopwrightError as error:
            raise Fatal(ctx.path, in_plain_words(error) if isinstance(error, UnstorableValue) else error) from None
    except Fatal as fatal:
        reply = {"error": describe_error(fatal.failure.__cause__ or fatal.failure), "fatal": True}
    except BaseException as error:
        ctx._abandoned = True
        if leaves.is_failure(error):
            reply = {"error": describe_error(error)}
        elif not ((why := activity.cancellation_details()) and why.cancel_requested):
            raise
    finally:
        heart.cancel()
    return pack(reply | _effects(ctx, unfinished=True))


def _unpacked(catalog: Catalog, message: dict[str, Any], run: Run) -> tuple[Context, Any]:
    work = catalog.values.decode(message["work"])
    ctx = Context(None, catalog.find(work["leaf"])._plan, None, Scope(run, Layer(written=work.get("state", {}))))
    ctx._place = message["address"], message["agent"]
    run.override_model, holder = catalog.agent._source.override_model, ctx
    for number, site in enumerate(work["sites"]):
        if number or not work["is_called_by_a_model"]:
            holder._parent = Context(None, ctx._plan, None, ctx._scope)
            holder = holder._parent
        holder._tool_call = CallSite(*site)
    if work.get("loop"):
        _enter_loops(ctx, work["loop"])
    if message["notes_reads"]:
        ctx._state = State(caching._Reads(ctx._scope.state))
    return ctx, catalog.find(work["input"])


def _span(ctx: Context, value: Any) -> contextlib.AbstractContextManager[Any]:
    telemetry = ctx._scope.run.telemetry
    spec = ctx._plan.agent._span(ctx, value) if telemetry.tracer is not None else None
    return contextlib.nullcontext() if spec is None else telemetry.span(spec, ctx.path)


async def _beat() -> None:
    """Show that the worker lives. A cancellation arrives in the answer to a heartbeat."""
    while True:
        await asyncio.sleep(_HEARTBEAT)
        activity.heartbeat()


def _reads(ctx: Context) -> caching._Reads | None:
    return ctx._state._base if ctx._state is not None and isinstance(ctx._state._base, caching._Reads) else None


def _effects(ctx: Context, *, unfinished: bool = False) -> dict[str, Any]:
    """What a leaf leaves on its context."""
    loop, reads = ctx._scope.loop, _reads(ctx)
    partial = ctx._so_far() if unfinished and ctx._so_far is not None else MISSING
    effects = {
        "usage": ctx._spent._pack(),
        "partial": partial[:100_000] if isinstance(partial, str) else None,
        "stage": loop and loop._stage and str(loop._stage),
        "metric": loop and loop._metric,
        "reads": None if reads is None else sorted(reads.seen),
        "read_loop": ctx._read_loop or None,
        "unpriced": ctx._spent_unpriced or None,
    }
    return {name: effect for name, effect in effects.items() if effect not in (None, {})}


def absorb(ctx: Context, reply: dict[str, Any]) -> None:
    """Leave on the workflow's context what the leaf left on the worker's."""
    ctx._spent += usage_in(reply)
    ctx._read_loop = "read_loop" in reply
    ctx._spent_unpriced = "unpriced" in reply
    ctx.report(stage=reply.get("stage"), metric=reply.get("metric"))
    if "partial" in reply:
        ctx._so_far = functools.partial(str, reply["partial"])
    if (reads := _reads(ctx)) is not None:
        reads.seen.update((how, key) for how, key in reply.get("reads", ()))


def outcome_of(catalog: Catalog, ctx: Context, reply: dict[str, Any]) -> Any:
    """What a reply holds, or raise its error."""
    if "error" in reply:
        error = rebuild_error(reply["error"])
        raise Fatal(ctx.path, error) if reply.get("fatal") else error
    try:
        return catalog.values.decode(reply["outcome"])
    except LoopwrightError as error:
        raise Fatal(ctx.path, error) from None
