"""Counting answers by value, for `Vote` and `Consensus`."""

from __future__ import annotations

import contextlib
from typing import Any

from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.selectors import Selector, select_copy
from loopwright.core.values.fingerprint import fingerprint

Tally = list[dict[str, Any]]
"""An entry for each distinct `answer`, with its `votes`, in the order of their first votes."""


def add_vote(tally: Tally, selector: Selector | None, loop: Loop) -> dict[str, Any] | None:
    """Count the last iteration's answer. Return its entry, or None if it gave no answer."""
    if loop.output is None and isinstance(selector, str) and selector.isidentifier():
        return None
    if (answer := select_copy(selector or "output", loop)) is None:
        return None
    digest = fingerprint(answer)  # for what `==` cannot compare: arrays, NaN, and objects with no `__eq__`
    entry = next((each for each in tally if each["digest"] == digest or _equal(each["answer"], answer)), None)
    if entry is None:
        tally.append(entry := {"answer": answer, "digest": digest, "votes": 0})
    entry["votes"] += 1
    return entry


def ranked(tally: Tally) -> Tally:
    """The entries with most votes first, and of those the earliest."""
    return sorted(tally, key=lambda entry: -entry["votes"])


def _equal(left: Any, right: Any) -> bool:
    with contextlib.suppress(Exception):  # as for dicts of arrays
        if getattr(left, "shape", ()) == getattr(right, "shape", ()):  # `==` would broadcast
            equal = left == right
            return bool(equal.all() if hasattr(equal, "all") else equal)
    return False
