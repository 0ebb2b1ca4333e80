"""Telling what is news in a resumed run from what an earlier stretch has reported."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakSet

from loopwright.core.base import events
from loopwright.core.journal.addresses import REPORTS
from loopwright.core.journal.store import Record

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call
    from loopwright.core.journal.journal import Journal

AGENT_EVENTS = frozenset({events.AgentStarted, events.AgentFinished, events.AgentFailed})


def is_retracing(ctx: Call) -> bool:
    """Whether the run has resumed, and nothing new has happened up to this point of the call."""
    run = ctx._scope.run
    if run.journal is None or not run.journal.resuming or ctx._scope.lane.live is not None:
        return False
    return ctx._address not in run.reports.answered


def is_replay(ctx: Call) -> bool:
    """Whether all that the call has done so far was recorded before the run resumed."""
    run = ctx._scope.run
    return run.journal is not None and is_retracing(ctx) and (ctx._address in run.reports.bare or run.journal.has(ctx))


class Reports:
    """What the records cannot tell: a call may have all its steps recorded, and its end not yet read by anyone."""

    def __init__(self) -> None:
        self.owed: set[str] = set()
        """The addresses of the calls that have begun, and whose end the stream's reader has not taken."""
        self.bare: set[str] = set()
        """Of the calls that ended in an earlier stretch with no leaf beneath them, and so may have left no record."""
        self.answered: set[str] = set()
        """The addresses at and above each question that was answered in this stretch."""
        self._unread: dict[int, tuple[events.Event, str]] = {}
        self._above_leaves: WeakSet[Call] = WeakSet()
        self._newly_bare: set[str] = set()

    def note_leaf(self, ctx: Call | None) -> None:
        while ctx is not None and ctx not in self._above_leaves:
            self._above_leaves.add(ctx)
            ctx = ctx._parent

    def note_answer(self, ctx: Call | None) -> None:
        while ctx is not None:
            self.answered.add(ctx._address)
            ctx = ctx._parent

    def settle_with(self, event: events.Event, ctx: Call) -> None:
        """Owe the call's end until `event` is read."""
        self.owed.add(address := ctx._address)
        if ctx not in self._above_leaves:
            self._newly_bare.add(address)
        self._unread[id(event)] = event, address

    def note_read(self, event: events.Event) -> None:
        if (unread := self._unread.pop(id(event), None)) is not None:
            self.owed.discard(unread[1])

    def load(self, journal: Journal) -> None:
        if journal.resuming and (record := journal.log.get(REPORTS)) is not None:
            self.owed, self.bare = map(set, journal.store.decode(record.data))
            journal.log.drop(REPORTS)  # after a crash it would be out of date

    async def save(self, journal: Journal) -> None:
        if any(value := [sorted(self.owed), sorted(self.bare | self._newly_bare)]):
            journal.log.put(Record(REPORTS, "reports", "", 0.0, 0.0, journal.store.encode(value)))
        await journal.log.commit()
