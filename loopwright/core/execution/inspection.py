"""What built-in agents may learn about a call, beyond the public `Context`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from loopwright.core.base.interrupts import Reason, Stopped
from loopwright.core.base.results import LoopResult, PassedError
from loopwright.core.base.usage import Usage, UsageMeter
from loopwright.core.execution.call import Call
from loopwright.core.execution.telemetry import Telemetry
from loopwright.core.journal.sessions import Exchange, Item
from loopwright.core.journal.store import Store


def address_of(ctx: Call) -> str:
    """The call's path, with the marks that tell its attempts apart."""
    return ctx._address


def agent_path_of(ctx: Call) -> str:
    """The agent's path in the definition, without keys."""
    return ctx._agent_path


def caller_of(ctx: Call) -> Any:
    """The agent that made the call, or None. A retry or a guard adds contexts of the callee's own."""
    above = ctx._parent
    while above is not None and above._plan is ctx._plan:
        above = above._parent
    return None if above is None else above._plan.agent


def is_loop_body(ctx: Call) -> bool:
    """Whether the nearest loop made this call itself."""
    return ctx._scope.loop is not None and ctx._parent is ctx._scope.loop._ctx


def store_of(ctx: Call) -> Store | None:
    """The run's store, if it has one."""
    return None if (journal := ctx._scope.run.journal) is None else journal.store


def session_of(ctx: Call) -> Exchange | None:
    """The run's part in its session, unless the call is within a tool, whose work is no part of the conversation."""
    above: Call | None = ctx if ctx._scope.run.session else None
    while above is not None and above._tool_call is None:
        above = above._parent
    return ctx._scope.run.session if above is None else None


def item_of(ctx: Call) -> Item:
    """The call's index in each map around it, outermost first."""
    indexes: list[int] = []
    while (above := ctx._parent) is not None:
        if above._branches is not None and above._plan.agent.type == "map" and (key := str(ctx._key)).isdecimal():
            indexes.insert(0, int(key))
        ctx = above
    return tuple(indexes)


def stop_run(ctx: Call, reason: Reason) -> Stopped:
    """What to raise so that the run stops, as it does when a guard trips."""
    return ctx._scope.stop(ctx, reason)


def telemetry_of(ctx: Call) -> Telemetry:
    """The run's spans and metrics."""
    return ctx._scope.run.telemetry


def passed_errors(ctx: Call) -> Sequence[PassedError]:
    """The failures that were passed over so far, in the call's branch."""
    return ctx._scope.errors


def loop_result(ctx: Call) -> LoopResult | None:
    """The result of the last loop that ended at the call's own path, or of the one that it handed over to."""
    result = ctx._scope.loops.get(ctx._agent_path)
    return next(reversed(ctx._scope.loops.values())) if result and result.stop_reason == "handoff" else result


def latest_outputs(ctx: Call) -> Iterator[Any]:
    """The last output of each call in progress from `ctx` down, or `MISSING` where there is none."""
    inner: Call | None = ctx
    while inner is not None:
        yield inner._last
        inner = inner._active


def spent_by(ctx: Call) -> Usage:
    """What a leaf has reported so far."""
    return ctx._spent


def start_meter(ctx: Call) -> UsageMeter:
    """A meter of what is spent beneath the call from now on."""
    ctx._scope = ctx._scope.metered()
    return ctx._scope.meter


def report_as_one_step(ctx: Call) -> None:
    """Have a loop's progress name this agent, not its last child."""
    ctx._step = None
