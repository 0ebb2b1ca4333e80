"""Going back in a run: which records follow from a point, and so must go.

The records form a tree of calls, and a call beside the point is kept or dropped whole. Where a record stands in the
log says little, since a record may be written again, long after its call began.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from loopwright.core.base.errors import UsageError, hint
from loopwright.core.journal.addresses import (
    address_of,
    attempt_of,
    attempts_in,
    calls_to,
    is_fan_out,
    is_within,
    path_of,
    up_to,
    visit,
)
from loopwright.core.journal.records import PASSED_OVER, UNFINISHED, is_replayed
from loopwright.core.journal.store import Record, Store

Changes = dict[str, dict[str, Any]]
"""A fork's changes to the state, by address."""


class Point(NamedTuple):
    """A place to go back to."""

    address: str
    calls: tuple[str, ...]
    """The addresses of the calls on the way there, from the root down."""
    position: int
    """Where it starts in the log. That places the records that the calls around it make of themselves."""


class History:
    """A run's records as a tree. `composites` are the paths of users' own, whose branches may share a key."""

    def __init__(self, records: Sequence[Record], composites: Collection[str]) -> None:
        self.records = records
        self._calls = [calls_to(record.address, record.agent, composites) for record in records]
        self._began: dict[str, int] = {}
        """By call, the position of its first record that a replay rests on."""
        for position, record in enumerate(records):
            if is_replayed(record):
                for call in self._calls[position]:
                    self._began.setdefault(call, position)

    def find(self, path: str, store: Store) -> Point:
        """The start of the call at `path`, in the last attempt that reached it."""
        path = path.strip("/")
        for position, record in reversed(list(enumerate(self.records))):
            if is_within(path_of(record.address), path) and _was_reached(record, store):
                return self._start_of(up_to(record.address, path), position)
        paths = {path_of(record.address) for record in self.records[:2000] if _was_reached(record, store)}
        raise UsageError(f"the run has no step or iteration at {path!r}.{hint(path, paths)}")

    def _start_of(self, address: str, inside: int) -> Point:
        """The point at `address`, given the position of any record within it."""
        calls = tuple(call for call in self._calls[inside] if len(call) < len(address))
        return Point(address, (*calls, address), next(self._replayed_in(address), inside))

    def _replayed_in(self, address: str) -> Iterator[int]:
        return (at for at, each in enumerate(self.records) if is_within(each.address, address) and is_replayed(each))

    def failures(self) -> list[Point]:
        """Those that `continue_on_error` passed over."""
        passed = ((at, record) for at, record in enumerate(self.records) if record.kind == PASSED_OVER)
        return [Point(record.address, self._calls[at], at) for at, record in passed]

    def from_start_of(self, point: Point) -> set[int]:
        """The positions of the records that belong to the call at `point`, or follow from it."""
        own = {at for at, record in enumerate(self.records) if is_within(record.address, point.address)}
        return own | self.following([point])

    def following(self, points: Iterable[Point]) -> set[int]:
        """The positions of the records that follow from any of `points`."""
        earliest: dict[str, int] = {}
        """For each call on the way to a point, the position of the first point in it."""
        turns: dict[str, tuple[tuple[float, float], str]] = {}
        """For each such call, the first of its children that is on the way too, with that child's rank."""
        ends: dict[str, int] = {}
        """For the innermost call of each point, the same as in `earliest`."""
        for address, calls, position in points:
            ends[calls[-1]] = min(position, ends.get(calls[-1], position))
            start = position if is_replayed(self.records[position]) else math.inf
            for call, child in zip_longest(calls, calls[1:]):
                earliest[call] = min(position, earliest.get(call, position))
                if child is not None:
                    turn = self._rank(child, start if child == address else math.inf), child
                    turns[call] = min(turn, turns.get(call, turn))

        def follows(position: int, calls: tuple[str, ...]) -> bool:
            for call, child in zip_longest(calls, calls[1:]):
                if call not in earliest:
                    return False
                if child is None:
                    return position >= earliest[call]
                if position >= ends.get(call, math.inf):
                    return True
                if call in turns and not is_fan_out(call):
                    rank, way = turns[call]
                    if child != way and self._rank(child, math.inf) >= rank:
                        return True
            return False

        return {position for position, calls in enumerate(self._calls) if follows(position, calls)}

    def _rank(self, call: str, otherwise: float) -> tuple[float, float]:
        """A call's place among its siblings. One with nothing to replay is where its attempt ended."""
        return attempt_of(call), self._began.get(call, otherwise)

    def inherited(self, changes: Changes, point: Point, dropped: Collection[int]) -> Changes:
        """The changes of an earlier fork that do not follow from `point`."""

        def stands(address: str) -> bool:
            visits = [
                position
                for position, record in enumerate(self.records)
                if is_replayed(record) and visit(record.address, address) is not None
            ]
            if visit(point.address, address) is not None or any(position not in dropped for position in visits):
                return True
            # It may lie where the run has yet to get, in another branch or in a call that is kept.
            shared = max((depth for depth, call in enumerate(point.calls) if is_within(address, call)), default=0)
            if visits or shared == len(point.calls) - 1:
                return False
            return is_fan_out(point.calls[shared]) or any(
                len(calls) > shared + 1 and is_within(address, calls[shared + 1]) and position not in dropped
                for position, calls in enumerate(self._calls)
            )

        return {address: change for address, change in changes.items() if stands(address)}

    def reopened(self, changes: Changes, dropped: set[int]) -> tuple[Changes, set[int]]:
        """`changes` moved to the first attempt that may now succeed, and `dropped` with what ran there without them."""
        moved: Changes = {}
        for address, change in changes.items():
            earlier = self._first_open_attempt(address, dropped)
            if earlier != address and (inside := next(self._replayed_in(earlier), None)) is not None:
                dropped = dropped | self.from_start_of(self._start_of(earlier, inside))
            moved[earlier] = {**moved.get(earlier, {}), **change}
        return moved, dropped

    def _first_open_attempt(self, address: str, dropped: set[int]) -> str:
        attempts = attempts_in(address)
        for depth, (segment, number) in enumerate(attempts):
            if number == 1:
                continue
            call = address_of([*attempts[:depth], (segment, 1)])
            undone = [
                attempts_in(record.address)[depth][1]
                for record in map(self.records.__getitem__, dropped)
                if is_replayed(record) and is_within(record.address, call)
            ]
            if (first := min(undone, default=number)) < number:
                return address_of([*attempts[:depth], (segment, first), *((s, 1) for s, _ in attempts[depth + 1 :])])
        return address


def _was_reached(record: Record, store: Store) -> bool:
    """Whether the run, as it is now, got to this record's call. `retry_failed` leaves records of calls it undid."""
    if record.kind != UNFINISHED:
        return is_replayed(record)
    facts = store.decode(record.data)
    return "starts" in facts and not facts.get("undone")
