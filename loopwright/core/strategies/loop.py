"""`Loop`: the view of a running loop that conditions, accumulators, guards and steps get."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from loopwright.core.base.usage import Usage


class Loop:  # no ABC: a stand-in that a user's test derives from it need not fill in every member
    """A view of a running loop. Treat it as read-only."""

    _is_recorded = False
    """Whether its decisions are stored."""

    def __init__(self, name: str, initial: Any) -> None:
        self.name = name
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
        self.accelerated = False
        """Whether an input may be extrapolated, and so differ from the output before it."""
        self._before = True
        """Whether the loop is deciding on the coming iteration, rather than looking at the last."""
        self._unmet: Callable[[], str] = str
        """Describes why the loop has not yet ended."""

    @property
    def accumulated(self) -> Any:
        """What the loop would return if it ended now."""
        raise NotImplementedError

    @property
    def elapsed(self) -> float:
        """The loop's running time, in seconds."""
        raise NotImplementedError

    @property
    def usage(self) -> Usage:
        """What the loop has spent."""
        raise NotImplementedError

    @property
    def state(self) -> Mapping[str, Any]:
        """The run's state."""
        raise NotImplementedError

    async def call(self, agent: Any, value: Any = None) -> Any:
        """`ctx.call`, between two iterations. A condition's `holds` may use it, as a judge does."""
        raise NotImplementedError

    async def decide(self, choose: Callable[[], Any], *, key: str | None = None) -> Any:
        """`ctx.decide`, between two iterations."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"Loop({self.name!r}, iteration={self.iteration})"

    @property
    def _for_predicates(self) -> Loop:
        """The same loop, as a user's predicate is given it."""
        return self


def names_of(loop: Loop) -> dict[str, Any]:
    """The variables of an expression about `loop`."""
    return {"input": loop.input, "output": loop.output, "state": loop.state, "loop": loop}


def subject_of(loop: Loop) -> Any:
    """The value that a condition is about: under `while_` the coming input, and under `until` the last output."""
    return loop.input if loop._before else loop.output
