"""A fork's changes to the state, and where they take effect."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

_MARKED_SEGMENT = re.compile(r"(/?@?[^/@]+)(?:/@try(\d+))?")


def is_within(address: str, point: str) -> bool:
    """Whether `address` belongs to the call at `point`."""
    return address.startswith(point) and address[len(point) : len(point) + 1] in ("", "/", "@")


def attempts_in(address: str) -> list[tuple[str, int]]:
    """An address's segments without the marks of attempts, each with the number of the attempt that it is in."""
    return [(segment, int(number or 1)) for segment, number in _MARKED_SEGMENT.findall(address)]


def address_of(attempts: list[tuple[str, int]]) -> str:
    """The reverse of `attempts_in`."""
    return "".join(segment if number == 1 else f"{segment}/@try{number}" for segment, number in attempts)


def visit(address: str, point: str) -> tuple[int, ...] | None:
    """The attempts around `point` that `address` is in, if it is at or beneath that place, then or in a later one."""
    if "/@try" not in address:
        return (1,) * (len(attempts_in(point)) - 1) if is_within(address, point) else None
    wanted = attempts_in(point)
    found = attempts_in(address)[: len(wanted)]
    if [segment for segment, _ in found] != [segment for segment, _ in wanted]:
        return None
    numbers = tuple(number for _, number in found[:-1])  # the point's own attempts all come after the change
    return numbers if numbers >= tuple(number for _, number in wanted[:-1]) else None


class Patches:
    """The changes by address. A failed attempt takes its writes with it, so each attempt gets them afresh."""

    def __init__(self, changes: dict[str, dict[str, Any]]) -> None:
        self._changes = changes
        self._made: set[tuple[str, tuple[int, ...]]] = set()

    def due_at(self, address: str) -> Iterator[dict[str, Any]]:
        """The changes for which this is the first call at or beneath their point."""
        for point, changes in self._changes.items():
            if (attempts := visit(address, point)) is not None and (point, attempts) not in self._made:
                self._made.add((point, attempts))
                yield changes
