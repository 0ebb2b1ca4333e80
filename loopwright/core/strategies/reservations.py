"""Reserves budget for running leaves, and queues the leaves that do not fit."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from loopwright.core.base.usage import Usage
from loopwright.core.runtime import engine


class Amount(NamedTuple):
    """The figures of a `Usage` that a budget limits. Each call needs several, and they are far cheaper to make."""

    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    model_calls: int = 0
    tool_calls: int = 0

    @classmethod
    def of(cls, usage: Usage) -> Amount:
        """An unknown cost counts as none."""
        return cls(usage.input_tokens, usage.output_tokens, usage.usd or 0, usage.model_calls, usage.tool_calls)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def plus(self, other: Amount) -> Amount:
        return Amount(*map(operator.add, self, other))

    def minus(self, other: Amount) -> Amount:
        return Amount(*map(operator.sub, self, other))

    def at_least(self, other: Amount) -> Amount:
        """The greater of each figure."""
        if all(map(operator.ge, self, other)):
            return self
        return Amount(*map(max, self, other))  # type: ignore[arg-type]


NOTHING = Amount()


class Reservation:
    """One leaf's claim. `size` gives the amount to reserve, or None while there is no room for it."""

    __slots__ = ("amount", "granted", "size")

    def __init__(self, size: Callable[[], Amount | None]) -> None:
        self.size = size
        self.amount: Amount | None = None
        self.granted: engine.Event | None = None


class Reservations:
    """The claims on one budget. They are granted in the order made, and only a granted one wakes its leaf."""

    def __init__(self) -> None:
        self.total = NOTHING
        self.holders = 0
        self._queue: OrderedDict[Reservation, None] = OrderedDict()

    async def acquire(self, claim: Reservation) -> None:
        """Wait until `claim` is granted. Release it afterwards, also if the wait is cancelled."""
        self._queue[claim] = None
        if len(self._queue) == 1:
            self.grant()
        if claim.amount is None:
            claim.granted = engine.Event()
            await claim.granted.wait()

    def release(self, claim: Reservation) -> None:
        if claim.amount is None:
            del self._queue[claim]
        else:
            self.holders -= 1
            self.total = self.total.minus(claim.amount) if self.holders else NOTHING
        self.grant()

    def grant(self) -> None:
        """Grant the claims at the head of the queue for which there is room."""
        while self._queue and (amount := (claim := next(iter(self._queue))).size()) is not None:
            del self._queue[claim]
            claim.amount = amount
            self.total = self.total.plus(amount)
            self.holders += 1
            if claim.granted is not None:
                claim.granted.set()
