"""A run's side of its inbox: the mail that it has fetched, and the waits that stand in place for some."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from loopwright.core.execution.idleness import Lines
from loopwright.core.runtime import engine

if TYPE_CHECKING:
    from loopwright.core.execution.waits import Wait
    from loopwright.core.journal.store import InboxLog, Mail, RunInfo

Topic = tuple[str, str]
"""A kind of mail, and the signal's name or the question's id."""


class Mailbox:
    """Hands each piece of mail to the oldest wait that accepts it."""

    def __init__(self) -> None:
        self.log: InboxLog | None = None
        self.lines = Lines()
        self.letters: defaultdict[Topic, dict[int, Mail]] = defaultdict(dict)
        self.waits: defaultdict[Topic | None, dict[Wait, None]] = defaultdict(dict)
        self.left: list[Wait] = []
        """The waits whose lines of work have paused."""
        self.opened_at = -math.inf
        self.given_at: dict[str, float] = {}
        """When the answers that came with the request to resume were sent, if that was before this stretch began."""
        self.last_status = ""
        """How the run stood before this stretch."""
        self.was_cut_off = False
        """Whether the last stretch was kept from its end, so that a denial or an expiry may have yet to act."""
        self.has_rivals = False
        """Whether any mail or deadline may have come before an answer that was given on resuming."""
        self.has_places = False
        """Whether any race in this stretch keeps its `concurrency` with `Places`."""
        self._expected: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """By signal, when each wait began that the run paused on and that the replay has yet to reach."""
        self._collected_at = -math.inf
        self._collecting: engine.Lock | None = None

    async def open(self, log: InboxLog | None, earlier: RunInfo, *, resuming: bool) -> None:
        self.log, self.opened_at, self.last_status = log, engine.wall_time(), earlier.status
        self.was_cut_off = earlier.status in ("running", "crashed") or "put_off" in earlier.details
        has_unknown_deadlines = resuming and earlier.status not in ("paused", "running")  # only a pause lists them
        self.has_rivals = has_unknown_deadlines or earlier.details.get("wake_at") is not None
        waits: list[dict[str, Any]] = earlier.details.get("waits", [])
        for wait in sorted(waits, key=lambda each: each["since"]):
            self._expected[wait["signal"]][wait["address"]] = wait["since"]
        if resuming:
            await self.collect(self.opened_at)

    @property
    def is_listening(self) -> bool:
        return self.log is not None and len(self.waits) > (None in self.waits)

    @property
    def has_missed_mail(self) -> bool:
        """Whether mail for a wait was fetched after it had paused. The store takes that for mail that nothing wants."""
        return any(wait.next_mail() is not None for wait in self.left)

    def has_all_until(self, moment: float) -> bool:
        """Whether the mail that had arrived by `moment` has been fetched."""
        return self.log is None or self._collected_at >= moment

    async def collect(self, until: float) -> None:
        """Fetch the mail that had arrived by `until`, and offer it to the waits that stand in place."""
        if self.log is None or self.has_all_until(until):
            return
        self._collecting = self._collecting or engine.Lock()
        async with self._collecting:  # branches that begin together share one read
            if self.has_all_until(until):
                return
            began = engine.wall_time()
            arrived = await self.log.mail()
            self._collected_at = began
        for mail in arrived:
            self.has_rivals = True
            self.letters[mail.kind, mail.name][mail.number] = mail
        if arrived:
            self.expire_before(min(arrived[0].at, began))
        for topic in dict.fromkeys((mail.kind, mail.name) for mail in arrived):
            self.offer(topic)

    def expire_before(self, moment: float) -> None:
        """Let earlier deadlines act ahead of what came at `moment`. All mail until then must have been fetched."""
        self._collected_at = max(self._collected_at, moment)
        due = [wait for waits in self.waits.values() for wait in waits if (wait.deadline or math.inf) < moment]
        for wait in sorted(due, key=lambda each: each.deadline or math.inf):
            wait.look()

    def offer(self, topic: Topic) -> None:
        for wait in sorted(self.waits.get(topic, ()), key=lambda each: each.since):
            if self.letters[topic]:
                wait.look()

    def take(self, mail: Mail) -> None:
        """Remove mail from the inbox, in the commit of whatever is recorded next."""
        assert self.log is not None
        self.letters[mail.kind, mail.name].pop(mail.number, None)
        self.log.take(mail.number)

    def put_back(self, mail: Mail) -> None:
        topic = mail.kind, mail.name
        self.letters[topic] = dict(sorted({**self.letters[topic], mail.number: mail}.items()))
        self.offer(topic)

    def reach(self, signal: str, address: str) -> None:
        self._expected[signal].pop(address, None)

    def expects_older(self, signal: str, since: float) -> bool:
        """Whether a wait for this signal that began before `since` is yet to be reached."""
        return next(iter(self._expected[signal].values()), math.inf) < since

    def pause_if_all_long(self) -> None:
        if all(wait.is_long for waits in self.waits.values() for wait in waits):
            self.release_all()

    def end_holds(self) -> None:
        """Where waits are held for their rivals, let the one with the earliest cause end now."""
        for lines in dict.fromkeys(wait._held_in for waits in self.waits.values() for wait in waits):
            if lines is not None and lines.held:
                lines.release_first()

    def release_all(self) -> None:
        for wait in [wait for waits in self.waits.values() for wait in waits]:
            wait.let_go()
