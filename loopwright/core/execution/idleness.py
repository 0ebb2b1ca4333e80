"""Which lines of work stand still. A clock stops once all beneath it do, and the run may pause once all of it does."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call
    from loopwright.core.execution.waits import Wait

_HEAD_START = 1.0
"""The least time, in seconds, that a wait's branch gets to win its race before a rival takes a signal in vain."""


class Lines:
    """The branches of the fan-out at `fork`, or with no `fork` the run's one line of work."""

    def __init__(self, fork: Call | None = None) -> None:
        self.fork = fork
        self.held: dict[Wait, float] = {}
        """The waits that could end, each with the time of its cause, and that let earlier causes act first."""
        self._waits: Counter[Call | None] = Counter()
        self._is_idle = False
        if fork is not None and fork._branches is not None:
            fork._branches.on_shrink = self.review

    def count(self, branch: Call | None, change: int) -> None:
        self._waits[branch] += change
        if not self._waits[branch]:
            del self._waits[branch]

    @property
    def all_wait(self) -> bool:
        width = 1 if self.fork is None or self.fork._branches is None else self.fork._branches.workers
        return 0 < len(self._waits) == width

    def review(self) -> None:
        """If every line waits, let the earliest held wait go, or else tell the lines above."""
        while self.held and self.all_wait:
            self.release_first()
        if self.fork is not None and self.all_wait != self._is_idle:
            self._is_idle = self.all_wait
            set_idle(self.fork, self._is_idle)

    def release_first(self) -> None:
        """In a race, the others follow as far apart as their causes were, as if the run had never been away."""
        if self.fork is None:  # they only share a signal, and need no more than their turn at it
            for wait in sorted(self.held, key=lambda each: each.since):
                self.held.pop(wait, None)
                wait.look(may_hold=False)
            return
        first = min(self.held, key=lambda wait: (self.held[wait], wait.since))
        cause = self.held.pop(first)
        for other, later in self.held.items():
            other.hold_for(max(later - cause, _HEAD_START))
        first.look(may_hold=False)


def forks_above(ctx: Call) -> Iterator[tuple[Call, Call]]:
    """Each fan-out that the call is in, the nearest first, with the branch that leads to the call."""
    while (above := ctx._parent) is not None:
        if above._branches is not None:
            yield above, ctx
        ctx = above


def blocks_others(ctx: Call) -> bool:
    """Whether the call takes up a place that a branch or a sample could start in, or keeps a case from its end."""
    if ctx._enclosing_subrun() is not None or any(loop._is_independent for loop in ctx._scope.enclosing_loops()):
        return True
    return any((queue := fork._places or fork._branches) and queue.has_queue for fork, _ in forks_above(ctx))


def may_hold_a_lock(ctx: Call) -> bool:
    """Whether a user's composite stands between the call and a fan-out. Only a pause would free what it holds."""
    while (above := ctx._parent) is not None:
        if above._plan.is_user_composite:
            return any(forks_above(above))
        ctx = above
    return False


def lines_of(fork: Call) -> Lines:
    """A fan-out's lines, which only one that holds a wait needs."""
    fork._lines = fork._lines or Lines(fork)
    return fork._lines


@contextlib.contextmanager
def standing_by(ctx: Call) -> Iterator[None]:
    """For a line of work that waits for other lines, and so must not keep their waits from pausing."""
    set_idle(ctx, True)
    try:
        yield
    finally:
        set_idle(ctx, False)


def set_idle(ctx: Call, is_idle: bool) -> None:
    """Note that the call's line of work stands still, or goes on."""
    fork, branch = next(forks_above(ctx), (None, None))
    for timer in ctx._scope.timers[0 if fork is None else len(fork._scope.timers) :]:
        timer.hold() if is_idle else timer.release()
    mailbox = ctx._scope.run.mailbox
    lines = mailbox.lines if fork is None else lines_of(fork)
    lines.count(branch, 1 if is_idle else -1)
    lines.review()
    if fork is None and lines.all_wait:
        mailbox.pause_if_all_long()
