"""The model and tool calls that another framework makes inside one leaf."""

from __future__ import annotations

from loopwright.core.base.events import Event
from loopwright.core.base.usage import Usage, UsageEstimate
from loopwright.core.execution.admission import Admission
from loopwright.core.execution.call import Call


class InnerCall:
    """Passes the guards as a leaf of its own would, and is recorded with `leaf`. Call `end` however `begin` ends."""

    def __init__(self, leaf: Call, kind: str, need: UsageEstimate) -> None:
        self._leaf = leaf
        self._ctx = leaf._subcall("", leaf._scope)
        self._ctx._place = leaf._address, f"{leaf._agent_path}/{kind}"  # a budget forecasts each kind apart
        self._admission = Admission(self._ctx, None)
        self._admission._need = need

    async def begin(self) -> None:
        """Wait for room in the budgets. Raise if the call may not start."""
        if self._leaf._admission is not None:
            self._leaf._admission.leave()  # or the call could wait for room that its own leaf holds
        await self._admission.enter()

    def end(self, usage: Usage | None = None, model: str | None = None) -> None:
        """Count what the call spent, if it was made, and give back what it reserved."""
        leaf = self._leaf
        if usage is not None:
            leaf._spent += (spent := usage._by(leaf._agent_path, model))
            if leaf._admission is not None:  # with none there are no guards, and the leaf is counted when it ends
                self._ctx._spent, leaf._admission._counted = spent, leaf._spent
        self._admission.leave()


def is_wanted(ctx: Call, kind: type[Event]) -> bool:
    """Whether anyone reads this kind of event."""
    return kind in ctx._scope.run.wanted


async def emit(ctx: Call, event: Event) -> None:
    """Send an event to whoever reads them."""
    await ctx._scope.run.emit(event)


def overrides_models(ctx: Call) -> bool:
    """Whether the run was told to replace every model."""
    return ctx._scope.run.override_model is not None
