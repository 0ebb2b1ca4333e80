"""A running loop's conditions and accumulator, with what they remember."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from loopwright.core.base.errors import UsageError
from loopwright.core.base.interrupts import Reason
from loopwright.core.definitions.definition import may_read
from loopwright.core.loops.options import IterateOptions
from loopwright.core.strategies.accumulator import Accumulator
from loopwright.core.strategies.condition import Condition, as_condition, parts_of
from loopwright.core.strategies.evidence import merged_evidence
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.tally import VOTES_FEED_BACK


class Rules:
    """Those of one execution of a loop."""

    def __init__(self, options: IterateOptions) -> None:
        given = {"until": options.get("until"), "while": options.get("while_")}
        self.conditions = {name: as_condition(value) for name, value in given.items() if value is not None}
        self.until, self.while_ = self.conditions.get("until"), self.conditions.get("while")
        self.memories = {name: condition.initialize() for name, condition in self.conditions.items()}
        self.bound = None if self.until is None else self.until._bound()
        self.tests_until = self.until is not None and self.until.type != "fixed"
        accumulator = options.get("accumulator")
        self.accumulator = None if accumulator is None else Accumulator.model_validate(accumulator)
        if answers := _voted_on(self.until):
            self.accumulator = _counting(self.accumulator or Accumulator._members["vote"](), answers)
        self.holds_a_vote = bool(answers or _voted_on(self.while_))
        are_independent = options.get("concurrency") is not None or options.get("over") is not None
        if self.holds_a_vote and not are_independent:
            raise UsageError(f"{VOTES_FEED_BACK}, or give ctx.iterate a `concurrency`")
        self.total: Any = None if self.accumulator is None else self.accumulator.initialize()
        # A judge must see every iteration at once if an accumulator or a metric reads its verdict.
        self.judges_first = self.tests_until and (
            self.conditions["until"]._needs_verdict() or may_read(self.accumulator, "verdict")
        )

    def simple_conditions(self) -> Iterator[tuple[Condition, Any]]:
        """The conditions that hold no others, each with its memory."""
        for name, condition in self.conditions.items():
            yield from condition._simple_parts(self.memories[name])

    def evidence(self) -> dict[str, Any]:
        """The conditions' figures as they stand."""
        return merged_evidence((condition, self.memories[name]) for name, condition in self.conditions.items())

    async def accumulate(self, loop: Loop) -> None:
        """Add the last iteration to the total."""
        if self.until is not None and self.judges_first:
            await self.until._judge(self.memories["until"], loop)
        if self.accumulator is not None:
            self.total = self.accumulator._add(self.total, loop)

    async def reason_before(self, loop: Loop) -> Reason | None:
        """Why `while_` ends the loop, if it does."""
        if self.while_ is None or await self.while_.holds(self.memories["while"], loop):
            return None
        return self.while_._reason(self.memories["while"], loop, False)

    async def reason_after(self, loop: Loop) -> Reason | None:
        """Show the conditions the last iteration. Return why `until` ends the loop, if it does."""
        if self.while_ is not None:
            self.while_.observe(self.memories["while"], loop)
        if self.until is not None and self.tests_until:
            self.until.observe(memory := self.memories["until"], loop)
            if await self.until.holds(memory, loop):
                return self.until._reason(memory, loop, True)
        return None

    def count_last_vote(self, loop: Loop) -> None:
        """No condition is tested after an exit, but the tally must have every vote that the accumulator has."""
        for condition, memory in self.simple_conditions():
            if condition._voted_on() is not None:
                condition.observe(memory, loop)

    def remark(self, loop: Loop) -> str:
        """What `until` has to add when the loop ends without testing it."""
        return "" if self.until is None else self.until._remark(self.memories["until"], loop)


def _voted_on(condition: Condition | None) -> list[Any]:
    return [answer for part in parts_of(condition) if (answer := part._voted_on()) is not None]


def _counting(accumulator: Accumulator, answers: list[Any]) -> Accumulator:
    """`accumulator`, with the conditions' answer wherever it has a `Vote` that names none."""
    first, *others = (accumulator._with_default_answer(answer) for answer in answers)
    if any(other != first for other in others):
        raise UsageError("`until` counts several answers: say which picks the output, as in accumulator=Vote(answer)")
    return first
