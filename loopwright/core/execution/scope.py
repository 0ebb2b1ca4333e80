"""What a call inherits from the calls above it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from loopwright.core.base.interrupts import Reason, Stopped
from loopwright.core.base.usage import UsageMeter
from loopwright.core.state.layers import Layer
from loopwright.core.values.copying import Log

if TYPE_CHECKING:
    from loopwright.core.base.results import LoopResult
    from loopwright.core.execution.call import Call
    from loopwright.core.execution.guard_enforcement import GuardEnforcer
    from loopwright.core.execution.loop_frame import LoopFrame
    from loopwright.core.execution.run import Run
    from loopwright.core.runtime.timer import Timer
    from loopwright.core.strategies.guard import Guard


class Lane:
    """One line of work in program order. `live` is the path of its first leaf that ran rather than replayed."""

    __slots__ = ("last", "live")

    def __init__(self, live: str | None = None) -> None:
        self.live = live
        self.last: tuple[Any, str] | None = None
        """The output and the address of its last leaf, while no user's code can have changed that output."""


class Scope:
    """Shared by a call and those beneath it, until one of them needs a variant.

    `state`, `errors` and `loops` collect the work's effects. `watches` are asked before each leaf, and `loop_guards`
    wait for the nearest loop. `map_guards` are those of an agent that holds no loop.
    """

    __slots__ = (
        "errors",
        "lane",
        "loop",
        "loop_guards",
        "loops",
        "map_guards",
        "meter",
        "run",
        "state",
        "timers",
        "watches",
    )

    def __init__(self, run: Run, state: Layer) -> None:
        self.run = run
        self.state = state
        self.errors = Log()
        self.loops: dict[str, LoopResult] = {}
        self.meter = UsageMeter()
        self.lane = Lane()
        self.loop: LoopFrame | None = None
        self.loop_guards: tuple[Guard, ...] = ()
        self.map_guards: tuple[Guard, ...] = ()
        self.watches: tuple[GuardEnforcer, ...] = ()
        self.timers: tuple[Timer, ...] = (run.clock,)

    def but(self, **changes: Any) -> Scope:
        """A variant of this scope."""
        twin = self._collecting_in(self.state, self.errors, self.loops)
        for name, value in changes.items():
            setattr(twin, name, value)
        return twin

    def isolated(self) -> Scope:
        """A variant whose effects stay its own until they are absorbed."""
        return self._collecting_in(Layer(self.state), Log(), {})

    def _collecting_in(self, state: Layer, errors: Log, loops: dict[str, LoopResult]) -> Scope:
        twin = object.__new__(Scope)
        twin.state, twin.errors, twin.loops = state, errors, loops
        twin.run, twin.meter, twin.lane = self.run, self.meter, self.lane
        twin.loop, twin.loop_guards, twin.map_guards = self.loop, self.loop_guards, self.map_guards
        twin.watches, twin.timers = self.watches, self.timers
        return twin

    def metered(self) -> Scope:
        """A variant that also counts its own usage."""
        return self.but(meter=UsageMeter(self.meter))

    def absorb(self, other: Scope, *, state: bool = True) -> None:
        """Take over an isolated scope's effects."""
        if state:
            self.state.absorb(other.state)
        self.errors.extend(other.errors)
        for path, result in other.loops.items():
            self.note_loop(path, result)

    def stop(self, ctx: Call, reason: Reason) -> Stopped:
        """`ctx._stop`. In a sample it only gives the signal, since the loop may end before that sample counts."""
        is_sample = any(loop._is_independent for loop in self.enclosing_loops())
        return Stopped(reason) if is_sample else ctx._stop(reason)

    def enclosing_loops(self) -> Iterator[LoopFrame]:
        """The loops that this work runs in, the nearest first."""
        loop = self.loop
        while loop is not None:
            yield loop
            loop = loop._outer

    def note_loop(self, path: str, result: LoopResult) -> None:
        self.loops.pop(path, None)  # keeps the dict in the order that loops ended
        self.loops[path] = result
