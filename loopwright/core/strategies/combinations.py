"""Boolean combinations of conditions. They test left to right, and name the member that decided."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from loopwright.core.base.interrupts import Reason
from loopwright.core.strategies.condition import Condition, ConditionLike, Outlook, as_condition
from loopwright.core.strategies.evidence import merged_evidence
from loopwright.core.strategies.loop import Loop


class _Composite(Condition):
    """Tests its members until one gives `_decisive`."""

    _decisive: ClassVar[bool]

    @cached_property
    def _inner(self) -> tuple[Condition, ...]:
        return tuple(map(as_condition, self._values()))

    def initialize(self) -> Any:
        return {"members": [member.initialize() for member in self._inner], "answers": []}

    def observe(self, memory: Any, loop: Loop) -> None:
        for member, own in zip(self._inner, memory["members"], strict=True):
            member.observe(own, loop)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        answers = memory["answers"] = []
        for member, own in zip(self._inner, memory["members"], strict=True):
            answers.append(bool(await member.holds(own, loop)))
            if answers[-1] is self._decisive:
                break
        return answers[-1]

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        return self._reason(memory, loop, held).message

    def _reason(self, memory: Any, loop: Loop, held: bool) -> Reason:
        tested = zip(self._inner, memory["members"], memory["answers"], strict=False)
        reasons = [member._reason(own, loop, answer) for member, own, answer in tested]
        if not reasons:
            return Reason(self.type, "The condition was never tested.")
        sentences = [reason.message for reason in (reasons[-1], *reasons[:-1])]
        return Reason(reasons[-1].type, " ".join([*sentences, self._remark(memory, loop, len(reasons))]).strip())

    def _remark(self, memory: Any, loop: Loop, first: int = 0) -> str:
        members = zip(self._inner[first:], memory["members"][first:], strict=True)
        return " ".join(filter(None, (member._remark(own, loop) for member, own in members)))

    def outlook(self, memory: Any) -> Outlook:
        outlooks = [member.outlook(own) for member, own in zip(self._inner, memory["members"], strict=True)]
        estimates = [outlook.remaining for outlook in outlooks if outlook.remaining is not None]
        metric = next((outlook.metric for outlook in outlooks if outlook.metric is not None), None)
        if self._decisive:
            return Outlook(metric, min(estimates, default=None))
        return Outlook(metric, max(estimates) if len(estimates) == len(outlooks) else None)

    def evidence(self, memory: Any) -> dict[str, Any]:
        return merged_evidence(self._simple_parts(memory))

    def _parts(self) -> Iterator[Condition]:
        yield self
        for member in self._inner:
            yield from member._parts()

    def _simple_parts(self, memory: Any) -> Iterator[tuple[Condition, Any]]:
        for member, own in zip(self._inner, memory["members"], strict=True):
            yield from member._simple_parts(own)

    def _needs_verdict(self) -> bool:
        return any(member._needs_verdict() for member in self._inner)

    async def _judge(self, memory: Any, loop: Loop) -> None:
        for member, own in zip(self._inner, memory["members"], strict=True):
            await member._judge(own, loop)


Members = Annotated[Sequence[ConditionLike], Field(min_length=1), AfterValidator(tuple)]


class AnyOf(_Composite):
    """True when any member is."""

    type: ClassVar[str] = "any"
    _decisive: ClassVar[bool] = True

    conditions: Members = Field(kw_only=False)

    def _bound(self) -> int | None:
        return min((bound for member in self._inner if (bound := member._bound()) is not None), default=None)


class AllOf(_Composite):
    """True when every member is."""

    type: ClassVar[str] = "all"
    _decisive: ClassVar[bool] = False

    conditions: Members = Field(kw_only=False)

    def _bound(self) -> int | None:
        bounds = [bound for member in self._inner if (bound := member._bound()) is not None]
        return max(bounds) if len(bounds) == len(self._inner) else None


class Not(_Composite):
    """True when its condition is false."""

    _decisive: ClassVar[bool] = True

    condition: ConditionLike = Field(kw_only=False)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        return not await super().holds(memory, loop)
