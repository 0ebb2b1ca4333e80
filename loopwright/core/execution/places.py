"""The `concurrency` of a race that resumes.

What came first must win, and only a branch that has reached its wait knows what came for it. So all the branches that
had begun replay at once, and it is their steps that wait for a place.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from loopwright.core.execution.idleness import forks_above, set_idle
from loopwright.core.journal.addresses import APPROVAL, ASKED
from loopwright.core.runtime import engine

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call


class Places:
    """Lets `limit` of a race's `count` branches work at once."""

    def __init__(self, limit: int, count: int) -> None:
        self._limit = limit
        self._unfinished = count
        self._started: set[int] = set()
        self._indexes: dict[Call, int] = {}
        self._working: set[int] = set()
        self._to_start: deque[tuple[Call, int, engine.Event]] = deque()
        self._to_work: deque[tuple[Call, int, engine.Event]] = deque()

    @staticmethod
    def of_race(fork: Call, limit: int | None, count: int) -> Places | None:
        """The places that a race needs, if mail or a deadline may have come for any of its branches."""
        run = fork._scope.run
        if limit is None or limit >= count or not run.mailbox.has_rivals or fork._scope.lane.live is not None:
            return None
        run.mailbox.has_places = True
        return Places(limit, count)

    @property
    def has_queue(self) -> bool:
        return self._unfinished > self._limit

    async def start(self, branch: Call, index: int) -> None:
        """Return at once if the branch had begun, and else in its turn."""
        self._indexes[branch], journal = index, branch._scope.run.journal
        had_begun = journal is not None and any(journal.has(branch, mark) for mark in ("", APPROVAL, ASKED))
        if had_begun or len(self._started) < self._limit:
            self._started.add(index)
        else:
            await _wait_in(self._to_start, branch, index)

    async def work(self, leaf: Call, branch: Call) -> None:
        """Return once the leaf's branch has a place, which it keeps."""
        if (index := self._indexes[branch]) in self._working or len(self._working) < self._limit:
            self._working.add(index)
        else:
            await _wait_in(self._to_work, leaf, index)

    def leave(self, index: int) -> None:
        """Pass on the place of a branch that has ended or paused."""
        self._unfinished -= 1
        self._started.discard(index)
        self._working.discard(index)
        while self._to_start and len(self._started) < self._limit:
            self._started.add(_let_go(self._to_start.popleft()))
        for waiter in list(self._to_work):
            if waiter[1] in self._working or len(self._working) < self._limit:
                self._to_work.remove(waiter)
                self._working.add(_let_go(waiter))


async def take_places(leaf: Call) -> None:
    """Before a leaf runs, in each resumed race that it is in."""
    for fork, branch in forks_above(leaf):
        if fork._places is not None:
            await fork._places.work(leaf, branch)


async def _wait_in(queue: deque[tuple[Call, int, engine.Event]], ctx: Call, index: int) -> None:
    queue.append(waiter := (ctx, index, turn := engine.Event()))
    try:
        set_idle(ctx, True)
        await turn.wait()
    finally:
        if not turn.is_set():
            queue.remove(waiter)
            set_idle(ctx, False)
    await ctx._scope.run.take_turn()  # it may have been cancelled as its turn came


def _let_go(waiter: tuple[Call, int, engine.Event]) -> int:
    ctx, index, turn = waiter
    turn.set()
    set_idle(ctx, False)  # now, or the race would seem for a moment to do nothing but wait
    return index
