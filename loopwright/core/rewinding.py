"""Going back in a run: which records follow from a point, and so must go."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from loopwright.core.context import path_of
from loopwright.core.errors import UsageError, hint
from loopwright.core.journal import is_within
from loopwright.core.store import Record


def _segments(address: str) -> tuple[str, ...]:
    return tuple(re.findall(r"@?[^/@]+", address))


def following(records: Sequence[Record], points: Iterable[tuple[int, str]]) -> set[int]:
    """The positions of the records that are at, or depend on, any `(position, address)` in `points`.

    A record depends on everything written before it, except what lies in another branch of one fork.
    """
    # For each prefix of a point's address: the segments that points go on with, each with its earliest position.
    onward: dict[tuple[str, ...], dict[str | None, int]] = {}
    for position, address in sorted(points):
        segments = _segments(address)
        for depth, segment in enumerate([*segments, None]):
            onward.setdefault(segments[:depth], {}).setdefault(segment, position)

    def depends(position: int, segments: tuple[str, ...]) -> bool:
        for depth, own in enumerate([*segments, None]):
            if (ways := onward.get(segments[:depth])) is None:
                return False
            if depth and segments[depth - 1].startswith("@fork") and own is not None:
                earliest = ways.get(None)
            else:
                earliest = next((start for way, start in ways.items() if way != own or own is None), None)
            if earliest is not None and earliest <= position:
                return True
        return False

    return {
        position
        for position, record in enumerate(records)
        if record.agent and depends(position, _segments(record.address))
    }


def find_point(records: Sequence[Record], path: str) -> tuple[int, str]:
    """The first position and the address of the call at `path`, in the last attempt that reached it."""
    path = path.strip("/")
    for record in reversed(records):
        if record.agent and is_within(path_of(record.address), path):
            ends = [match.end() for match in re.finditer(r"[^/@]+", record.address)]
            address = next(record.address[:end] for end in ends if path_of(record.address[:end]) == path)
            return next(index for index, other in enumerate(records) if is_within(other.address, address)), address
    paths = {path_of(record.address) for record in records[:2000] if record.agent}
    raise UsageError(f"the run has no step or iteration at {path!r}.{hint(path, paths)}")
