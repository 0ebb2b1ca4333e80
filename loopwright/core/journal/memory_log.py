"""A run's journal in memory."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

from loopwright.core.journal.store import Record, RunInfo


def _ancestors(address: str) -> list[str]:
    return [address[: slash.start()] for slash in re.finditer("/", address)]


class MemoryLog:
    """A `RunLog`. `get` and `has` see the records that it began with."""

    def __init__(self, info: RunInfo, records: Iterable[Record]) -> None:
        self.info = info
        self._records: dict[str, Record] = {}
        self._beneath: dict[str, dict[str, None]] = {}
        for record in records:
            self.put(record)
        self._earlier = dict(self._records)
        self._occupied: dict[str, set[str]] = {}

    @classmethod
    def load(cls, dumped: dict[str, Any]) -> MemoryLog:
        return cls(RunInfo(**dumped["info"]), map(Record._make, dumped["records"]))

    def dump(self) -> dict[str, Any]:
        """The run, as plain JSON."""
        return {"info": dataclasses.asdict(self.info), "records": list(self._records.values())}

    def get(self, address: str) -> Record | None:
        return self._earlier.get(address)

    def has(self, address: str, *, ignoring: str) -> bool:
        if ignoring not in self._occupied:
            kept = [record.address for record in self._earlier.values() if record.kind != ignoring]
            self._occupied[ignoring] = {place for own in kept for place in (own, *_ancestors(own))}
        return address in self._occupied[ignoring]

    def records(self) -> Iterator[Record]:
        return iter(list(self._records.values()))

    def beneath(self, address: str) -> list[Record]:
        return [self._records[each] for each in self._beneath.get(address, ())]

    def questions(self) -> list[Record]:
        return [record for record in self._records.values() if record.kind == "question"]

    def last(self) -> Record | None:
        return next(reversed(self._records.values()), None)

    def put(self, record: Record) -> None:
        self._records.pop(record.address, None)
        self._records[record.address] = record
        for ancestor in _ancestors(record.address):
            self._beneath.setdefault(ancestor, {})[record.address] = None

    def drop(self, address: str, *, beneath: bool = False) -> None:
        for each in [address, *(self._beneath.get(address, ()) if beneath else ())]:
            if self._records.pop(each, None) is not None:
                for ancestor in _ancestors(each):
                    del self._beneath[ancestor][each]
                    if not self._beneath[ancestor]:
                        del self._beneath[ancestor]

    def update(self, status: str, details: dict[str, Any]) -> None:
        self.info = dataclasses.replace(self.info, status=status, details=details)

    async def commit(self, *, share: bool = False) -> None:
        """Whoever needs the records to last keeps them in another way, as Temporal does in its history."""

    def cancel_requested(self) -> bool:
        return False

    def close(self) -> None:
        pass
