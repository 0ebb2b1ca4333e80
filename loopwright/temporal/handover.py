"""Continuing as new: a run halts, and the next execution resumes it. No one asked for that, so it must not show."""

from __future__ import annotations

from temporalio import workflow

from loopwright.core.base.interrupts import Reason

HANDOVER = Reason("handover", "The run goes on in a new execution.")
_HISTORY_BYTES = 20_000_000
_WORTHWHILE = 0.2
"""The share of its limit at which a history is worth ending, if that holds no branch up."""


def is_due(most_events: int, *, others_run: bool) -> bool:
    """Whether to halt. Branches would stand still until the running leaves end, so that is put off while it can be."""
    info = workflow.info()
    used = max(info.get_current_history_length() / most_events, info.get_current_history_size() / _HISTORY_BYTES)
    return used >= 1 or (not others_run and (used >= _WORTHWHILE or info.is_continue_as_new_suggested()))
