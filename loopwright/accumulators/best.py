"""The best iteration."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from pydantic import Field

from loopwright.core.strategies.accumulator import Accumulator
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.selectors import Selector, select_copy, select_number


class Best(Accumulator):
    """`keep` from the iteration where `by` was highest, or lowest. The earliest tie wins. None if there is none."""

    _changes_output: ClassVar[bool] = False

    by: Selector = Field(default="output", kw_only=False)
    keep: Selector = "output"
    mode: Literal["max", "min"] = "max"

    def accumulate(self, total: Any, output: Any, loop: Loop) -> Any:
        score = select_number(self.by, loop)
        if total is None or (score > total[0] if self.mode == "max" else score < total[0]):
            return [score, select_copy(self.keep, loop), loop.iteration - 1]
        return total

    def finalize(self, total: Any) -> Any:
        return None if total is None else total[1]

    def _source_iteration(self, total: Any, last: int) -> int | None:
        return None if total is None else int(total[2])
