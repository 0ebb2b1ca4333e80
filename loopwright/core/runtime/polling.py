"""Waiting for conditions that have to be polled, at a cost that hardly grows with the number of tasks that wait."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable

import anyio
from anyio.lowlevel import RunVar

INTERVAL = 0.2
_POLLS_PER_SWEEP = 10


class _Waiter:
    def __init__(self, condition: Callable[[], bool], stamp: Callable[[], object]) -> None:
        self.condition, self.stamp = condition, stamp
        self.is_met = False
        self.woken = anyio.Event()


class _Group:
    """The waiters on one source. The oldest polls for them all, and hands over when it leaves."""

    def __init__(self) -> None:
        self.waiters: OrderedDict[_Waiter, None] = OrderedDict()
        self._due = anyio.current_time() + INTERVAL
        self._stamp: object = None
        self._polls_left = 0

    async def wait(self, waiter: _Waiter) -> None:
        self.waiters[waiter], self._polls_left = None, 0
        try:
            if len(self.waiters) > 1:
                await waiter.woken.wait()
            while not waiter.is_met:
                await anyio.sleep_until(self._due)
                self._poll(waiter.stamp())
        finally:
            del self.waiters[waiter]
            if self.waiters:
                next(iter(self.waiters)).woken.set()

    def _poll(self, stamp: object) -> None:
        self._due, self._polls_left = anyio.current_time() + INTERVAL, self._polls_left - 1
        if stamp != self._stamp or self._polls_left <= 0:
            self._stamp, self._polls_left = stamp, _POLLS_PER_SWEEP
            for met in [each for each in self.waiters if each.condition()]:
                met.is_met = True
                met.woken.set()


_groups: RunVar[dict[Hashable, _Group]] = RunVar("loopwright_polling")


async def until(condition: Callable[[], bool], source: Hashable, stamp: Callable[[], object]) -> None:
    """Return once a poll finds `condition` true.

    It is checked at the first poll, whenever the `stamp` of its `source` has changed, and otherwise every two seconds.
    Either function may be called in another task, and must not raise.
    """
    if (groups := _groups.get(None)) is None:
        _groups.set(groups := {})
    group = groups[source] = groups.get(source) or _Group()
    try:
        await group.wait(_Waiter(condition, stamp))
    finally:
        if not group.waiters:
            del groups[source]
