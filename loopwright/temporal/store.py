"""A run's journal in a workflow's memory. Temporal's history makes it durable, and each execution hands it on."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

from loopwright.core.journal.store import Record, RunInfo
from loopwright.temporal.payloads import Values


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
        """Temporal has recorded all that led here before it starts another activity."""

    def cancel_requested(self) -> bool:
        return False

    def close(self) -> None:
        pass


class MemoryStore:
    """As much of a `Store` as one run needs. Its cache lasts for one execution."""

    compact = True
    log: MemoryLog

    def __init__(self, values: Values, log: MemoryLog | None = None) -> None:
        self.encode, self.decode = values.encode, values.decode
        self._cache: dict[str, str] = {}
        if log is not None:
            self.log = log

    async def create(self, run_id: str, name: str, details: dict[str, Any], records: Iterable[Record]) -> MemoryLog:
        self.log = MemoryLog(RunInfo(run_id, name, "running", 0.0, 0.0, details), records)
        return self.log

    async def claim(self, run_id: str) -> MemoryLog:
        return self.log

    def info(self, run_id: str) -> RunInfo:
        return self.log.info

    def records(self, run_id: str) -> Iterator[Record]:
        return self.log.records()

    def recall(self, key: str) -> str | None:
        return self._cache.get(key)

    async def remember(self, key: str, data: str) -> None:
        self._cache[key] = data
