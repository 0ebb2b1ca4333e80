"""Waiting for mail or a deadline: in place while the run has other work, and else by pausing it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.interrupts import Fatal
from loopwright.core.execution.idleness import Lines, forks_above, lines_of, set_idle
from loopwright.core.runtime import engine
from loopwright.core.values.copying import MISSING

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call
    from loopwright.core.execution.mailbox import Topic
    from loopwright.core.journal.store import Mail

Check = Callable[[Any], Any]
"""Returns the value to use, or raises `ValueError` saying what is wrong with it."""
_TO_START = 0.05
_TO_REPLAY = {"paused": 30.0}
"""How many seconds rivals get to reach their waits. Unless the run had paused, they may be doing slow work instead."""


class Wait:
    """One line of work that stands still. It ends with a `value` or `expired`, or is let go with neither.

    `since` and `deadline` are Unix times. `is_resumed` says that it began in an earlier stretch.
    """

    is_long = False
    """Whether the run pauses on it when there is nothing else to do."""
    takes_turns = True
    """Whether it may be held for a rival. One that others queue behind must not."""

    def __init__(
        self, ctx: Call, topic: Topic | None, check: Check, since: float, deadline: float | None, *, is_resumed: bool
    ) -> None:
        self.ctx, self.topic, self.check, self.since, self.deadline = ctx, topic, check, since, deadline
        self.value: Any = MISSING
        self.given: Any = MISSING
        """A value that came with the request to resume."""
        self.mail: Mail | None = None
        """What gave the value. The caller takes it from the inbox as it records that."""
        self.expired = False
        self.settled = engine.Event()
        self._is_resumed = is_resumed
        self._mailbox = ctx._scope.run.mailbox
        self._invalid: set[int] = set()
        self._held_in: Lines | None = None
        self._held_until = math.inf
        self._is_idle = False
        self._alarm: engine.CancelScope | None = None

    @property
    def has_ended(self) -> bool:
        return self.expired or self.value is not MISSING

    async def catch_up(self) -> None:
        """End now, if the cause has already come."""
        if not self._is_resumed and self.topic is not None and self.topic[0] == "signal":
            await self._collect(self.since)
        await self._look_at_clock()
        if self._held_in is not None:
            await self.stand(while_held=True)

    async def stand(self, *, while_held: bool = False) -> None:
        """Stay in place until the wait ends or is let go."""
        waits = self._mailbox.waits[self.topic]
        waits[self] = None
        try:
            self._set_idle(not self.settled.is_set())
            if not while_held:
                self.look()
            while not self.settled.is_set() and self.ctx._scope.run.halt is None:
                if while_held and self._held_in is None:
                    return
                due = self._held_until if self._held_in is not None else self.deadline or math.inf
                with engine.CancelScope() as self._alarm:
                    if due < math.inf:
                        engine.cancel_in(self._alarm, due - engine.wall_time())
                    await self.settled.wait()
                await self._look_at_clock()
        except BaseException:
            if self.mail is not None:  # cancelled before it could be recorded
                self._mailbox.put_back(self.mail)
            raise
        finally:
            del waits[self]
            if not waits:
                del self._mailbox.waits[self.topic]
            self._leave_queue()
            self._set_idle(False)

    def look(self, *, may_hold: bool = True) -> None:
        """End, or queue to end, on the earliest cause that has come."""
        if self.settled.is_set():
            return
        cause, mail, value = self._first_cause()
        if cause is None:
            self._leave_queue()
        elif may_hold and (lines := self._held_in or self._queue(cause, is_timer=value is MISSING)) is not None:
            self._held_in, lines.held[self] = lines, cause
            lines.review()
        else:
            if mail is not None:
                del self._mailbox.letters[mail.kind, mail.name][mail.number]
            self.mail, self.value, self.expired = mail, value, value is MISSING
            self.let_go()

    def hold_for(self, seconds: float) -> None:
        before, self._held_until = self._held_until, engine.wall_time() + seconds
        if self._held_in is None or self._held_until < before:  # an alarm that is early only sets itself again
            self._ring()

    def let_go(self) -> None:
        self.settled.set()
        self._leave_queue()
        self._set_idle(False)

    def refuse(self, mail: Mail, problem: str) -> None:
        """Called once for each piece of mail that is invalid for this wait."""

    def next_mail(self) -> Mail | None:
        """The oldest that came in time, and that this wait has not refused."""
        deadline = math.inf if self.deadline is None else self.deadline
        letters = self._mailbox.letters.get(self.topic, {}) if self.topic else {}
        return next((m for m in letters.values() if m.at <= deadline and m.number not in self._invalid), None)

    def _first_cause(self) -> tuple[float | None, Mail | None, Any]:
        now, deadline = engine.wall_time(), math.inf if self.deadline is None else self.deadline
        journal = self.ctx._scope.run.journal
        while mail := self.next_mail():
            assert journal is not None
            try:
                return mail.at, mail, self.check(journal.store.decode(mail.data))
            except Exception as error:  # a validator may raise anything, and the same mail would fail every resume
                self._invalid.add(mail.number)
                is_plain = isinstance(error, ValueError | LoopwrightError)
                self.refuse(mail, str(error) if is_plain else f"{type(error).__name__}: {error}")
        if self.given is not MISSING and self.topic is not None:
            given_at = self._mailbox.given_at.get(self.topic[1], self._mailbox.opened_at)
            if given_at <= deadline:
                return given_at, None, self.given
        is_over = now >= deadline and (self.topic is None or self._mailbox.has_all_until(deadline))
        return deadline if is_over else None, None, MISSING

    def _queue(self, cause: float, *, is_timer: bool) -> Lines | None:
        """Where to wait for rivals whose cause may be earlier, since a replay meets them in declared order."""
        mailbox = self._mailbox
        if not self.takes_turns or not (is_timer or mailbox.has_rivals):
            return None
        to_replay = _TO_REPLAY.get(mailbox.last_status, 1.0)
        if races := [fork for fork, _ in forks_above(self.ctx) if fork._is_race]:
            lines = lines_of(races[-1])
            if is_timer and cause >= mailbox.opened_at and not lines.held:
                return None
            self.hold_for(to_replay if self._is_resumed and cause <= mailbox.opened_at else _TO_START)
            return lines
        if not is_timer and self.topic is not None and mailbox.expects_older(self.topic[1], self.since):
            self.hold_for(to_replay)
            return mailbox.lines
        return None

    async def _look_at_clock(self) -> None:
        now = engine.wall_time()
        if self.topic is not None and self.deadline is not None and now >= self.deadline:
            await self._collect(self.deadline)
        if self._held_in is not None and now >= self._held_until:
            self._held_in.release_first()
        self.look()

    async def _collect(self, until: float) -> None:
        try:
            await self._mailbox.collect(until)
        except LoopwrightError as error:
            raise Fatal(self.ctx.path, error) from None

    def _leave_queue(self) -> None:
        if self._held_in is not None:
            self._held_in.held.pop(self, None)
            self._held_in = None
            self._ring()

    def _ring(self) -> None:
        if self._alarm is not None and not self.settled.is_set():
            self._alarm.cancel()

    def _set_idle(self, is_idle: bool) -> None:
        if is_idle != self._is_idle:
            self._is_idle = is_idle
            set_idle(self.ctx, is_idle)


def starts_over(ctx: Call, recorded: dict[str, Any]) -> bool:
    """Whether a wait's expiry ended the run, so that resuming waits again. After a crash, the expiry has yet to act."""
    return recorded.get("closed") == "expired" and not ctx._scope.run.mailbox.was_cut_off


def kept_deadline(recorded: dict[str, Any], wanted: float | None) -> float | None:
    """The deadline from when the wait began. The workflow may since have gained one, or lost it."""
    return None if wanted is None else recorded.get("deadline") or wanted
