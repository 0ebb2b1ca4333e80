"""Writing a run's records, and reading them back when it resumes."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

from loopwright.core.errors import LoopwrightError, UnstorableValue
from loopwright.core.signals import Fatal, StepFailed
from loopwright.core.store import Record, RunLog, Store
from loopwright.core.usage import NO_USAGE, Usage

if TYPE_CHECKING:
    from loopwright.core.context import Context

UNFINISHED = "unfinished"
"""The kind of record that a leaf leaves when it has no outcome to replay."""
_ROW_BYTES = 64


class Entry(NamedTuple):
    """A record, decoded."""

    kind: str
    value: Any


def pack_usage(usage: Usage) -> dict[str, Any]:
    """The figures of `usage` that are not zero."""
    figures = {field.name: getattr(usage, field.name) for field in dataclasses.fields(usage)}
    return {name: figure for name, figure in figures.items() if figure != 0}


def usage_in(value: dict[str, Any]) -> Usage:
    """The usage that a record's value holds."""
    return Usage(**value["usage"]) if value.get("usage") else NO_USAGE


class Journal:
    """A run's records. Any trouble with the store is `Fatal`, since a step's failure could be passed over."""

    def __init__(self, store: Store, log: RunLog, *, resuming: bool, compact: bool) -> None:
        self.store = store
        self.log = log
        self.resuming = resuming
        self.compact = compact
        self.patches: dict[str, dict[str, Any]] = {}
        """A fork's changes to the state, by the address where each takes effect."""
        self.records_written = 0
        self.bytes_written = 0

    def read(self, ctx: Context, suffix: str = "") -> Entry | None:
        """The record at a call's address plus `suffix`."""
        if not self.resuming:
            return None
        try:
            record = self.log.get(ctx._address + suffix)
            return record and Entry(record.kind, self.store.decode(record.data))
        except LoopwrightError as error:
            raise Fatal(ctx.path, error) from None

    def has(self, ctx: Context, suffix: str = "") -> bool:
        """Whether anything there or beneath was recorded before the run resumed."""
        try:
            return self.resuming and self.log.has(ctx._address + suffix, ignoring=UNFINISHED)
        except LoopwrightError as error:
            raise Fatal(ctx.path, error) from None

    def encode(self, ctx: Context, value: Any) -> str:
        try:
            return self.store.encode(value)
        except UnstorableValue as error:
            raise Fatal(ctx.path, error) from None

    def write(self, ctx: Context, suffix: str, kind: str, value: Any, seconds: float = 0.0) -> None:
        """Add a record, which shares the next commit."""
        self.put(ctx, suffix, kind, self.encode(ctx, value), seconds)

    def put(self, ctx: Context, suffix: str, kind: str, data: str, seconds: float = 0.0) -> None:
        self.records_written += 1
        self.bytes_written += len(data) + _ROW_BYTES
        at = ctx._scope.run.clock.elapsed
        self.log.put(Record(ctx._address + suffix, kind, ctx._agent_path, at, seconds, data))

    async def commit(self, ctx: Context) -> None:
        try:
            await self.log.commit(share=ctx._scope.run.forks > 0)
        except LoopwrightError as error:
            raise Fatal(ctx.path, error) from None

    def write_failure(self, ctx: Context, failure: StepFailed, *, passed_over: bool) -> None:
        """Record a failure that was handled. `retry_failed` goes back to those that were passed over."""
        kind = "passed_over" if passed_over else "failed"
        error = {"path": failure.path, "kinds": failure.kinds, "message": failure.message}
        for origin, usage in failure.origins:
            self.write(origin, "", kind, {"error": error, "usage": pack_usage(usage)})
        if passed_over and not failure.origins and not failure.replayed and not self.has(ctx, "/@passed"):
            self.write(ctx, "/@passed", kind, {"error": error})
        failure.origins = []

    def replay_failure(self, ctx: Context, entry: Entry | None) -> None:
        """Raise the failure that `entry` holds, if it holds one."""
        if entry is not None and entry.kind in ("failed", "passed_over"):
            ctx._scope.meter.add(usage_in(entry.value))
            failure = StepFailed(**entry.value["error"])
            failure.replayed = True
            raise failure

    def apply_patch(self, ctx: Context, suffix: str = "") -> None:
        """Change the state if this is the first call at or beneath a fork's starting point."""
        address = ctx._address + suffix
        for point in [point for point in self.patches if is_within(address, point)]:
            ctx._scope.state.apply({"set": self.patches.pop(point)})


def is_within(address: str, point: str) -> bool:
    """Whether `address` belongs to the call at `point`."""
    return address.startswith(point) and address[len(point) : len(point) + 1] in ("", "/", "@")
