"""Takes a leaf past the guards above it, and reports to them what it spent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from loopwright.core.base.interrupts import Stopped
from loopwright.core.base.usage import Usage
from loopwright.core.strategies.reservations import Reservation

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call
    from loopwright.core.execution.guard_enforcement import GuardEnforcer


class Admission:
    """One leaf's permission to spend. Call `leave` after `enter`, however that ends."""

    __slots__ = ("_claims", "_counted", "_ctx", "_need")

    def __init__(self, ctx: Call, value: Any) -> None:
        self._ctx = ctx
        self._need = ctx._plan.agent._estimate(value, ctx) if ctx._scope.watches else None
        self._counted = ctx._spent
        self._claims: list[tuple[GuardEnforcer, Reservation]] = []

    async def enter(self) -> None:
        """Wait for room in every budget, then let every guard check. Raise if the leaf may not start."""
        ctx, watches = self._ctx, self._ctx._scope.watches
        # From the inside out, so that a leaf that waits for its own budget holds none of one that others share.
        for watch in reversed(watches):
            if not watch.has_admitted:
                await watch.count_what_is_recorded(ctx)
            if not ctx._halt() and (claim := watch.guard._claim(watch, ctx._agent_path, self._need)) is not None:
                self._claims.append((watch, claim))
                await watch.reservations.acquire(claim)
        for watch in watches:
            if not ctx._halt():
                await watch.admit(ctx, self._need)
        if halt := ctx._halt():
            raise Stopped(halt)

    def leave(self) -> None:
        """Count what the leaf has spent, and give back what it reserved."""
        ctx, watches = self._ctx, self._ctx._scope.watches
        if ctx._spent is not self._counted:
            spent = ctx._spent - self._counted
            if ctx._spent_unpriced and any(watch.guard._needs_prices() for watch in watches):
                unknown = Usage(usd=None)._by(ctx._agent_path)
                spent, ctx._spent = spent + unknown, ctx._spent + unknown
            self._counted = ctx._spent
            ctx._scope.meter.add(spent)
            for watch in watches:
                watch.note_spending(ctx, spent)
        while self._claims:
            watch, claim = self._claims.pop()
            watch.reservations.release(claim)

    async def renew(self) -> None:
        """Enter again if the leaf has spent something, as a request that was cut off has before it is sent again."""
        if self._ctx._spent is not self._counted:
            self.leave()
            await self.enter()
