"""Keeping the whole output of a run, of which its details hold only the start."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from loopwright.core.journal.addresses import OUTPUT
from loopwright.core.journal.journal import Journal
from loopwright.core.journal.store import Record, encode_entry
from loopwright.core.values.conversion import preview

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call

PREVIEW_LENGTH = 2000


def note_output(journal: Journal, root: Call, output: Any) -> None:
    """Record the `output`, or the address `of` the leaf whose record has it."""
    last = root._scope.lane.last
    try:
        data = encode_entry(journal.store, {"of": last[1]} if last and last[0] is output else {"output": output})
    except Exception:  # no run needs its output to be storable
        data = journal.store.encode({"output": preview(output)})
    journal.log.put(Record(OUTPUT, "output", "", root._running_time, 0.0, data))
