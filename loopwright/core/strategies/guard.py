"""The base of all guards, and the `Watch` that they check."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal

from loopwright.core.base.usage import Usage, UsageEstimate, UsageMeter
from loopwright.core.definitions.definition import Definition
from loopwright.core.runtime.timer import Timer
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.reservations import Amount, Reservation, Reservations


class Guard(Definition):
    """A limit on everything beneath an agent.

    `action` is what a trip does: `stop` the run with its work so far, `exit` the loop and hand its work on, `ask` a
    person, or `warn`. Subclass it and write `check`.
    """

    action: Literal["stop", "exit", "ask", "warn"] = "stop"

    per_iteration: ClassVar[bool] = False
    """Whether it is checked between a loop's iterations, rather than before each leaf."""
    clears_on_resume: ClassVar[bool] = False
    """Whether its memory is reset when a run that it stopped is resumed."""

    def initialize(self) -> Any:
        """What the guard remembers, as storable data that it changes in place. It is `watch.memory`."""
        return None

    def observe(self, memory: Any, loop: Loop, error: str | None) -> None:
        """Update the memory after an iteration, if `per_iteration`. `error` says why it failed, if it did."""

    def check(self, watch: Watch) -> str | None:
        """A sentence with the figures if the guard trips, else None."""
        raise NotImplementedError(f"{type(self).__name__} needs a `check` method")

    def _claim(self, watch: LeafWatch, leaf: str, need: UsageEstimate | None) -> Reservation | None:
        """The reservation that a leaf with the estimate `need` must acquire before it is checked."""
        return None

    async def _admit(self, watch: LeafWatch, leaf: str, need: UsageEstimate | None) -> str | None:
        """`check` before a leaf that expects to spend `need`. It may wait first."""
        return self.check(watch)

    def _needs_prices(self) -> bool:
        return False

    async def _after_leaf(self, watch: LeafWatch) -> None:
        """Called once a leaf beneath has spent something."""

    def _observe_item(self, memory: Any, index: int, error: str) -> None:
        """Update `memory` after a map's item failed, if the guard `_counts_items`."""

    def _time_limit(self) -> float | None:
        """The running time after which the work beneath is interrupted."""
        return None

    def _iteration_limit(self) -> int | None:
        return None

    def _counts_items(self) -> bool:
        """Whether it guards the maps beneath an agent that holds no loop."""
        return False

    @property
    def _needs_loop(self) -> bool:
        return self.per_iteration or self.action == "exit"


class Watch:
    """A guard's view of one execution of the agent that it guards."""

    def __init__(self, guard: Guard, meter: UsageMeter, timer: Timer, loop: Loop | None) -> None:
        self.guard = guard
        self.memory = guard.initialize()
        self.allowances = 1
        """The limit's multiplier: 1, plus 1 each time that a person lets the run go on."""
        self.loop = loop
        """The loop, for a guard that is `per_iteration`."""
        self._meter = meter
        self._timer = timer

    @property
    def usage(self) -> Usage:
        """What has been spent beneath the agent."""
        return self._meter.total

    @property
    def elapsed(self) -> float:
        """The agent's running time."""
        return self._timer.elapsed


class LeafWatch(Watch, ABC):
    """The `Watch` that built-in guards get. It identifies a leaf by its path in the definition."""

    def __init__(self, guard: Guard, meter: UsageMeter, timer: Timer, loop: Loop | None) -> None:
        super().__init__(guard, meter, timer, loop)
        self.reservations = Reservations()
        self.largest: dict[str, Amount] = {}
        """The most that one call of each leaf has spent."""

    @property
    def figures(self) -> Usage:
        """`usage`, quicker to read, and with splits that may be incomplete."""
        return self._meter.figures

    @property
    @abstractmethod
    def path(self) -> str:
        """The path of the guarded call."""

    @abstractmethod
    async def warn(self, message: str) -> None:
        """Send a warning in the guard's name."""

    @abstractmethod
    async def act(self, problem: str) -> bool:
        """Handle a trip, as the guard's `action` says. Return whether the limit was extended."""
