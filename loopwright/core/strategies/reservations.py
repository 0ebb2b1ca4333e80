"""Reserves budget for running leaves, and queues the leaves that do not fit."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable

from loopwright.core.base.usage import NO_USAGE, Usage
from loopwright.core.runtime import engine


class Reservation:
    """One leaf's claim. `size` gives the amount to reserve, or None while there is no room for it."""

    __slots__ = ("amount", "granted", "size")

    def __init__(self, size: Callable[[], Usage | None]) -> None:
        self.size = size
        self.amount: Usage | None = None
        self.granted: engine.Event | None = None


class Reservations:
    """The claims on one budget. They are granted in the order made, and only a granted one wakes its leaf."""

    def __init__(self) -> None:
        self.total = NO_USAGE
        self.holders = 0
        self._queue: OrderedDict[Reservation, None] = OrderedDict()

    async def acquire(self, claim: Reservation) -> None:
        """Wait until `claim` is granted. Release it afterwards, also if the wait is cancelled."""
        self._queue[claim] = None
        self.grant()
        if claim.amount is None:
            claim.granted = engine.Event()
            await claim.granted.wait()

    def release(self, claim: Reservation) -> None:
        if claim.amount is None:
            del self._queue[claim]
        else:
            self.holders -= 1
            self.total = self.total - claim.amount if self.holders else NO_USAGE
        self.grant()

    def grant(self) -> None:
        """Grant the claims at the head of the queue for which there is room."""
        while self._queue and (amount := (claim := next(iter(self._queue))).size()) is not None:
            del self._queue[claim]
            claim.amount = amount
            self.total += amount
            self.holders += 1
            if claim.granted is not None:
                claim.granted.set()
