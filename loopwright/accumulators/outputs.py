"""Accumulators that keep outputs as they are."""

from __future__ import annotations

from collections import deque
from typing import Any, ClassVar

from pydantic import Field

from loopwright.core.definitions.fields import Positive
from loopwright.core.strategies.accumulator import Accumulator
from loopwright.core.strategies.loop import Loop
from loopwright.core.values.copying import Log


class Last(Accumulator):
    """The last output, or the loop's input if there is none."""

    _changes_output: ClassVar[bool] = False

    def accumulate(self, total: Any, output: Any, loop: Loop) -> Any:
        return [output]

    def finalize(self, total: Any) -> Any:
        return None if total is None else total[0]

    def _result(self, total: Any, last: Any) -> Any:
        return last if total is None else self.finalize(total)

    def _source_iteration(self, total: Any, last: int) -> int | None:
        return last


class Collect(Accumulator):
    """A list of every output."""

    type: ClassVar[str] = "list"
    _changes_output: ClassVar[bool] = False

    def initialize(self) -> Any:
        return Log()

    def accumulate(self, total: Any, output: Any, loop: Loop) -> Any:
        total.append(output)
        return total


class LastN(Accumulator):
    """A list of the last `n` outputs, oldest first."""

    _changes_output: ClassVar[bool] = False

    n: Positive = Field(kw_only=False)

    def initialize(self) -> Any:
        return deque(maxlen=self.n)

    def accumulate(self, total: Any, output: Any, loop: Loop) -> Any:
        total.append(output)
        return total

    def finalize(self, total: Any) -> Any:
        return list(total)
