"""Where a run's leaves and its users' decisions are carried out."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from loopwright.core.definitions.fields import maybe_await
from loopwright.core.execution import leaves

if TYPE_CHECKING:
    from loopwright.core.definitions.callee import Callee
    from loopwright.core.execution.call import Call


class Executor:
    """Does everything in this process. A subclass may send leaves to workers, as `detached` describes them."""

    replays = False
    """Whether it may run the control flow again, with no journal entry for what was consulted the first time."""

    def __init__(self) -> None:
        self.timeouts_used: dict[str, float] = {}
        """By address, how long each composite with a timeout had run when the run halted, for one that goes on."""

    @property
    def is_handing_over(self) -> bool:
        """Whether the run has halted only to go on elsewhere."""
        return False

    def sends(self, agent: Callee) -> bool:
        """Whether `agent` runs on a worker, which then makes its span."""
        return False

    def run_leaf(self, ctx: Call, value: Any, starts: int) -> Awaitable[leaves.Outcome]:
        """The outcome of a leaf that the guards have let in."""
        return leaves.attempt(ctx, value, starts)

    def note_wait(self) -> None:
        """Called when a wait has ended in place, which is progress with no leaf."""

    async def consult(self, ctx: Call, choose: Callable[[], Any]) -> Any:
        """What `choose`, sync or async, returns. A replay gets that answer without the call."""
        return await maybe_await(choose())

    def items(self, ctx: Call, source: Callable[[], Any]) -> Any:
        """The iterable that `source` returns. A replay gets its items without the call."""
        return source()
