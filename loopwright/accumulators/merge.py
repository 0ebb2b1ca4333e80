"""Outputs merged into one."""

from __future__ import annotations

import copy
from typing import Any

from pydantic import Field

from loopwright.core.definitions.fields import PlainFunction
from loopwright.core.strategies.accumulator import Accumulator
from loopwright.core.strategies.loop import Loop


class Merge(Accumulator):
    """The outputs folded by `merge(total, output)`, starting from the first.

    By default the outputs are dicts: nested dicts merge, and any other value replaces the earlier one.
    """

    merge: PlainFunction | None = Field(default=None, kw_only=False)

    def accumulate(self, total: Any, output: Any, loop: Loop) -> Any:
        if self.merge is None and not isinstance(output, dict):
            kind = type(output).__name__
            raise TypeError(f"Merge() merges dicts, and the output is a {kind}: pass merge=function(total, output)")
        if total is None:
            return [output if self.merge else _merge_dicts(_emptied(output), output)]
        merged = (self.merge or _merge_dicts)(total[0], output)
        if merged is None:
            raise TypeError("the `merge` function returned None: it must return the merged value")
        return [merged]

    def finalize(self, total: Any) -> Any:
        return total[0] if total is not None else {} if self.merge is None else None

    def _may_read(self, word: str) -> bool:
        return False  # `merge` is not given the loop


def _merge_dicts(total: dict[Any, Any], more: dict[Any, Any]) -> dict[Any, Any]:
    for key, value in more.items():
        if isinstance(value, dict):
            value = _merge_dicts(total[key] if isinstance(total.get(key), dict) else _emptied(value), value)
        total[key] = value
    return total


def _emptied(value: dict[Any, Any]) -> dict[Any, Any]:
    """A new dict of the same class. Two keys may share one dict, and a merge into one must not reach the other."""
    empty = copy.copy(value)
    empty.clear()
    return empty
