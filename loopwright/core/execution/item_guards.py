"""Enforces guards on failures in a row for one execution of a map."""

from __future__ import annotations

from typing import TYPE_CHECKING

from loopwright.core.base.interrupts import StepFailed
from loopwright.core.execution import guard_enforcement

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call


class ItemGuards:
    """Shows a map's failures to its guards, which are then asked before each leaf."""

    def __init__(self, ctx: Call) -> None:
        guards = ctx._scope.map_guards
        self._watches = list(zip(guards, guard_enforcement.start_watches(ctx, guards, 0.0), strict=True))
        # Replayed failures led to any recorded trip, and must not lead to another.
        self._tripped_before = {watch for _, watch in self._watches if watch.take_up_trips()}
        self._is_replay = True

    def observe(self, index: int, failure: StepFailed) -> None:
        self._is_replay = self._is_replay and failure._replayed
        for guard, watch in self._watches:
            if not (failure._replayed and (watch in self._tripped_before or guard.action == "warn")):
                guard._observe_item(watch.memory, index, failure.summary)

    async def check(self) -> None:
        """Ask the guards once more at the end, since the items may all have started before they failed."""
        for _, watch in self._watches:
            if not self._is_replay or watch in self._tripped_before:
                await watch.between_iterations(lambda: False)
