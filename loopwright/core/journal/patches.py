"""A fork's changes to the state, and where they take effect."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from loopwright.core.journal.addresses import visit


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
