"""`ctx.records`: values that a composite keeps in the journal under keys of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from loopwright.core.base.errors import UnstorableValue
from loopwright.core.execution.call import Call
from loopwright.core.journal.addresses import mark_of_key
from loopwright.core.journal.records import DECISION
from loopwright.core.values.copying import same


class Records:
    """One call's records. Nothing is kept for a leaf, or in a run with no store."""

    def __init__(self, ctx: Call) -> None:
        self._ctx = ctx
        self._journal = None if ctx._plan.leaf else ctx._scope.run.journal

    def get(self, key: str, default: Any = None) -> Any:
        """What was put under `key` before the run resumed. Read a key before you put it."""
        entry = None if self._journal is None else self._journal.read(self._ctx, mark_of_key(key))
        return default if entry is None else entry.value

    def put(self, key: str, value: Any) -> None:
        """Record `value` with the next commit, replacing what `key` held."""
        if self._journal is not None:
            self._journal.write(self._ctx, mark_of_key(key), DECISION, value)

    async def pin(self, key: str, read: Callable[[], Any]) -> Any:
        """What `read` gives, or gave before the run resumed. `read` may be called twice, so it must have no effects.

        It suits parsing, where a type may fill in a new id or the time. Unlike `ctx.decide`, it records no error, and
        no value that a second call gives again.
        """
        ctx, journal, mark = self._ctx, self._journal, mark_of_key(key)
        if journal is None:
            return read()
        if (entry := journal.read(ctx, mark)) is not None:
            return entry.value
        if (executor := ctx._scope.run.executor).replays:
            self.put(key, value := await executor.consult(ctx, read))
        elif not same(value := read(), read()):
            with contextlib.suppress(UnstorableValue):
                journal.put(ctx, mark, DECISION, journal.store.encode(value))
        return value

    def has_run(self, child: str | None = None) -> bool:
        """Whether this call, or its unkeyed call of the child of that name, left a record before the run resumed."""
        return self._journal is not None and self._journal.has(self._ctx, "" if child is None else f"/{child}")
