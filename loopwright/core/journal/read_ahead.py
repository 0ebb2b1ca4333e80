"""Reading a resumed run's records in batches, so that a step does not wait for the store on the event loop.

A batch is every record in a range of addresses, so it also tells which addresses have none.
"""

from __future__ import annotations

from bisect import bisect_left
from typing import cast

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.journal.addresses import numbers_in
from loopwright.core.journal.records import UNFINISHED
from loopwright.core.journal.store import BatchReads, Record, RunLog
from loopwright.core.runtime import engine

_BATCH_RECORDS = 128
_BATCH_CHARACTERS = 2**18
_MOST_BATCHES = 64


class _Batch:
    def __init__(self, start: str, records: list[Record]) -> None:
        self.start = start
        self.records = records
        self.addresses = [record.address for record in records]
        self.size = sum(len(record.data) for record in records)
        self.is_last = len(records) < _BATCH_RECORDS and self.size < _BATCH_CHARACTERS

    def covers(self, address: str) -> bool:
        return self.start <= address and (self.is_last or address <= self.addresses[-1])


class ReadAhead:
    """Answers from the latest batches, and asks the log for what they do not cover."""

    def __init__(self, log: RunLog) -> None:
        self._log = log
        # Looked up on the class: a wrapper that forwards unknown names must not have its own `get` passed over.
        self._is_on = hasattr(type(log), "records_from")
        self._batches: list[_Batch] = []
        """The one used last comes first."""
        self._turn: engine.Lock | None = None

    async def fetch(self, address: str) -> None:
        """Have at hand the records from `address` on, and those of the next iteration or item at each level."""
        if not self._is_on:
            return
        wanted = [(address, address)]
        for above, number in numbers_in(address):
            following = f"{above}/{number + 1}"
            # What lies beneath it, and its marks. Longer numbers sort between the two.
            wanted += (following, f"{following}0"), (f"{following}@", f"{following}A")
        for start, end in sorted(wanted):
            if self._covering(start, end) is None:
                await self._load(start, end)

    async def _load(self, start: str, end: str) -> None:
        self._turn = self._turn or engine.Lock()
        with engine.CancelScope(shield=True):  # a timeout must not fail a step whose outcome is being read
            async with self._turn:
                if not self._is_on or self._covering(start, end) is not None:
                    return
                try:
                    records = await cast(BatchReads, self._log).records_from(start, _BATCH_RECORDS, _BATCH_CHARACTERS)
                except LoopwrightError:  # a damaged record should fail only the step that needs it
                    self._is_on = False
                    return
        batches = self._batches
        batches.insert(0, _Batch(start, records))
        room = _MOST_BATCHES * _BATCH_CHARACTERS + batches[0].size
        while len(batches) > _MOST_BATCHES or sum(batch.size for batch in batches) > room:
            batches.pop()

    def _covering(self, address: str, end: str = "") -> _Batch | None:
        """A batch that covers `address`, and goes on to `end` or as far towards it as one can."""
        for position, batch in enumerate(self._batches):
            if batch.covers(address) and (not end or batch.start == address or batch.covers(end)):
                if position:
                    self._batches.insert(0, self._batches.pop(position))
                return batch
        return None

    def get(self, address: str) -> Record | None:
        """The record at `address`."""
        if (batch := self._covering(address)) is None:
            return self._log.get(address)
        position = bisect_left(batch.addresses, address)
        return batch.records[position] if batch.addresses[position : position + 1] == [address] else None

    def has(self, address: str) -> bool:
        """Whether a record that is not `unfinished` is at `address` or beneath it."""
        first, end = f"{address}/", f"{address}0"  # "0" follows "/"
        if self._covering(address) is not None and (batch := self._covering(first)) is not None:
            if (own := self.get(address)) is not None and own.kind != UNFINISHED:
                return True
            beneath = batch.records[bisect_left(batch.addresses, first) : bisect_left(batch.addresses, end)]
            if (found := any(record.kind != UNFINISHED for record in beneath)) or batch.covers(end):
                return found
        return self._log.has(address, ignoring=UNFINISHED)
