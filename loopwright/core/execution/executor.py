"""What the core asks of an engine that runs leaves elsewhere, and that replays the control flow as it pleases."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from loopwright.core.definitions.callee import Callee
    from loopwright.core.execution.call import Call


class RemoteEngine(Protocol):
    """`run.remote`, which is None in a local run."""

    timeouts_used: dict[str, float]
    """By address, how long each call with a timeout had run when the engine halted it, to go on with it elsewhere."""

    def sends(self, agent: Callee) -> bool:
        """Whether `agent` runs on a worker, which then makes its span."""

    async def run_leaf(self, ctx: Call, value: Any, starts: int) -> dict[str, Any]:
        """The outcome of a leaf that the guards have let in."""

    async def consult(self, ctx: Call, choose: Callable[[], Any]) -> Any:
        """What `choose`, sync or async, returns. A replay gets that answer without the call."""

    def items(self, ctx: Call, source: Callable[[], Any]) -> AsyncIterator[Any]:
        """The items of what `source` returns. A replay gets them without the call."""
