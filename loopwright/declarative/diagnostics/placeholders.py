"""What takes the place of a part that is wrong, or that is code which must not run, so that the rest gets checked."""

from __future__ import annotations

from typing import Any

from loopwright.accumulators import Accumulator, Last
from loopwright.conditions import Condition, Conditional
from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.strategies.guard import Guard
from loopwright.declarative.includes import Broken
from loopwright.declarative.schema.field_types import Shape
from loopwright.guards import Duration


class _Unknown(BaseAgent):
    type = "code"
    code_name: str  # not `name`, since two steps may run the same code, and only default names get numbered

    async def execute(self, input: Any, ctx: Context) -> Any:
        raise AssertionError("a workflow that was only checked cannot run")

    def _default_name(self) -> str:
        return self.code_name

    def _has_loop(self) -> bool:
        return True  # it may, so a guard that needs one is no mistake


def stand_in(shape: Shape, name: str = "code") -> Any:
    """Something harmless of this shape. Raise `Broken` if there is none."""

    def function(input: Any = None) -> None:
        raise AssertionError("a workflow that was only checked cannot run")

    function.__name__ = name
    if shape.kind in ("code", "tool"):
        return function
    if shape.of is BaseAgent:
        return _Unknown(code_name=name)
    if shape.of is Condition:
        return Conditional(function)
    if shape.of is Accumulator:
        return Last()
    if shape.of is Guard:
        return Duration(1)
    raise Broken
