"""Stopping once a vote is settled."""

from __future__ import annotations

import math
from typing import Any

from pydantic import Field

from loopwright.core.strategies.condition import Condition, Outlook
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.selectors import Selector
from loopwright.core.strategies.tally import Tally, add_vote, ranked
from loopwright.core.values.conversion import to_text

_LONGEST_LABEL = 80
_ANSWERS_TOLD = 5


class Consensus(Condition):
    """True once more samples are unlikely to change the leading `answer`, which by default is the whole output.

    `confidence` is that the leader is commoner than the runner-up, not that it is right. An answer of None does not
    vote. A loop whose `until` holds a `Consensus` gives `Vote()`'s output, unless it has another accumulator.
    """

    answer: Selector | None = Field(default=None, kw_only=False)
    confidence: float = Field(default=0.95, gt=0.5, lt=1)

    def initialize(self) -> Any:
        return {"tally": [], "abstained": 0}

    def observe(self, memory: Any, loop: Loop) -> None:
        memory["abstained"] += add_vote(memory["tally"], self.answer, loop) is None

    async def holds(self, memory: Any, loop: Loop) -> bool:
        return _confidence(memory["tally"]) >= self.confidence

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        if not (votes := _votes(memory["tally"])):
            return "No consensus was reached: no sample gave an answer."
        told = [f'{count:,} for "{answer}"' for answer, count in list(votes.items())[:_ANSWERS_TOLD]]
        if others := sum(list(votes.values())[_ANSWERS_TOLD:]):
            told.append(f"{others:,} for other answers")
        # Rounded down, so that it never seems to reach a level that it missed.
        percent = min(math.floor(_confidence(memory["tally"]) * 1000), 999) / 10
        return (
            f"{'Consensus was' if held else 'No consensus was'} reached: the votes are {', '.join(told)}. "
            f"The confidence that more samples would not change the leader is {percent:g}%"
            + ("." if held else f", short of {self.confidence * 100:g}%.")
        )

    def outlook(self, memory: Any) -> Outlook:
        return Outlook(_confidence(memory["tally"]))

    def evidence(self, memory: Any) -> dict[str, Any]:
        tally = memory["tally"]
        return {"confidence": _confidence(tally), "votes": _votes(tally), "abstained": memory["abstained"]}

    def _remark(self, memory: Any, loop: Loop) -> str:
        return self.explain(memory, loop, _confidence(memory["tally"]) >= self.confidence)

    def _voted_on(self) -> Any:
        return self.answer or "output"


def _confidence(tally: Tally) -> float:
    """P(p > 1/2) under Beta(first + 1, second + 1), which for whole numbers is a binomial tail."""
    if not tally:
        return 0.0
    second, first = [0, *sorted([entry["votes"] for entry in tally])][-2:]
    trials, ways, tail = first + second + 1, 1, 0
    for successes in range(second + 1):
        tail += ways
        ways = ways * (trials - successes) // (successes + 1)
    return float(1 - tail / 2**trials)


def _votes(tally: Tally) -> dict[str, int]:
    """The counts, leader first, by a short text of each answer. Answers that read alike are numbered."""
    votes: dict[str, int] = {}
    numbers: dict[str, int] = {}
    for entry in ranked(tally):
        text = to_text(entry["answer"], None)
        name = text = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
        while name in votes:
            numbers[text] = numbers.get(text, 1) + 1
            name = f"{text} ({numbers[text]})"
        votes[name] = entry["votes"]
    return votes
