"""Counting answers by value, for `Vote` and `Consensus`."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.selectors import Selector, select_copy, value_at
from loopwright.core.values.copying import copy_value
from loopwright.core.values.fingerprint import fingerprint

VOTES_FEED_BACK = (
    "Consensus needs independent answers, but here each iteration follows from the one before: use a SampleAgent"
)
Tally = list[dict[str, Any]]
"""An entry for each distinct `answer`, with its `votes`, in the order of their first votes."""


def add_vote(tally: Tally, selector: Selector | None, loop: Loop) -> dict[str, Any] | None:
    """Count the last iteration's answer. Return its entry, or None if it gave no answer."""
    if isinstance(selector, str) and selector.isidentifier() and selector != "output":
        # Always a key: as variables, `state` and `input` are the same in every sample, and would always agree.
        answer = None if loop.output is None else copy_value(value_at(selector, loop.output))
    else:
        answer = select_copy(selector or "output", loop)
    if answer is None:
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
    if type(left) is type(right) and type(left) in (str, int):
        return bool(left == right)
    if isinstance(left, float) and isinstance(right, float):
        return math.isnan(right) if math.isnan(left) else bool(left == right)
    with contextlib.suppress(Exception):  # as for dicts of arrays, and for missing values, which are neither
        if (shape := getattr(left, "shape", ())) == getattr(right, "shape", ()):  # `==` would broadcast
            if type(equal := left == right) is bool:
                return equal
            import numpy

            cells = numpy.asarray(equal, dtype=bool)
            return cells.shape == shape and bool(cells.all())
    return False
