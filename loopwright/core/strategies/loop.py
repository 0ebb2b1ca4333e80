"""`loop`: what conditions, accumulators, guards and steps know of a running loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from loopwright.core.definitions.fields import settled
from loopwright.core.state.view import State
from loopwright.core.values.copying import copy_value

if TYPE_CHECKING:
    from loopwright.core.api.context import Context
    from loopwright.core.base.usage import Usage
    from loopwright.core.runtime.timer import Timer


class Loop:
    """A running loop. Read it and change nothing in it."""

    def __init__(self, ctx: Context, initial: Any, timer: Timer, accumulated: Callable[[], Any]) -> None:
        self.name = ctx._plan.name
        self.iteration = 0
        """How many iterations have finished."""
        self.initial = initial
        """The loop's own input."""
        self.input = initial
        """The input of the current iteration: under `while_` the coming one, and under `until` the last."""
        self.output: Any = None
        """The output of the last iteration that succeeded."""
        self.verdict: Any = None
        """The judge's last verdict."""
        self.params: dict[str, Any] = {}
        """What `adapt` last returned."""
        self._ctx = ctx
        self._scope = ctx._scope
        self._outer = ctx._scope.loop
        self._depth: int = 0 if self._outer is None else self._outer._depth + 1
        self._timer = timer
        self._accumulated = accumulated
        self._before = True
        """Whether the loop is deciding on the coming iteration, rather than looking at the last."""
        self._between: tuple[str, Context] | None = None
        self._cannot_repeat = False
        """Whether a stored step that is not repeatable has finished in it."""
        self._stage: str | None = None
        self._metric: float | None = None
        self._unmet: Callable[[], str] = str
        """Says what the loop is still waiting for."""

    @property
    def accumulated(self) -> Any:
        """What the loop would return if it ended now."""
        return self._accumulated()

    @property
    def elapsed(self) -> float:
        """The loop's running time, in seconds."""
        return self._timer.elapsed

    @property
    def usage(self) -> Usage:
        """What the loop has spent."""
        return self._scope.meter.total

    @property
    def state(self) -> Mapping[str, Any]:
        """The run's state."""
        return self._scope.state

    def __repr__(self) -> str:
        return f"Loop({self.name!r}, iteration={self.iteration})"

    @cached_property
    def _for_predicates(self) -> Loop:
        """The same loop, as a user's predicate is given it."""
        strict = _NotAValue.__new__(_NotAValue)
        strict.__dict__ = self.__dict__
        return strict

    def _names(self) -> dict[str, Any]:
        return {"input": self.input, "output": self.output, "state": self._scope.state, "loop": self}

    def _context(self) -> Context:
        """The context for decisions and model calls made between two iterations."""
        mark = f"{self.iteration}@before" if self._before else f"{self.iteration - 1}/@after"
        if self._between is None or self._between[0] != mark:
            self._between = mark, self._ctx._aside(mark, self._scope)
        self._between[1]._scope = self._scope
        return self._between[1]

    async def _decide(self, choose: Callable[[], Any], mark: str = "") -> Any:
        """A recorded decision. A `mark` keeps it out of the predicates' numbering, which a new predicate shifts."""
        if self._scope.run.journal is None:
            return await settled(choose())
        ctx = self._context()
        return await (ctx._aside(mark, self._scope) if mark else ctx).decide(choose)


class _NotAValue(Loop):
    """Refuses to pass for the output. Else `lambda done: done` would always hold, and `lambda x: x == 3` never."""

    def _refuse(self, *_: Any) -> Any:
        raise TypeError(
            "a condition is given `loop`, not a value: write lambda loop: loop.output (under `while`, loop.input)"
        )

    def __eq__(self, other: object) -> bool:
        return self.__dict__ is other.__dict__ if isinstance(other, Loop) else bool(self._refuse())

    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __len__ = __getitem__ = __contains__ = __abs__ = __float__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __mod__ = _refuse
    __hash__ = Loop.__hash__


class LoopView:
    """A loop as a step sees it. A step may pass on or change whatever it holds, so it gets copies."""

    __slots__ = ("_loop",)

    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._loop, name)
        return State(value) if name == "state" else value if name == "usage" else copy_value(value)
