"""Whether a workflow can take over the records of a run that another version of it began."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from loopwright.core.api.context import Context
from loopwright.core.base.errors import StoreError, WorkflowChanged
from loopwright.core.base.interrupts import Fatal, Paused, Reason, StepFailed, Stopped
from loopwright.core.execution import invocation
from loopwright.core.execution.call import Call
from loopwright.core.execution.executor import Executor
from loopwright.core.execution.rehearsal import Rehearsal
from loopwright.core.execution.run import Run
from loopwright.core.execution.scope import Scope
from loopwright.core.journal import records, wiring
from loopwright.core.journal.addresses import CHECKPOINT, END, LOOKALIKES, OUTLINE, PATCHES, START, WIRING
from loopwright.core.journal.journal import Journal
from loopwright.core.journal.lookalikes import likenesses, moves
from loopwright.core.journal.memory_log import MemoryLog
from loopwright.core.journal.patches import Patches
from loopwright.core.journal.sessions import Exchange, first_state
from loopwright.core.journal.shape_check import Shapes, changed, outline
from loopwright.core.journal.store import Record, RunInfo, RunLog, Store
from loopwright.core.journal.unread import Unread
from loopwright.core.runtime.resources import own_resources
from loopwright.core.runtime.timer import Timer

if TYPE_CHECKING:
    from loopwright.core.api.agent import BaseAgent


def description(agent: BaseAgent, *, with_wiring: bool) -> dict[str, Any]:
    """What a run keeps of its workflow, by address."""
    found: dict[str, Any] = {OUTLINE: [list(node) for node in outline(agent)]}
    if alike := likenesses(agent):
        found[LOOKALIKES] = alike
    return found | {WIRING: wiring.wiring(agent)} if with_wiring else found


def read(store: Store, log: RunLog, address: str, default: Any = ...) -> Any:
    """The value of a record about the whole run."""
    if (record := log.get(address)) is None and default is ...:
        raise StoreError("the run's first records are missing from the store: restore the file from a backup")
    return default if record is None else store.decode(record.data)


def has_changed(store: Store, agent: BaseAgent, log: RunLog, now: dict[str, Any]) -> bool:
    """Whether `now`, a `description`, differs from the run's in a way that `require_fit` might refuse."""
    if read(store, log, OUTLINE) != now[OUTLINE] or any(
        moves(read(store, log, LOOKALIKES, {}), now.get(LOOKALIKES, {}))
    ):
        return True
    if WIRING in now:
        return bool(wiring.rewired(read(store, log, WIRING), now[WIRING]))
    return bool(wiring.lost_gates(agent, log.records()))


async def require_fit(
    store: Store, agent: BaseAgent, info: RunInfo, kept: Iterable[Record], run: Run | None, *, forking: bool = False
) -> list[str]:
    """Raise `WorkflowChanged` unless `agent` leads to the `kept` records. Nothing runs, and nothing is stored.

    Return the addresses that the change has outdated, which must be dropped with all beneath them.
    """
    log = MemoryLog(info, kept)
    compact = info.details["compact"]
    standing = [record for record in log.records() if _stands(store, record)]
    shapes = Shapes(read(store, log, OUTLINE), agent, standing, forking=forking, compact=compact)
    shapes.require_fit(store.decode)
    alike = read(store, log, LOOKALIKES, {})
    shapes.require_unmoved(moves(alike, likenesses(agent)), alike)
    if run is not None and run.executor.replays:  # such an engine refuses any other definition, and calls no code twice
        return []
    unread = Unread(filter(records.is_step, standing))
    rehearsal = Rehearsal(agent, unread, shapes, read(store, log, WIRING, None), standing, forking=forking)
    _require_comparable(shapes, rehearsal.rewired, info)
    recoded = {key for key, options in rehearsal.rewired.items() if set(options) & {*wiring.CODE}}
    altered = [*rehearsal.rewired, *(f"{path}/" for path in shapes.differences() | recoded)]
    outdated = []
    for record in () if compact else standing:
        if record.address.endswith(CHECKPOINT) and any(path.startswith(f"{record.agent}/") for path in altered):
            log.drop(record.address, beneath=True)  # it would hide the change
            # If a record follows it, the rehearsal shows that the iterations before it are as they were.
            loop, saved = record.address.removesuffix(CHECKPOINT), store.decode(record.data)["snapshot"]
            if record.agent in recoded or not (log.get(loop + END) or unread.holds(f"{loop}/{saved['iteration']}")):
                outdated.append(record.address)
    await _rehearse(store, agent, MemoryLog(info, log.records()), rehearsal, run, forking=forking)
    return outdated + rehearsal.outdated


def _stands(store: Store, record: Record) -> bool:
    """Whether a replay rests on the record, or must ask what became of its step."""
    is_unknown = record.kind == records.UNFINISHED and store.decode(record.data).get("unknown")
    return bool(is_unknown) or records.is_replayed(record)


def _require_comparable(shapes: Shapes, rewired: dict[str, list[str]], info: RunInfo) -> None:
    """Refuse new wiring for iterations that a compact run has deleted, unless it mends what failed."""
    ending = re.sub(r"/\d+(?=[/:])", "", info.details.get("message", "")) if info.status == "failed" else ""
    for key, options in rewired.items():
        path = key.rstrip("/")
        if path not in shapes.old or path not in shapes.new:
            continue
        is_inside = shapes.is_compacted(key.rpartition("/")[0])
        hidden = (
            {*options} - {wiring.GATE} if is_inside else {"code"} & {*options} if path in shapes.compacted else set()
        )
        if ending.startswith(f"Failed at {path}:"):
            hidden -= {*wiring.CODE, *(wiring.MAPPINGS if f"{path}: ExpressionError:" in ending else ())}
        if hidden:
            what = "code, accumulator or reducer" if min(hidden) in wiring.CODE else min(hidden)
            problem = f"its {what} differs, and this run kept only a checkpoint of the iterations that used the old one"
            raise WorkflowChanged(f"the workflow changed at {path}: {problem}. Resume with the workflow as it was")


class _DryExecutor(Executor):
    async def consult(self, ctx: Call, choose: Callable[[], Any]) -> Any:
        assert ctx._scope.run.rehearsal is not None
        ctx._scope.run.rehearsal.stop_unless_followed(ctx)
        return await super().consult(ctx, choose)


class _DryRun(Run):
    """A run that nobody sees, and that waits for nothing."""

    def __init__(self, run_id: str, real: Run | None) -> None:
        super().__init__(run_id, *((None, None) if real is None else (real.deps, real.model)))
        self.executor = _DryExecutor()
        self.telemetry.tracer, self.telemetry.metered, self.observed = None, False, False

    async def warn(self, path: str, agent: str, reason: Reason) -> None:
        pass

    async def pace(self, rate: Any) -> None:
        pass


async def _rehearse(
    store: Store, agent: BaseAgent, log: MemoryLog, rehearsal: Rehearsal, real: Run | None, *, forking: bool
) -> None:
    run, start = _DryRun(log.info.run_id, real), read(store, log, START)
    run.session = real.session if real else Exchange.at(store, log.info.details.get("follows"))
    run.rehearsal, run.clock = rehearsal, Timer(max(record.at for record in log.records()))
    run.journal = journal = Journal(store, log, resuming=True, compact=log.info.details["compact"])
    journal.unread, journal.keeps_evidence = rehearsal.unread, log.get(WIRING) is not None
    journal.patches = Patches(patches) if (patches := read(store, log, PATCHES, {})) else None
    root = Context(None, agent._plan, None, Scope(run, first_state(run.session, start["state"])))
    refusal: BaseException | None = None
    async with own_resources():
        try:
            await invocation.invoke(root, start["input"])
        except (Paused, Stopped):
            pass
        except Fatal as fatal:
            refusal = fatal.failure.__cause__
            if isinstance(refusal, WorkflowChanged) and not str(refusal).startswith("the workflow changed"):
                refusal = WorkflowChanged(f"{fatal.failure.path}: {refusal}")
        except StepFailed as failure:
            if (later := rehearsal.failures.get(failure.path)) is not None:
                how = f"it now fails before {later}, which is recorded ({failure.summary})"
                refusal = changed(failure.path, how, forking=forking)
    if refusal is not None:
        raise refusal
