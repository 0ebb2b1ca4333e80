"""Writing a run's records, and reading them back when it resumes."""

from __future__ import annotations

import contextlib
import re
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from loopwright.core.base.errors import LoopwrightError, UnstorableValue
from loopwright.core.base.interrupts import Fatal
from loopwright.core.base.usage import NO_USAGE, Usage
from loopwright.core.journal import records
from loopwright.core.journal.addresses import CHECKPOINT, is_in_later_attempt, numbers_in
from loopwright.core.journal.contents import Contents
from loopwright.core.journal.order_check import Order
from loopwright.core.journal.patches import Patches
from loopwright.core.journal.place import Place
from loopwright.core.journal.read_ahead import ReadAhead
from loopwright.core.journal.records import BY_CHANCE, CONCLUSIONS, LEAF_KINDS
from loopwright.core.journal.store import Record, RunLog, Store, encode_entry, off_loop, run_codec
from loopwright.core.journal.unread import Unread
from loopwright.core.runtime import engine

_ROW_BYTES = 64


class Entry(NamedTuple):
    """A record, decoded."""

    kind: str
    value: Any
    at: float


class Journal:
    """A run's records. Any trouble with the store is `Fatal`, since a step's failure could be passed over."""

    def __init__(self, store: Store, log: RunLog, *, resuming: bool, compact: bool) -> None:
        self.store = store
        self.log = log
        self._reader = ReadAhead(log)
        self._decoded: dict[Record, Any] = {}
        """The value of the record that is about to be read, if decoding it takes a query."""
        self.contents = Contents(store, log)
        self.codec = run_codec(store, compact=compact)
        self.resuming = resuming
        self.compact = compact
        self.patches: Patches | None = None
        self.order = Order()
        self.keeps_evidence = False
        """Whether the run has its wiring. One that format 1 began does not."""
        self.unread: Unread | None = None
        """Kept in a rehearsal."""
        self.risks: WeakKeyDictionary[Place, dict[str, Any]] = WeakKeyDictionary()
        """The `starts` and `unknown` of leaves that are not repeatable, which the record of a failure must keep."""
        self.records_written = 0
        self.bytes_written = 0
        self.process_due = 0.0
        """When a loop may next note the process's memory and CPU."""
        self.owes_commit = False
        """Whether a race or a failure awaits its commit. It may go otherwise next time, so no step starts before."""

    async def read_ahead(self, address: str = "") -> None:
        """Fetch what a resumed run is about to read, from `address` on, without blocking the event loop."""
        if not self.resuming:
            return
        await self._reader.fetch(address)
        if getattr(self.log, "holds_media", False):
            with engine.CancelScope(shield=True), contextlib.suppress(LoopwrightError):  # `read` will report it
                if (record := self._reader.get(address)) is not None:
                    self._decoded = {record: await off_loop(self.store, self.codec.decode, record)}

    def read(self, place: Place, suffix: str = "") -> Entry | None:
        """The record at a call's address plus `suffix`."""
        if not self.resuming:
            return None
        try:
            if (record := self._reader.get(place._address + suffix)) is None:
                return None
            if record.kind in CONCLUSIONS:
                self.order.require(place, record.at, is_step=False)
            if self.unread is not None and record.kind != records.CHECKPOINT:  # which may not fit
                self.unread.enter(place._address)
                self.unread.read(record.address)
            is_decoded = self._decoded and record in self._decoded
            return Entry(record.kind, self._decoded.pop(record) if is_decoded else self.codec.decode(record), record.at)
        except LoopwrightError as error:
            raise Fatal(place.path, error) from None

    def has(self, place: Place, suffix: str = "") -> bool:
        """Whether anything there or beneath was recorded before the run resumed."""
        try:
            return self.resuming and self._reader.has(place._address + suffix)
        except LoopwrightError as error:
            raise Fatal(place.path, error) from None

    def encode(self, place: Place, value: Any) -> str:
        try:
            return encode_entry(self.store, value)
        except UnstorableValue as error:
            raise Fatal(place.path, in_plain_words(error)) from None

    def write(self, place: Place, suffix: str, kind: str, value: Any, seconds: float = 0.0) -> None:
        """Add a record, which shares the next commit."""
        try:
            data = self.codec.encode(value, kind, place._address, place._agent_path)
        except UnstorableValue as error:
            raise Fatal(place.path, in_plain_words(error)) from None
        self.put(place, suffix, kind, data, seconds)

    def put(self, place: Place, suffix: str, kind: str, data: str, seconds: float = 0.0) -> None:
        self.records_written += 1
        if kind in BY_CHANCE:
            self.owes_commit = True
        self.bytes_written += len(data) + _ROW_BYTES
        at = place._running_time
        self.log.put(Record(place._address + suffix, kind, place._agent_path, at, seconds, data))

    async def commit(self, place: Place) -> None:
        written = self.records_written
        try:
            await self.log.commit(share=place._shares_commits)
        except LoopwrightError as error:
            raise Fatal(place.path, error) from None
        if written == self.records_written:
            self.owes_commit = False

    def spent_beneath(self, place: Place) -> Usage:
        """What the records beneath a call say was spent, replayed or not. Its later attempts count their own."""
        try:
            found = self.log.beneath(address := place._address)
            return self._spent_in([each for each in found if not is_in_later_attempt(each.address, address)])
        except LoopwrightError as error:
            raise Fatal(place.path, error) from None

    async def count_spent_beneath(self, place: Place) -> Usage:
        """`spent_beneath`, without blocking the event loop."""
        with engine.CancelScope(shield=True):
            spent = await off_loop(self.store, self.spent_beneath, place)
        return spent

    def _spent_in(self, found: list[Record]) -> Usage:
        # A checkpoint stands for its loop's earlier iterations, whose records may be gone.
        spenders = [record for record in found if record.kind in LEAF_KINDS or record.address.endswith(CHECKPOINT)]
        values = {record.address: self.store.decode(record.data) for record in spenders}
        total = NO_USAGE
        for address, value in values.items():
            for loop, iteration in numbers_in(address):
                if (head := values.get(loop + CHECKPOINT)) and iteration < head["snapshot"]["iteration"]:
                    break
            else:
                total += Usage._unpack(value.get("snapshot", value).get("usage", {}))
        return total


def in_plain_words(error: UnstorableValue) -> UnstorableValue:
    """The error with its place in a record given as the user knows it, such as `state['model']`."""
    place = r" at \['(output|input|state)'\](?:\['(?:set|appended)'\](?=\[))?"
    return UnstorableValue(re.sub(place, r" at \1", str(error), count=1))
