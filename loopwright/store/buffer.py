"""The changes that a run's owner has made and not yet committed."""

from __future__ import annotations

import json
import time
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from loopwright.core.journal.store import Mail, Record, RunInfo, RunLog
from loopwright.core.runtime import engine


class Put(NamedTuple):
    """Add a record, in place of any at its address."""

    position: int
    written: float
    record: Record


class Drop(NamedTuple):
    """Delete the record at an address, and perhaps those beneath it."""

    address: str
    beneath: bool


class Update(NamedTuple):
    """Set the run's status, and make it due now if it has untaken mail after `last_mail`, or else at `wake_at`."""

    status: str
    details: str
    written: float
    last_mail: int
    wake_at: float | None


class Take(NamedTuple):
    """Drop a mail's data."""

    number: int


Change = Put | Drop | Update | Take


class BufferedLog(RunLog):
    """A `RunLog` and `InboxLog`, less its database. It owns no run until `create` or `claim` succeeds."""

    info: RunInfo

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._position = 0
        self._last_mail = 0
        self._changes: list[Change] = []
        """They leave only once they are durable, so none is ever skipped. Making them twice is harmless."""
        self._buffered = 0
        self._committed = 0

    @abstractmethod
    async def create(self, name: str, details: dict[str, Any], records: Iterable[Record]) -> None:
        """Add the run, with its first records."""

    @abstractmethod
    async def claim(self) -> None:
        """Succeed the run's last owner."""

    def beneath(self, address: str) -> list[Record]:
        changes = self._changes[:]  # before the read, since a thread may be committing them
        found = {record.address: record for record in self._committed_beneath(address)}
        for change in changes:
            if isinstance(change, Put) and change.record.address.startswith(f"{address}/"):
                found[change.record.address] = change.record
            elif isinstance(change, Drop):
                found.pop(change.address, None)
                if change.beneath:
                    found = {key: record for key, record in found.items() if not key.startswith(f"{change.address}/")}
        return list(found.values())

    async def mail(self) -> list[Mail]:
        found = await self._mail_after(self._last_mail)
        new = [mail for mail in found if mail.number > self._last_mail]  # another task may have asked meanwhile
        if new:
            self._last_mail = new[-1].number
        return new

    def take(self, number: int) -> None:
        self._buffer(Take(number))

    def put(self, record: Record) -> None:
        self._position += 1
        self._buffer(Put(self._position, time.time(), record))

    def drop(self, address: str, *, beneath: bool = False) -> None:
        self._buffer(Drop(address, beneath))

    def update(self, status: str, details: dict[str, Any]) -> None:
        wake_at = details.get("wake_at") if status == "paused" else None
        self._buffer(Update(status, json.dumps(details), time.time(), self._last_mail, wake_at))

    async def commit(self, *, share: bool = False) -> None:
        wanted = self._buffered
        if share and self._committed < wanted:
            await engine.checkpoint()
        if self._committed < wanted:
            await self._commit(wanted)

    @abstractmethod
    async def _commit(self, wanted: int) -> None:
        """Return once at least `wanted` changes have been committed in all."""

    @abstractmethod
    def _committed_beneath(self, address: str) -> Iterable[Record]: ...

    @abstractmethod
    async def _mail_after(self, number: int) -> list[Mail]: ...

    def _is_behind(self, newest_mail: int) -> bool:
        return newest_mail > self._last_mail or bool(self._changes)

    def _buffer(self, change: Change) -> None:
        self._changes.append(change)
        self._buffered += 1

    def _mark_committed(self, count: int) -> None:
        del self._changes[:count]
        self._committed += count


def puts_of(records: Iterable[Record], written: float) -> list[Put]:
    """The changes that give a new run its records."""
    return [Put(position, written, record) for position, record in enumerate(records, 1)]


def data_in(changes: Iterable[Change]) -> list[str]:
    """The values that `changes` put."""
    return [change.record.data for change in changes if isinstance(change, Put)]
