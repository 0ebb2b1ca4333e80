"""Choosing what to keep of a long run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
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


def fitting(items: Sequence[Any], render: Callable[[Any], Any], room: int, first: Iterable[int] = ()) -> list[Any]:
    """As many items as fit in `room` bytes once rendered: those at `first`, then others spread ever more finely."""
    spread = sorted(range(len(items)), key=lambda index: -(index & -index))
    kept: dict[int, Any] = {}
    for index in [0, len(items) - 1, *first, *spread] if items else ():
        if index not in kept:
            kept[index] = render(items[index])
            if (room := room - len(to_json(kept[index]))) < 0:
                break
    return [kept[index] for index in sorted(kept)]
