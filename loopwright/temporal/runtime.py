"""The runtime inside a Temporal workflow: no threads, no wall clock, and a fixed order."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

from temporalio import workflow

from loopwright.core.runtime.primitives import Branch, Runtime
from loopwright.temporal import waiting

T = TypeVar("T")

WINDOW = 500
"""The most branches of one fork, and the most activities of one run, that are under way at once."""
_BRANCHES_A_TASK = 250


class Ration:
    """Spreads work over workflow tasks. Temporal allows one 2 s of computing and 4 MB of commands."""

    def __init__(self) -> None:
        self._task = 0
        self._used = 0.0
        self._queue = waiting.Semaphore()

    async def take(self, share: float) -> None:
        """Wait for a workflow task that has this `share` of itself left."""
        async with self._queue:
            if self._task == workflow.info().get_current_history_length() and self._used + share > 1:
                await waiting.sleep(0.001)
            if self._task != (task := workflow.info().get_current_history_length()):
                self._task, self._used = task, 0.0
            self._used += share

    def spend(self, share: float) -> None:
        """Count what turned out to be needed beyond what was taken."""
        self._used += share


class WorkflowRuntime(Runtime):
    """One execution's primitives, which do the same on every replay."""

    now = staticmethod(workflow.time)
    sleep = staticmethod(waiting.sleep)
    checkpoint = staticmethod(waiting.checkpoint)
    CancelScope = waiting.CancelScope
    Event = waiting.Event
    Lock = Semaphore = waiting.Semaphore

    def __init__(self) -> None:
        self.ration = Ration()

    def throttle(self, work: Branch, limit: int | None) -> tuple[Branch, int | None]:
        async def rationed(index: int) -> None:
            await self.ration.take(1 / _BRANCHES_A_TASK)  # replaying a wide map never waits otherwise
            await work(index)

        return rationed, min(limit or WINDOW, WINDOW)

    async def in_thread(self, function: Callable[..., T], *args: Any, abandon: bool = True) -> T:
        return function(*args)

    def is_cancellation(self, error: BaseException) -> bool:
        return isinstance(error, asyncio.CancelledError)

    def cancel_in(self, scope: waiting.CancelScope, seconds: float) -> None:
        scope.cancel_in(seconds)

    @contextlib.asynccontextmanager
    async def alongside(self, work: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
        block, beside = waiting.CancelScope(), waiting.CancelScope()

        async def run() -> None:
            try:
                with beside:
                    await work()
            except Exception:
                block.cancel()
                raise

        task = asyncio.create_task(run())
        try:
            with block:
                yield
        finally:
            beside.cancel()
            await task
