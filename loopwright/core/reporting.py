"""Telling what is news in a resumed run from what an earlier sitting has reported."""

from __future__ import annotations

from typing import TYPE_CHECKING

from loopwright.core.store import Record

if TYPE_CHECKING:
    from loopwright.core.context import Context
    from loopwright.core.events import Event
    from loopwright.core.journal import Journal

_ADDRESS = "@unreported"


def is_retracing(ctx: Context) -> bool:
    """Whether the run has resumed, and nothing new has happened up to this point of the call."""
    run = ctx._scope.run
    if run.journal is None or not run.journal.resuming or ctx._scope.lane.live is not None:
        return False
    return ctx._address not in run.reports.answered


def is_replay(ctx: Context) -> bool:
    """Whether all that the call has done so far was recorded before the run resumed."""
    journal = ctx._scope.run.journal
    return journal is not None and is_retracing(ctx) and journal.has(ctx)


class Reports:
    """What the records cannot tell: a call may have all its steps recorded, and its end not yet read by anyone."""

    def __init__(self) -> None:
        self.owed: set[str] = set()
        """The addresses of the calls that have begun, and whose end the stream's reader has not taken."""
        self.answered: set[str] = set()
        """The addresses at and above each question that was answered in this sitting."""
        self._unread: dict[int, tuple[Event, str]] = {}

    def note_answer(self, ctx: Context | None) -> None:
        while ctx is not None:
            self.answered.add(ctx._address)
            ctx = ctx._parent

    def settle_with(self, event: Event, address: str) -> None:
        """Owe the call at `address` until `event` is read."""
        self.owed.add(address)
        self._unread[id(event)] = event, address

    def note_read(self, event: Event) -> None:
        if (unread := self._unread.pop(id(event), None)) is not None:
            self.owed.discard(unread[1])

    def load(self, journal: Journal) -> None:
        if journal.resuming and (record := journal.log.get(_ADDRESS)) is not None:
            self.owed = set(journal.store.decode(record.data))
            journal.log.drop(_ADDRESS)  # after a crash it would be out of date

    async def save(self, journal: Journal) -> None:
        if self.owed:
            journal.log.put(Record(_ADDRESS, "unreported", "", 0.0, 0.0, journal.store.encode(sorted(self.owed))))
        await journal.log.commit()
