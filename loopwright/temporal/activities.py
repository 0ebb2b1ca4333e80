"""The two activities: what the workflow sends, what a worker does with it, and what comes back.

A step runs a leaf on any worker. A decision calls a user's predicate, `adapt` or `over`. These read the workflow's live
objects, so they cannot go to another machine, and they may read the world, so a replay must not call them. A decision
is thus a local activity, which runs on this worker's event loop and is kept in the history.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import anyio
from temporalio import activity

from loopwright.core.api.context import Context
from loopwright.core.api.context_parameter import is_context
from loopwright.core.base.errors import LoopwrightError, UnstorableValue
from loopwright.core.base.interrupts import Fatal
from loopwright.core.base.model import ModelLike
from loopwright.core.base.stand_ins import describe_error, rebuild_error
from loopwright.core.definitions.callee import Callee
from loopwright.core.definitions.fields import maybe_await
from loopwright.core.execution import detached, leaves, tool_calls
from loopwright.core.execution.call import Call
from loopwright.core.execution.items import Items, changed_item
from loopwright.core.execution.run import Run
from loopwright.core.journal.journal import in_plain_words
from loopwright.core.runtime import engine
from loopwright.core.runtime.primitives import Runtime
from loopwright.core.values import format_1_digests
from loopwright.core.values.copying import MISSING
from loopwright.core.values.fingerprint import fingerprint
from loopwright.llm.signatures import parameters_of
from loopwright.llm.tools import CallSite, Tool
from loopwright.models.call import ModelLeaf
from loopwright.temporal import tracing
from loopwright.temporal.catalog import Catalog, different_definition
from loopwright.temporal.payloads import Values, pack, unpack, within
from loopwright.workflows.function import FunctionAgent, context_parameter_of

_FIRST_HEARTBEAT = 0.5
_CHUNK_ITEMS = 500
_CHUNK_BYTES = 200_000
_CHUNK_SECONDS = 0.1

Consult = Callable[[Call, Callable[[], Any]], Awaitable[Any]]


@dataclass
class HostedAgent:
    """One agent's definition and settings on a worker, and the names of its activities."""

    catalog: Catalog
    deps: Any
    model: ModelLike | None
    heartbeat_timeout: timedelta
    step_activity: str
    decision_activity: str
    decisions: dict[str, Callable[[], Awaitable[str]]] = field(default_factory=dict)
    """The decisions that workflows have asked a local activity to make, by key."""


def step_request(catalog: Catalog, ctx: Call, value: Any, limit: int | None) -> str:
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
        return context_parameter_of(agent.call, agent.name) is not None
    if type(agent) is Tool:
        return any(map(is_context, parameters_of(agent.call)))
    return not isinstance(agent, ModelLeaf)


async def run_step(host: HostedAgent, text: str) -> str:
    """The activity. A leaf's own error is part of its reply, so Temporal retries only the work of a lost worker."""
    catalog, message = host.catalog, unpack(text)
    try:
        if message["definition"] not in catalog.known_digests:
            raise different_definition(f"(it was given {message['agent']})")
        ctx, value = _rebuild_call(host, message)
    except LoopwrightError as error:
        return pack({"error": describe_error(error), "fatal": True})
    heart = asyncio.create_task(_beat(host.heartbeat_timeout.total_seconds() / 4))
    reply: dict[str, Any] = {}
    try:
        with anyio.move_on_after(message["timeout"]) as deadline, tracing.continuing(message["trace"]):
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


def _rebuild_call(host: HostedAgent, message: dict[str, Any]) -> tuple[Context, Any]:
    catalog, work = host.catalog, host.catalog.values.decode(message["work"])
    run = Run(activity.info().workflow_id or "", host.deps, message["model"] or host.model)
    run.override_model = catalog.source.override_model
    sites = [*([] if work["is_called_by_a_model"] else [None]), *(CallSite(*site) for site in work["sites"])]
    return detached.rebuild(Context, run, catalog.find(work["leaf"]), message, work, sites), catalog.find(work["input"])


async def _beat(slowest: float) -> None:
    """Show that the worker lives. A cancellation arrives in the answer, but Temporal Cloud bills each, so they slow."""
    interval = _FIRST_HEARTBEAT / 2
    while True:
        await asyncio.sleep(interval := min(interval * 2, slowest))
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


async def run_decision(values: Values, choose: Callable[[], Any], now: float, limit: int | None) -> str:
    """What the local activity does. `now` is the workflow's time."""
    runtime, offset = Runtime(), now - time.perf_counter()
    runtime.now = lambda: time.perf_counter() + offset  # `choose` may read the workflow's timers
    engine.runtime.set(runtime)
    try:
        chosen = await maybe_await(choose())
    except (Exception, SystemExit) as error:
        return pack({"error": describe_error(error)})
    try:
        return within(limit, pack({"outcome": values.encode(chosen)}), "this decision")
    except LoopwrightError as error:
        return pack({"error": describe_error(error), "fatal": True})


class RecordedItems:
    """The items that a function gives, a chunk at a time. A worker that takes the run over reads up to its place."""

    def __init__(self, ctx: Call, source: Callable[[], Any], values: Values, consult: Consult) -> None:
        self._ctx, self._source, self._values, self._consult = ctx, source, values, consult
        self._chunk: dict[str, Any] = {"items": [], "count": 0, "digest": "", "ended": False}
        # These belong to the local activities.
        self._reader: Items | None = None
        self._count, self._digest = 0, ""

    def __aiter__(self) -> RecordedItems:
        return self

    async def __anext__(self) -> Any:
        while not self._chunk["items"]:
            if "changed" in self._chunk:
                raise changed_item(self._ctx, self._chunk["changed"])
            if "error" in self._chunk:
                raise rebuild_error(self._chunk["error"])
            if self._chunk["ended"]:
                raise StopAsyncIteration
            self._chunk = await self._consult(self._ctx, self._read_chunk)
        return self._values.decode(self._chunk["items"].pop(0))

    async def _read_chunk(self) -> dict[str, Any]:
        items: list[str] = []
        ending: dict[str, Any] = {"ended": False}
        try:
            if self._reader is None or self._count != self._chunk["count"]:
                self._reader, self._count, self._digest = Items(self._source(), self._ctx), 0, ""
                old = format_1_digests.chain(self._chunk["digest"])
                while self._count < self._chunk["count"] and (item := await self._next()) is not MISSING:
                    old.add([item])
                if self._digest != self._chunk["digest"] and self._chunk["digest"] not in old:
                    return {"items": [], "changed": self._chunk["count"] - 1}
            size, deadline = 0, time.monotonic() + _CHUNK_SECONDS
            while not items or (len(items) < _CHUNK_ITEMS and size < _CHUNK_BYTES and time.monotonic() < deadline):
                if (item := await self._next()) is MISSING:
                    ending["ended"] = True
                    break
                items.append(self._values.encode(item))
                size += len(items[-1])
        except Exception as error:  # raised when the loop gets this far
            ending["error"] = describe_error(error)
        return {"items": items, "count": self._count, "digest": self._digest, **ending}

    async def _next(self) -> Any:
        assert self._reader is not None
        if (item := await self._reader.read_one(threaded=False)) is not MISSING:
            self._count, self._digest = self._count + 1, fingerprint((self._digest, item))
        return item
