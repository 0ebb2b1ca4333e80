"""Enforces `Failures` on one execution of a map."""

from __future__ import annotations

from loopwright.core.base.interrupts import StepFailed
from loopwright.core.execution import guard_enforcement
from loopwright.core.execution.fan_out import Fork
from loopwright.guards import Failures


class MapFailures:
    """Shows a map's failures to its guards, which are then asked before each leaf."""

    def __init__(self, fork: Fork, guards: list[Failures]) -> None:
        self._watches = list(zip(guards, guard_enforcement.start_watches(fork.ctx, guards, 0.0), strict=True))
        # Replayed failures led to any recorded trip, and must not lead to another.
        self._tripped_before = {watch for _, watch in self._watches if watch.take_up_trips()}
        self._is_replay = True
        fork.on_error = self._observe

    def _observe(self, index: int, failure: StepFailed) -> None:
        self._is_replay = self._is_replay and failure._replayed
        for guard, watch in self._watches:
            if not (failure._replayed and (watch in self._tripped_before or guard.action == "warn")):
                guard._observe_item(watch.memory, index, failure.summary)

    async def check(self) -> None:
        """Ask the guards once more at the end, since the items may all have started before they failed."""
        for _, watch in self._watches:
            if not self._is_replay or watch in self._tripped_before:
                await watch.between_iterations(lambda: False)
