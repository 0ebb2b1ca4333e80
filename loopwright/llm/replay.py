"""Values that are read from a model's reply, kept the same when a run resumes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UnstorableValue
from loopwright.core.values.copying import same


async def steady(ctx: Context, mark: str, read: Callable[[], Any]) -> Any:
    """What `read` gives, or gave before the run resumed.

    A type may fill in a new id or the time whenever it is validated, and an approval holds only for the value that
    was shown. Such a value is recorded. Any other is simply read again.
    """
    if (journal := ctx._scope.run.journal) is None:
        return read()
    if (entry := journal.read(ctx, mark)) is not None:
        return entry.value
    if (remote := ctx._scope.run.remote) is not None:  # it may replay this call, which must then give the same
        journal.write(ctx, mark, "decision", value := await remote.consult(ctx, read))
    elif not same(value := read(), read()):
        with contextlib.suppress(UnstorableValue):
            journal.put(ctx, mark, "decision", journal.store.encode(value))
    return value
