"""The base of all conditions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from loopwright.core.base.interrupts import Reason
from loopwright.core.definitions.definition import Definition
from loopwright.core.definitions.fields import resolved
from loopwright.core.strategies.loop import Loop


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
        return _combined("any", self, other)

    def __ror__(self, other: ConditionLike) -> Condition:
        return _combined("any", other, self)

    def __and__(self, other: ConditionLike) -> Condition:
        return _combined("all", self, other)

    def __rand__(self, other: ConditionLike) -> Condition:
        return _combined("all", other, self)

    def __invert__(self) -> Condition:
        return Condition._members["not"](self)  # type: ignore[no-any-return]

    def __bool__(self) -> bool:
        raise TypeError("combine conditions with |, & and ~: Python's `or`, `and` and `not` would drop one")

    @classmethod
    def _from_shorthand(cls, value: Any, context: Any) -> Any:
        value = resolved(value, context)
        if isinstance(value, Condition):
            return value
        if isinstance(value, list | tuple):
            return cls._members["any"].model_validate({"conditions": value}, context=context)
        if isinstance(value, str) or callable(value):
            return cls._members["conditional"](value)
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


def as_condition(value: Any) -> Condition:
    """Convert a function, an expression or a list to a condition. A condition is returned as it is."""
    return value if isinstance(value, Condition) else Condition.model_validate(value)


def _combined(kind: str, *sides: Any) -> Condition:
    members: list[Any] = []
    for side in map(as_condition, sides):
        members += side.conditions if side.type == kind else [side]  # type: ignore[attr-defined]
    return Condition._members[kind](members)  # type: ignore[no-any-return]


def parts_of(value: Any) -> list[Condition]:
    """A condition and all those nested in it. None has no parts."""
    return [] if value is None else list(as_condition(value)._parts())
