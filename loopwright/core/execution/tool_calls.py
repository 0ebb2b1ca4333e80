"""What the engine does for a model's call of a tool: its site, its count and its events."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.events import ToolCallUpdate
from loopwright.core.base.interrupts import LoopExit, StepFailed
from loopwright.core.base.model import ToolSpec
from loopwright.core.base.usage import ONE_TOOL_CALL
from loopwright.core.execution import failures, invocation
from loopwright.core.execution.call import Call
from loopwright.core.execution.reporting import is_replay, is_retracing
from loopwright.core.journal.addresses import FORK, OBSERVED, escape
from loopwright.core.journal.records import LEAF_KINDS
from loopwright.core.journal.store import Record
from loopwright.core.state.layers import Layer
from loopwright.core.values.conversion import preview


class _Tool(Protocol):
    """A tool's hooks. Their names are private, since users subclass tools."""

    def _spec(self) -> ToolSpec: ...
    def _read(self, arguments: dict[str, Any]) -> dict[str, Any]: ...


def spec_of(tool: _Tool) -> ToolSpec:
    """What a model is told about `tool`."""
    return tool._spec()


def read_arguments(tool: _Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments, checked and converted, or raise `ValueError`."""
    return tool._read(arguments)


class ToolRun:
    """One call of `tool`, whose steps can find `site`. A tool's output is never its caller's partial output."""

    def __init__(self, caller: Call, tool: Any, site: Any, key: object = None) -> None:
        caller._begin_step()
        self._caller = caller
        self.ctx = caller._child(tool._plan, key, caller._scope)
        set_site(self.ctx, site)

    async def run(self, arguments: Any) -> Any:
        return await invocation.invoke(self.ctx, arguments)

    def handle(self, failure: StepFailed) -> None:
        """Record that the caller goes on from the tool's failure."""
        self._caller._handled(failure)

    @property
    def edited(self) -> Any:
        """The arguments as the person who approved them changed them, or `MISSING`."""
        return self.ctx._edited


def set_site(ctx: Call, site: Any) -> None:
    """Mark `ctx` as part of a tool call. The site's `identity` goes into the idempotency keys beneath."""
    ctx._tool_call = site


def site_of(ctx: Call) -> Any:
    """The site of the tool call that `ctx` is, or is an attempt at, or else None."""
    while ctx._tool_call is None and ctx._is_subcall and ctx._parent is not None:
        ctx = ctx._parent
    return ctx._tool_call


def had_begun(turn: Call, index: int, name: str) -> bool:
    """Whether the records of a resumed run show that a call of the turn began."""
    if (journal := turn._scope.run.journal) is None or not journal.resuming:
        return False
    addresses = [f"{turn._address}{fork}/{index}/{name}" for fork in ("", f"/{FORK}")]  # alone, or beside others
    try:
        found = (record for at in addresses for record in (journal.log.get(at), *journal.log.beneath(at)))
        return any(record and record.kind in LEAF_KINDS for record in found)
    except LoopwrightError:
        return True


def count_call(leaf: Call, agent_path: str) -> None:
    """Count one tool call as spent by the agent at `agent_path`."""
    leaf._spent += ONE_TOOL_CALL._by(agent_path)


async def announce(ctx: Call, state: Any, text: Any, *, denied: bool = False) -> None:
    """Note a tool call's new state, and send its event."""
    if site := site_of(ctx):
        site.began = site.began or state == "running"
        if ToolCallUpdate in ctx._scope.run.wanted:
            path = ctx.path if ctx._plan.name == site.call.name else f"{ctx.path}/{escape(site.call.name)}"
            # A call that was refused for its name or its arguments leaves no record.
            replayed = is_retracing(ctx) if state == "failed" else state != "awaiting_approval" and is_replay(ctx)
            update = ToolCallUpdate(
                path, site.index, site.call.name, state, preview(text), replayed=replayed, denied=denied
            )
            await ctx._scope.run.emit(update)


def note_refusal(ctx: Call, kind: str, message: str) -> None:
    """Note for reports that the tool call of `ctx` was invalid or blocked."""
    if (journal := ctx._scope.run.journal) is not None:
        call = ctx._tool_call.call
        error = {"path": f"{ctx.path}/{escape(call.name)}", "kinds": [kind], "message": message}
        given = {} if ctx._scope.run.inputs is None else {"input": [call.arguments]}
        failures.note_handled(journal, ctx, {"error": error, "failed_at": ctx._address, **given})


def note_outcome(call: ToolRun, outcome: str) -> None:
    """Note for reports how the call of an agent ended. Only a leaf has a record of its own end."""
    ctx, run = call.ctx, call.ctx._scope.run
    if (journal := run.journal) is None or journal.compact or ctx._plan.leaf or run.rehearsal is not None:
        return
    if journal.read(ctx, OBSERVED) is None:  # beside the call: beneath it, it would pass for work that was approved
        data = journal.store.encode(outcome)
        journal.log.put(Record(ctx._address + OBSERVED, "observed", ctx._agent_path, ctx._running_time, 0.0, data))


def outer_exit(first: LoopExit | None, second: LoopExit) -> LoopExit:
    """Of two tools' requests to end a loop, the one that ends more."""
    return second if first is None or second.loop._depth < first.loop._depth else first


def appended_in_turn(ctx: Call, key: str) -> Iterator[Any]:
    """What the recorded calls of the same turn appended to `state[key]`, which parallel calls cannot yet see."""
    if (journal := ctx._scope.run.journal) is None:
        return
    while (ctx._tool_call is not None or ctx._is_subcall) and ctx._parent is not None:
        ctx = ctx._parent
    for record in journal.log.beneath(ctx._address):
        if record.kind == "done":
            writes = Layer()
            writes.apply(journal.store.decode(record.data).get("state", {}))
            yield from writes.get(key, ())
