"""Writing a run's records, and reading them back when it resumes."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from loopwright.core.base.errors import LoopwrightError, UnstorableValue, WorkflowChanged
from loopwright.core.base.interrupts import Fatal, StepFailed
from loopwright.core.base.usage import NO_USAGE, Usage
from loopwright.core.journal.order_check import Order
from loopwright.core.journal.patches import Patches
from loopwright.core.journal.store import Record, RunLog, Store, encode_entry
from loopwright.core.values.copying import copy_value

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call

UNFINISHED = "unfinished"
"""The kind of record that a leaf leaves when it has no outcome to replay."""
FAILURES = ("failed", "passed_over")
LEAF_KINDS = ("done", UNFINISHED, *FAILURES)
"""The kinds of record whose `usage` is one leaf's own. A composite's failure has `usage_beneath` instead."""
CHECKPOINT = "/@checkpoint"
_BY_CHANCE = frozenset({"race", *FAILURES})
_CONCLUSIONS = frozenset({"decision", "race", "end"})
_LATER_ATTEMPTS = ("/@try", "/@fallback")
_ROW_BYTES = 64


class Entry(NamedTuple):
    """A record, decoded."""

    kind: str
    value: Any
    at: float


def usage_in(value: dict[str, Any]) -> Usage:
    """The usage that a record's value holds."""
    figures = value.get("usage") or value.get("usage_beneath")
    return Usage._unpack(figures) if figures else NO_USAGE


class Journal:
    """A run's records. Any trouble with the store is `Fatal`, since a step's failure could be passed over."""

    def __init__(self, store: Store, log: RunLog, *, resuming: bool, compact: bool) -> None:
        self.store = store
        self.log = log
        self.resuming = resuming
        self.compact = compact
        self.patches: Patches | None = None
        self.order = Order()
        self.risks: WeakKeyDictionary[Call, dict[str, Any]] = WeakKeyDictionary()
        """The `starts` and `unknown` of leaves that are not repeatable, which the record of a failure must keep."""
        self.records_written = 0
        self.bytes_written = 0
        self.process_due = 0.0
        """When a loop may next note the process's memory and CPU."""
        self.owes_commit = False
        """Whether a race or a failure awaits its commit. It may go otherwise next time, so no step starts before."""

    def read(self, ctx: Call, suffix: str = "") -> Entry | None:
        """The record at a call's address plus `suffix`."""
        if not self.resuming:
            return None
        try:
            if (record := self.log.get(ctx._address + suffix)) is None:
                return None
            if record.kind in _CONCLUSIONS:
                self.order.require(ctx, record.at, is_step=False)
            return Entry(record.kind, self.store.decode(record.data), record.at)
        except LoopwrightError as error:
            raise Fatal(ctx.path, error) from None

    def has(self, ctx: Call, suffix: str = "") -> bool:
        """Whether anything there or beneath was recorded before the run resumed."""
        try:
            return self.resuming and self.log.has(ctx._address + suffix, ignoring=UNFINISHED)
        except LoopwrightError as error:
            raise Fatal(ctx.path, error) from None

    def encode(self, ctx: Call, value: Any) -> str:
        try:
            return encode_entry(self.store, value)
        except UnstorableValue as error:
            raise Fatal(ctx.path, in_plain_words(error)) from None

    def write(self, ctx: Call, suffix: str, kind: str, value: Any, seconds: float = 0.0) -> None:
        """Add a record, which shares the next commit."""
        self.put(ctx, suffix, kind, self.encode(ctx, value), seconds)

    def put(self, ctx: Call, suffix: str, kind: str, data: str, seconds: float = 0.0) -> None:
        self.records_written += 1
        if kind in _BY_CHANCE:
            self.owes_commit = True
        self.bytes_written += len(data) + _ROW_BYTES
        at = ctx._scope.run.clock.elapsed
        self.log.put(Record(ctx._address + suffix, kind, ctx._agent_path, at, seconds, data))

    async def commit(self, ctx: Call) -> None:
        written = self.records_written
        try:
            await self.log.commit(share=ctx._scope.run.forks > 0)
        except LoopwrightError as error:
            raise Fatal(ctx.path, error) from None
        if written == self.records_written:
            self.owes_commit = False

    def write_failure(self, ctx: Call, failure: StepFailed, *, passed_over: bool) -> None:
        """Record a failure that was handled. `retry_failed` goes back to those that were passed over."""
        kind = "passed_over" if passed_over else "failed"
        error = {"path": failure.path, "kinds": failure._kinds, "message": failure.message}
        for origin, usage in failure._origins:
            if origin._plan.leaf:
                spent = {**self.risks.get(origin, {}), "usage": usage._pack()}
            else:
                spent = {"usage_beneath": self.settle_usage(origin, usage)}
            self.write(origin, "", kind, {"error": error, **spent}, origin._seconds)
        if passed_over and not failure._origins and not failure._replayed and not self.has(ctx, "/@passed"):
            self.write(ctx, "/@passed", kind, {"error": error})
        failure._origins = []

    def settle_usage(self, ctx: Call, counted: Usage) -> dict[str, Any]:
        """All that was spent beneath a call that was cut short, packed. `counted` is what its meter has seen.

        A resumed run may cut a branch off before replaying it. What that branch had spent is then added here.
        """
        if self.resuming and (recorded := self.spent_beneath(ctx)) != counted:
            ctx._scope.meter.add(recorded - counted)
            counted = recorded
        return counted._pack()

    def spent_beneath(self, ctx: Call) -> Usage:
        """What the records beneath a call say was spent, replayed or not. Its later attempts count their own."""
        try:
            records, start = self.log.beneath(ctx._address), len(ctx._address)
            return self._spent_in([each for each in records if not each.address.startswith(_LATER_ATTEMPTS, start)])
        except LoopwrightError as error:
            raise Fatal(ctx.path, error) from None

    def _spent_in(self, records: list[Record]) -> Usage:
        # A checkpoint stands for its loop's earlier iterations, whose records may be gone.
        spenders = [record for record in records if record.kind in LEAF_KINDS or record.address.endswith(CHECKPOINT)]
        values = {record.address: self.store.decode(record.data) for record in spenders}
        total = NO_USAGE
        for address, value in values.items():
            for step in re.finditer(r"/(\d+)(?=[/@]|$)", address):
                head = values.get(address[: step.start()] + CHECKPOINT)
                if head and int(step[1]) < head["snapshot"]["iteration"]:
                    break
            else:
                total += Usage._unpack(value.get("snapshot", value).get("usage", {}))
        return total

    def replay_failure(self, ctx: Call, entry: Entry | None) -> None:
        """Raise the failure that `entry` holds, if it holds one."""
        if entry is not None and entry.kind in FAILURES:
            self.order.require(ctx, entry.at, is_step=True)
            if ctx._plan.retry is None and self.has(ctx, "/@try2"):
                problem = "it was retried, and now has no `retry`. Restore that, or fork the run from this step"
                raise Fatal(ctx.path, WorkflowChanged(problem))
            ctx._scope.meter.add(usage_in(entry.value))
            failure = StepFailed(**entry.value["error"])
            failure._replayed = True
            raise failure

    def apply_patch(self, ctx: Call, suffix: str = "") -> None:
        """Change the state if this is the first call at or beneath a fork's starting point."""
        for changes in self.patches.due_at(ctx._address + suffix) if self.patches else ():
            ctx._scope.state.apply({"set": copy_value(changes)})


def in_plain_words(error: UnstorableValue) -> UnstorableValue:
    """The error with its place in a record given as the user knows it, such as `state['model']`."""
    place = r" at \['(output|input|state)'\](?:\['(?:set|appended)'\](?=\[))?"
    return UnstorableValue(re.sub(place, r" at \1", str(error), count=1))
