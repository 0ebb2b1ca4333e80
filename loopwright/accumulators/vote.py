"""The majority's output."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import Field

from loopwright.core.strategies.accumulator import Accumulator
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.selectors import MetricError, Selector, label
from loopwright.core.strategies.tally import add_vote, ranked


class Vote(Accumulator):
    """The earliest output with the commonest `answer`. The earliest answer wins a tie, and None does not vote.

    `answer` defaults to that of the loop's `Consensus`, or else the whole output. With no votes, the loop fails.
    """

    _changes_output: ClassVar[bool] = False

    answer: Selector | None = Field(default=None, kw_only=False)

    def initialize(self) -> Any:
        return []

    def accumulate(self, total: Any, output: Any, loop: Loop) -> Any:
        if (entry := add_vote(total, self.answer, loop)) is not None and entry["votes"] == 1:
            entry.update(output=output, iteration=loop.iteration - 1)
        return total

    def finalize(self, total: Any) -> Any:
        return ranked(total)[0]["output"] if total else None

    def _require_result(self, total: Any) -> None:
        if not total:
            name = label(self.answer or "output")
            raise MetricError(f"there are no votes to count: no iteration succeeded with {name} other than None")

    def _source_iteration(self, total: Any, last: int) -> int | None:
        return int(ranked(total)[0]["iteration"]) if total else None

    def _with_default_answer(self, answer: Any) -> Accumulator:
        return self.model_copy(update={"answer": answer}) if self.answer is None else self
