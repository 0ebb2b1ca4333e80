"""Hearing of each result of one map, or one loop over items."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.interrupts import Fatal


class ItemListener(Protocol):
    """A resumed run tells it of the recorded items too, so it needs no memory of earlier stretches."""

    @property
    def lack(self) -> str | None:
        """A sentence on what it would be left without, if the run completed now."""

    def hears(self, path: str) -> bool:
        """Whether it wants the results of the agent at this path in the definition."""

    def begin(self, agent: object) -> None:
        """Such an agent starts on its items. A retry or a fallback starts afresh."""

    def add(self, index: int, output: Any) -> None:
        """An item has its output."""

    def end(self) -> None:
        """There are no more."""


def tell(path: str, method: Callable[..., None], *arguments: Any) -> None:
    """Call a listener's method. Its failure is not the item's, so no retry or `continue_on_error` handles it."""
    try:
        method(*arguments)
    except LoopwrightError as error:
        raise Fatal(path, error) from None
