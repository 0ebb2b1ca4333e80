"""One leaf's trip: what the workflow sends, what a worker does with it, and what comes back."""

from __future__ import annotations

import asyncio
from typing import Any

import anyio
from temporalio import activity

from loopwright.core.api.context import Context
from loopwright.core.api.context_parameter import is_context
from loopwright.core.base.errors import LoopwrightError, UnstorableValue
from loopwright.core.base.interrupts import Fatal
from loopwright.core.base.model import ModelLike
from loopwright.core.definitions.callee import Callee
from loopwright.core.execution import detached, leaves, tool_calls
from loopwright.core.execution.call import Call
from loopwright.core.execution.run import Run
from loopwright.core.journal.journal import in_plain_words
from loopwright.llm.signatures import parameters_of
from loopwright.llm.tools import CallSite, Tool
from loopwright.models.call import _ModelCall
from loopwright.temporal import tracing
from loopwright.temporal.catalog import Catalog, different_definition
from loopwright.temporal.wire import describe_error, pack, rebuild_error, unpack, within
from loopwright.workflows.function import FunctionAgent, _context_parameter

_HEARTBEAT = 0.25


def order(catalog: Catalog, ctx: Call, value: Any, limit: int | None) -> str:
    """All that a worker needs to run the leaf."""
    agent = detached.agent_of(ctx)
    work: dict[str, Any] = {
        "leaf": catalog.refer(agent, ctx),
        "input": catalog.refer(value, ctx) if _takes_code(agent) else ["value", value],
        "sites": [[site.agent_path, site.index, site.call] for site in detached.call_sites(ctx)],
        "is_called_by_a_model": tool_calls.site_of(ctx) is not None,
    }
    if _takes_context(agent):
        work |= detached.surroundings(ctx)
    try:
        encoded = catalog.values.encode(work)
    except UnstorableValue as error:
        raise UnstorableValue(str(error).replace("['input'][1]", "input")) from None
    message = detached.describe(ctx) | {
        "definition": catalog.digest,
        "trace": tracing.carrier(),
        "limit": limit,
        "work": encoded,
    }
    return within(limit, pack(message), "what this step is sent (its input, the state and the loop)")


def _takes_code(agent: Callee) -> bool:
    return type(agent).__module__.startswith("loopwright.") and not isinstance(agent, FunctionAgent | Tool)


def _takes_context(agent: Callee) -> bool:
    """Whether the leaf could read the state or the loop. Most cannot, and sending them is the main cost of a step."""
    if type(agent) is FunctionAgent:
        return _context_parameter(agent.call, agent.name) is not None
    if type(agent) is Tool:
        return any(map(is_context, parameters_of(agent.call)))
    return not isinstance(agent, _ModelCall)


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
            with tracing.continuing(message["trace"]):
                outcome = await detached.perform(ctx, value)
        if deadline.cancelled_caught:
            return pack({"timed_out": True} | detached.effects(ctx, unfinished=True))
        try:
            reply["outcome"] = catalog.values.encode(outcome)
            return within(message["limit"], pack(reply | detached.effects(ctx)), "this step's result")
        except LoopwrightError as error:
            raise Fatal(ctx.path, in_plain_words(error) if isinstance(error, UnstorableValue) else error) from None
    except Fatal as fatal:
        reply = {"error": describe_error(fatal.failure.__cause__ or fatal.failure), "fatal": True}
    except BaseException as error:
        if leaves.is_failure(error):
            reply = {"error": describe_error(error)}
        elif not ((why := activity.cancellation_details()) and why.cancel_requested):
            raise
    finally:
        heart.cancel()
    return pack(reply | detached.effects(ctx, unfinished=True))


def _unpacked(catalog: Catalog, message: dict[str, Any], run: Run) -> tuple[Context, Any]:
    work = catalog.values.decode(message["work"])
    run.override_model = catalog.source.override_model
    sites = [*([] if work["is_called_by_a_model"] else [None]), *(CallSite(*site) for site in work["sites"])]
    return detached.rebuild(Context, run, catalog.find(work["leaf"]), message, work, sites), catalog.find(work["input"])


async def _beat() -> None:
    """Show that the worker lives. A cancellation arrives in the answer to a heartbeat."""
    while True:
        await asyncio.sleep(_HEARTBEAT)
        activity.heartbeat()


def outcome_of(catalog: Catalog, ctx: Call, reply: dict[str, Any]) -> Any:
    """What a reply holds, or raise its error."""
    if "error" in reply:
        error = rebuild_error(reply["error"])
        raise Fatal(ctx.path, error) if reply.get("fatal") else error
    try:
        return catalog.values.decode(reply["outcome"])
    except LoopwrightError as error:
        raise Fatal(ctx.path, error) from None
