"""The base of all conditions, and those that its shorthands and operators build."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from pydantic import AfterValidator, Field

from loopwright.core.base.interrupts import Reason
from loopwright.core.definitions.definition import Definition
from loopwright.core.definitions.fields import Computed, maybe_await, resolved
from loopwright.core.expressions.templates import expression
from loopwright.core.strategies.evidence import merged_evidence
from loopwright.core.strategies.loop import Loop, names_of


class Outlook(NamedTuple):
    """What a condition can add to a `Progress` event: its metric, and the iterations that it expects are left."""

    metric: float | None = None
    remaining: float | None = None


class Condition(Definition):
    """A predicate on a running loop. Combine conditions with `|`, `&` and `~`.

    A subclass writes `holds`. If it needs history, it also writes `initialize` and `observe`.
    """

    def initialize(self) -> Any:
        """The memory of one execution of a loop: storable data, which the other methods change in place."""
        return None

    def observe(self, memory: Any, loop: Loop) -> None:
        """Update `memory` after an iteration that succeeded. This is called even when `holds` is not."""

    async def holds(self, memory: Any, loop: Loop) -> bool:
        """Whether the condition is true now."""
        raise NotImplementedError(f"{type(self).__name__} needs an `async def holds(self, memory, loop)`")

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        """A sentence, with the figures, on why it held or did not when it was last tested."""
        return f"The condition {self.type} {'held' if held else 'did not hold'}."

    def outlook(self, memory: Any) -> Outlook:
        """The current metric and the estimated iterations left, for progress events."""
        return Outlook()

    def evidence(self, memory: Any) -> dict[str, Any]:
        """The figures behind its answer, as plain JSON, for `result.evidence`, progress events and reports."""
        return {}

    def __or__(self, other: ConditionLike) -> Condition:
        return _combined(AnyOf, self, other)

    def __ror__(self, other: ConditionLike) -> Condition:
        return _combined(AnyOf, other, self)

    def __and__(self, other: ConditionLike) -> Condition:
        return _combined(AllOf, self, other)

    def __rand__(self, other: ConditionLike) -> Condition:
        return _combined(AllOf, other, self)

    def __invert__(self) -> Condition:
        return Not(self)

    def __bool__(self) -> bool:
        raise TypeError("combine conditions with |, & and ~: Python's `or`, `and` and `not` would drop one")

    @classmethod
    def _from_shorthand(cls, value: Any, context: Any) -> Any:
        value = resolved(value, context)
        if isinstance(value, Condition):
            return value
        if isinstance(value, list | tuple):
            return AnyOf.model_validate({"conditions": value}, context=context)
        if isinstance(value, str) or callable(value):
            return Conditional(value)
        if type(value) is int:
            raise ValueError(f"a number is not a condition: write Fixed({value}), or max_iterations={value}")
        return super()._from_shorthand(value, context)

    def _reason(self, memory: Any, loop: Loop, held: bool) -> Reason:
        return Reason(self.type, self.explain(memory, loop, held))

    def _remark(self, memory: Any, loop: Loop) -> str:
        """A note for the loop's message, given even if another condition decided before this one was tested."""
        return ""

    def _bound(self) -> int | None:
        """The iteration count at which it always holds, if there is one."""
        return None

    def _voted_on(self) -> Any:
        """The selector of the answer whose votes it counts, if it counts any."""
        return None

    def _parts(self) -> Iterator[Condition]:
        """Itself and every condition inside it."""
        yield self

    def _simple_parts(self, memory: Any) -> Iterator[tuple[Condition, Any]]:
        """The conditions in it that are not combinations, each with its memory."""
        yield self, memory

    def _figures(self, memory: Any, loop: Loop) -> tuple[float | None, float | None] | None:
        """For reports: the last iteration's metric, and the change that a tolerance applies to."""
        metric = self.outlook(memory).metric
        return None if metric is None else (float(metric), None)

    def _needs_verdict(self) -> bool:
        """Whether `observe` might read the judge's verdict."""
        return self._may_read("verdict")

    async def _judge(self, memory: Any, loop: Loop) -> None:
        """Have any judge give its verdict now, because something needs it before `holds` is asked."""


if TYPE_CHECKING:
    ConditionLike = Condition | str | Callable[[Loop], Any]
else:
    ConditionLike = Condition


class Conditional(Condition):
    """True when `test` is: an expression, or a function of `loop`, which may be async."""

    _only_computes: ClassVar[bool] = True

    test: Computed = Field(kw_only=False)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        return bool(await (loop.decide(lambda: self._answer(loop)) if loop._is_recorded else self._answer(loop)))

    async def _answer(self, loop: Loop) -> bool:
        test = self.test
        answer = expression(test)(names_of(loop)) if isinstance(test, str) else test(loop._for_predicates)
        return answer if type(answer) is bool else bool(await maybe_await(answer))

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        name = getattr(self.test, "__name__", "<lambda>")
        subject = f"`{self.test}`" if isinstance(self.test, str) else "The test" if name == "<lambda>" else f"`{name}`"
        return f"{subject} was {str(held).lower()} after {loop.iteration:,} iteration{'s' * (loop.iteration != 1)}."

    def _needs_verdict(self) -> bool:
        return False  # it reads the verdict in its turn, left to right


class _Composite(Condition):
    """Tests its members left to right until one gives `_decisive`, and names the member that decided."""

    _decisive: ClassVar[bool]
    _only_computes: ClassVar[bool] = True

    @cached_property
    def _inner(self) -> tuple[Condition, ...]:
        return tuple(map(as_condition, self._values()))

    def initialize(self) -> Any:
        return {"members": [member.initialize() for member in self._inner], "answers": []}

    def observe(self, memory: Any, loop: Loop) -> None:
        for index, member in enumerate(self._inner):
            member.observe(memory["members"][index], loop)

    async def holds(self, memory: Any, loop: Loop) -> bool:
        answers = memory["answers"] = []
        decisive = self._decisive
        for index, member in enumerate(self._inner):
            answers.append(answer := bool(await member.holds(memory["members"][index], loop)))
            if answer is decisive:
                break
        return answer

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


def as_condition(value: Any) -> Condition:
    """Convert a function, an expression or a list to a condition. A condition is returned as it is."""
    return value if isinstance(value, Condition) else Condition.model_validate(value)


def _combined(kind: type[AnyOf | AllOf], *sides: Any) -> Condition:
    members: list[Any] = []
    for side in map(as_condition, sides):
        members += side.conditions if side.type == kind.type else [side]  # type: ignore[attr-defined]
    return kind(members)


def parts_of(value: Any) -> list[Condition]:
    """A condition and all those nested in it. None has no parts."""
    return [] if value is None else list(as_condition(value)._parts())
