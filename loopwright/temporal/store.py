"""A run's journal in a workflow's memory. Temporal's history makes it durable, and each execution hands it on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from loopwright.core.journal.memory_log import MemoryLog
from loopwright.core.journal.store import Mail, Record, RunInfo
from loopwright.temporal.payloads import Values


class MailLog(MemoryLog):
    """A journal with its inbox, so that the two are handed on together."""

    def __init__(self, info: RunInfo, records: Iterable[Record]) -> None:
        super().__init__(info, records)
        self.keys: dict[str, None] = {}
        self._untaken: dict[int, Mail] = {}
        self._unread: list[Mail] = []
        self._last_number = 0

    @classmethod
    def load(cls, dumped: dict[str, Any]) -> MailLog:
        log = cls(RunInfo(**dumped["info"]), map(Record._make, dumped["records"]))
        log.keys = dict.fromkeys(dumped.get("keys", ()))
        for name, data, at in dumped.get("signals", ()):
            log.post(name, data, None, at)
        return log

    def dump(self) -> dict[str, Any]:
        signals = [(mail.name, mail.data, mail.at) for mail in self._untaken.values()]
        return super().dump() | {"signals": signals, "keys": list(self.keys)}

    def post(self, name: str, data: str, key: str | None, at: float) -> bool:
        """Add a signal, unless the run has had one with this `key`."""
        if key in self.keys:
            return False
        if key is not None:
            self.keys[key] = None
        self._last_number += 1
        self._untaken[self._last_number] = mail = Mail(self._last_number, "signal", name, data, at)
        self._unread.append(mail)
        return True

    async def mail(self) -> list[Mail]:
        unread, self._unread = self._unread, []
        return unread

    def take(self, number: int) -> None:
        self._untaken.pop(number, None)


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
