"""A run's journal in a workflow's memory. Temporal's history makes it durable, and each execution hands it on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from loopwright.core.journal.memory_log import MemoryLog
from loopwright.core.journal.store import Record, RunInfo
from loopwright.temporal.payloads import Values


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
