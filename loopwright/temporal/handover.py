"""Continuing as new: a run halts, and the next execution resumes it. No one asked for that, so it must not show."""

from __future__ import annotations

from contextvars import ContextVar

from temporalio import workflow

from loopwright.core.forks import Fork
from loopwright.core.signals import Reason, Stopped

HANDOVER = Reason("handover", "The run goes on in a new execution.")
_HISTORY_BYTES = 20_000_000
_WORTHWHILE = 0.2
"""The share of its limit at which a history is worth ending, if that holds no branch up."""

unfinished_forks: ContextVar[list[Fork]] = ContextVar("unfinished_forks")
"""Those of this execution that were left undecided with a failed branch, as a race can be."""


def is_due(most_events: int, *, others_run: bool) -> bool:
    """Whether to halt. Branches would stand still until the running leaves end, so that is put off while it can be."""
    info = workflow.info()
    used = max(info.get_current_history_length() / most_events, info.get_current_history_size() / _HISTORY_BYTES)
    return used >= 1 or (not others_run and (used >= _WORTHWHILE or info.is_continue_as_new_suggested()))


def has_halted(fork: Fork) -> bool:
    """Whether the fork goes on in the next execution. A branch begun now would start its clocks, or jump a race."""
    return fork.ctx._scope.run.halt is HANDOVER and any(isinstance(each, Stopped) for each in fork._signals.values())


def note_if_unfinished(fork: Fork) -> None:
    """Call when the fork's branches have all returned."""
    if fork._failures and not (fork._failed or fork._won):
        unfinished_forks.get().append(fork)


def keep_failures() -> None:
    """Record the failures that no one has handled yet. A resumed run would try those steps again."""
    for fork in unfinished_forks.get():
        for failure in fork._failures:
            fork.ctx._handled(failure)
