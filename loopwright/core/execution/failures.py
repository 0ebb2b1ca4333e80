"""What a stored run notes of a failure, for reports alone: where it arose, on what input, and the user's frames."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from loopwright.core.base.interrupts import StepFailed
from loopwright.core.base.tracebacks import own_traceback
from loopwright.core.journal.addresses import ERROR, FAILURE
from loopwright.core.journal.journal import Journal
from loopwright.core.journal.records import UNFINISHED
from loopwright.core.journal.store import Record

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call

_LONGEST_TRACEBACK = 10_000


def error_of(failure: StepFailed) -> dict[str, Any]:
    """A failure as a record holds it, and as a replay raises it again."""
    return {"path": failure.path, "kinds": failure._kinds, "message": failure.message}


def with_notes(facts: dict[str, Any], ctx: Call | None, error: BaseException | None) -> dict[str, Any]:
    """`facts`, with what a report shows of the failure of `ctx`."""
    if ctx is None or (journal := ctx._scope.run.journal) is None or journal.compact:
        return facts
    facts = {**facts, "failed_at": ctx._address}
    if frames := own_traceback(error, ()):
        facts["traceback"] = _shortened(frames)
    if (inputs := ctx._scope.run.inputs) is not None and (source := inputs.of_failed(ctx)) is not None:
        facts["inputs"] = {**facts.get("inputs", {}), ctx._address: source}
    return facts


def note_handled(journal: Journal, ctx: Call, facts: dict[str, Any]) -> None:
    """Note a failure that needs no record, since a replay meets it again. Its kind keeps replays from seeing it."""
    if not journal.compact and ctx._scope.run.rehearsal is None and journal.read(ctx, ERROR) is None:
        data = journal.encode(ctx, facts)
        journal.log.put(Record(ctx._address + ERROR, UNFINISHED, ctx._agent_path, ctx._running_time, 0.0, data))


def note_last(journal: Journal, root: Call, failure: StepFailed) -> None:
    """Note the failure that ends the run."""
    if not journal.compact:
        data = journal.store.encode(with_notes({"error": error_of(failure)}, failure._call, failure.__cause__))
        journal.log.put(Record(FAILURE, "failure", "", root._running_time, 0.0, data))


def _shortened(frames: str) -> str:
    half = _LONGEST_TRACEBACK // 2
    return frames if len(frames) <= _LONGEST_TRACEBACK else f"{frames[:half]}\n…\n{frames[-half:]}"
