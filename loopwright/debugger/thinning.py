"""Choosing what to keep of a long run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from loopwright.debugger.reading import to_json


def extremes(values: Sequence[float | None], stretches: int) -> set[int]:
    """The positions of the first and last values, and of the least and greatest in each of so many stretches."""
    known = [index for index, value in enumerate(values) if value is not None]
    if len(known) <= 2 * stretches:
        return set(known)
    kept, value_at = {known[0], known[-1]}, lambda index: values[index] or 0.0
    for part in range(stretches):
        stretch = known[len(known) * part // stretches : len(known) * (part + 1) // stretches]
        kept |= {min(stretch, key=value_at), max(stretch, key=value_at)}
    return kept


def spread(count: int) -> list[int]:
    """All the positions below `count`: the last, the first, and then ever more finely."""
    inner = sorted(range(1, count - 1), key=lambda index: -(index & -index))
    return [count - 1, 0, *inner][:count]


def fitting(items: Sequence[Any], render: Callable[[Any], Any], room: int) -> list[Any]:
    """As many items as fit in `room` bytes once rendered: the ends, then others spread ever more finely."""
    kept: dict[int, Any] = {}
    for index in spread(len(items)):
        kept[index] = render(items[index])
        if (room := room - len(to_json(kept[index]))) < 0:
            break
    return [kept[index] for index in sorted(kept)]
