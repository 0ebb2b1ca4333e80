"""The records that a replay has yet to reach, and whether any of them follows from where it is."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from loopwright.core.journal.addresses import AFTER, is_fan_out, owner_of, path_of
from loopwright.core.journal.records import CHECKPOINT, END, QUESTION, RACE, TURN
from loopwright.core.journal.store import Record


class Unread:
    """`steps` as a tree of calls. They are in the order written."""

    def __init__(self, steps: Iterable[Record]) -> None:
        self._positions: dict[str, int] = {}
        self._occupied: set[str] = set()
        self._worked: set[str] = set()
        """The calls that hold more than an open question of their own."""
        self._concluded: set[str] = set()
        """The loops, turns and races whose end is recorded."""
        self._waiting: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """For each call, those just beneath it that were not entered, with the position of their last record."""
        self._reached: defaultdict[str, int] = defaultdict(lambda: -1)
        """For each call, the position of the last record within it that was read."""
        for position, record in enumerate(steps):
            call = owner_of(record.address)
            if record.kind in (END, TURN, CHECKPOINT):
                call = re.sub(r"(/@\d+)*$", "", call).rpartition("/")[0]
            if record.kind in (END, TURN, RACE):
                self._concluded.add(call)
            else:
                self._positions[record.address] = position
            for parent, child in _links(call):
                self._waiting[parent][child] = position
                self._occupied.add(child)
                if child != call or record.kind != QUESTION:
                    self._worked.add(child)

    def enter(self, address: str) -> None:
        """Note that the replay has begun this call."""
        for parent, child in _links(owner_of(address)):
            self._waiting[parent].pop(child, None)

    def read(self, address: str) -> None:
        """Note that the replay has used the record at `address`, and so has passed all that is older in its line."""
        if (position := self._positions.get(address)) is not None:
            for _, call in _links(owner_of(address)):
                self._reached[call] = max(self._reached[call], position)

    def holds(self, address: str) -> bool:
        """Whether anything is recorded within this call."""
        return owner_of(address) in self._occupied

    def from_start_of(self, address: str) -> str | None:
        """The path of a recorded step that rests on what this call is given."""
        return path_of(address) if owner_of(address) in self._worked else self.after(address)

    def instead_of(self, address: str) -> str | None:
        """The path of a recorded step that would have to wait for new work at `address`."""
        return self._first_waiting(owner_of(address)) or self.after(address)

    def after(self, address: str) -> str | None:
        """The path of a recorded step that rests on the result of this call."""
        call = owner_of(address)
        if f"{call}/{AFTER}" in self._waiting[call]:
            return f"the test after {path_of(call)}"
        for parent, _ in reversed(list(_links(call))):
            if (later := self._first_waiting(parent)) is not None:
                return later
            if parent in self._concluded:
                return f"the end of {path_of(parent)}"
        return None

    def _first_waiting(self, call: str) -> str | None:
        # An older one was left behind for a reason, as in an attempt that timed out.
        waiting = () if is_fan_out(call) else self._waiting[call].items()
        later = next((child for child, position in waiting if position > self._reached[call]), None)
        while later is not None and self._waiting[later]:
            later = next(iter(self._waiting[later]))
        return later and path_of(later)


def _links(call: str) -> Iterator[tuple[str, str]]:
    """Each call on the way to `call`, after its parent."""
    parent = ""
    for segment in call.split("/"):
        yield parent, (parent := f"{parent}/{segment}" if parent else segment)
