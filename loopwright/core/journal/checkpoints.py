"""Checkpoints, which let a resumed loop skip its old iterations.

A checkpoint is one record, replaced each time. The `Log` lists in it are stored apart, as their new items, under
marks: a bare number there would pass for an iteration's.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from loopwright.core.base.errors import UnstorableValue, WorkflowChanged
from loopwright.core.base.interrupts import Fatal
from loopwright.core.journal import records
from loopwright.core.journal.addresses import BEFORE, CHECKPOINT, ITEMS
from loopwright.core.journal.journal import Entry, Journal
from loopwright.core.journal.place import Place
from loopwright.core.journal.store import encode_entry
from loopwright.core.values.copying import Log
from loopwright.core.values.format_1_digests import matches

logger = logging.getLogger("loopwright")

_SPACING = 100
"""The fewest records between two default checkpoints."""


class Checkpoints:
    """Those of one execution of a loop."""

    def __init__(self, place: Place, journal: Journal, interval: int | None) -> None:
        self._place = place
        self._journal = journal
        self._interval = interval
        self._logs: dict[int, tuple[Log, int, int]] = {}
        """By id, each stored log with its slot and its stored length."""
        self._next_slot = 0
        self._iteration = 0
        self._due: float = 0
        self._start_counting()

    async def load(self, shape: Callable[[], Any] | None) -> dict[str, Any] | None:
        """The last snapshot, if all of it is there and it has the digest of this `shape`. Without a shape, none."""
        if (entry := await self._read(CHECKPOINT)) is None:
            return None
        fits = shape is not None and matches(entry.value["snapshot"]["shape"], shape())
        snapshot = await self._assemble(entry.value) if fits else None
        if snapshot is None and self._journal.compact:
            problem = (
                "this run kept only the loop's checkpoint, which does not fit its conditions, accumulator or guards"
            )
            raise Fatal(self._place.path, WorkflowChanged(f"{problem}. Resume with them as they were"))
        if snapshot is None:
            self._next_slot = entry.value["next_slot"]
        else:
            self._journal.order.require(self._place, entry.at, is_step=True)
            if self._journal.unread is not None:
                self._journal.unread.read(self._place._address + CHECKPOINT)
        return snapshot

    async def _read(self, suffix: str) -> Entry | None:
        await self._journal.read_ahead(self._place._address + suffix)
        return self._journal.read(self._place, suffix)

    async def _assemble(self, head: dict[str, Any]) -> dict[str, Any] | None:
        snapshot, logs = head["snapshot"], {}
        for keys, slot, length in head["logs"]:
            log = Log()
            while len(log) < length:
                if (chunk := await self._read(f"{CHECKPOINT}/@{slot}/@{len(log)}")) is None:
                    return None
                log.extend(chunk.value)
            holder = snapshot
            for key in keys[:-1]:
                holder = holder[key]
            holder[keys[-1]] = log
            logs[id(log)] = log, slot, length
        self._logs, self._iteration, self._next_slot = logs, snapshot["iteration"], head["next_slot"]
        return snapshot  # type: ignore[no-any-return]

    def offer(self, iteration: int, snapshot: Callable[[], dict[str, Any]]) -> None:
        """Save a snapshot if one is due."""
        journal = self._journal
        due = iteration % self._interval == 0 if self._interval else journal.records_written >= self._due
        if not due or not self._place._is_live:
            return
        try:
            saved = self._save(snapshot())
        except UnstorableValue as error:
            if self._interval:
                raise Fatal(self._place.path, UnstorableValue(f"the loop's checkpoint: {error}")) from None
            logger.warning(
                "%s cannot be checkpointed, so resuming it replays every iteration: %s", self._place.path, error
            )
            self._due = float("inf")
            return
        if not saved:
            self._due += journal.records_written - self._records  # doubling the wait keeps the tries' cost linear
            return
        for old in range(self._iteration, iteration) if journal.compact else ():
            for mark in ("", BEFORE, ITEMS):
                journal.log.drop(f"{self._place._address}/{old}{mark}", beneath=mark != ITEMS)
        self._iteration = iteration
        self._start_counting()

    def _start_counting(self) -> None:
        self._records, self._bytes = self._journal.records_written, self._journal.bytes_written
        self._due = self._records + _SPACING

    def _save(self, snapshot: dict[str, Any]) -> bool:
        journal, place = self._journal, self._place
        found: list[tuple[list[Any], Log]] = []
        rest = _without_logs(snapshot, [], found)
        logs: dict[int, tuple[Log, int, int]] = {}
        chunks, places, next_slot = [], [], self._next_slot
        for keys, log in found:
            _, slot, stored = logs.get(id(log)) or self._logs.get(id(log)) or (log, next_slot, 0)
            next_slot = max(next_slot, slot + 1)
            if len(log) > stored:
                chunks.append((f"{CHECKPOINT}/@{slot}/@{stored}", encode_entry(journal.store, log[stored:])))
            logs[id(log)] = log, slot, len(log)
            places.append([keys, slot, len(log)])
        value = {"snapshot": rest, "logs": places, "next_slot": next_slot}
        head = journal.codec.encode(value, records.CHECKPOINT, place._address, place._agent_path)
        # A checkpoint nearly as big as the records that it covers would double the file and save little reading.
        size = len(head) + (0 if journal.compact else sum(len(data) for _, data in chunks))
        if not self._interval and size > (journal.bytes_written - self._bytes) / 2:
            return False
        # In this order, because a commit in another thread may take any first part of these changes.
        for suffix, data in [*chunks, (CHECKPOINT, head)]:
            journal.put(place, suffix, records.CHECKPOINT, data)
        for identity in self._logs.keys() - logs.keys():
            journal.log.drop(f"{place._address}{CHECKPOINT}/@{self._logs[identity][1]}", beneath=True)
        self._logs, self._next_slot = logs, next_slot
        return True


def _without_logs(value: Any, keys: list[Any], found: list[tuple[list[Any], Log]]) -> Any:
    """`value` with None in place of each log, and the logs noted in `found` with the keys that lead to them."""
    if type(value) is Log:
        found.append((keys, value))
        return None
    if type(value) is not dict or len(keys) > 4:
        return value
    lighter = {key: _without_logs(item, [*keys, key], found) for key, item in value.items()}
    return value if all(lighter[key] is item for key, item in value.items()) else lighter
