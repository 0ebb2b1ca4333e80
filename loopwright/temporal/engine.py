"""What `core.engine` does inside a Temporal workflow: no threads, no wall clock, and a fixed order."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar

from temporalio import workflow

from loopwright.core.runtime import engine
from loopwright.temporal import waiting

T = TypeVar("T")

WINDOW = 500
"""The most branches of one fork, and the most activities of one run, that are under way at once."""
_BRANCHES_A_TASK = 250

clock_offset: ContextVar[float] = ContextVar("clock_offset", default=0.0)
"""Set where a workflow's objects are read outside it, so that their timers still give its time."""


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


ration: ContextVar[Ration] = ContextVar("ration")


class _Branches(engine.Branches):
    def __init__(self, work: Callable[[int], Awaitable[None]], count: int, limit: int | None) -> None:
        async def rationed(index: int) -> None:
            await ration.get().take(1 / _BRANCHES_A_TASK)  # replaying a wide map never waits otherwise
            await work(index)

        super().__init__(rationed, count, min(limit or WINDOW, WINDOW))


@contextlib.asynccontextmanager
async def _alongside(work: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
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


async def _in_place(function: Callable[..., T], *args: Any, abandon: bool = True) -> T:
    return function(*args)


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "Branches": _Branches,
    "CancelScope": waiting.CancelScope,
    "Event": waiting.Event,
    "Lock": waiting.Semaphore,
    "Semaphore": waiting.Semaphore,
    "alongside": _alongside,
    "cancel_in": waiting.cancel_in,
    "checkpoint": waiting.checkpoint,
    "in_thread": _in_place,
    "is_cancellation": lambda error: isinstance(error, asyncio.CancelledError),
    "sleep": waiting.sleep,
}


def _either(inside: Callable[..., Any], outside: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **keywords: (inside if workflow.in_workflow() else outside)(*args, **keywords)


@functools.cache
def install() -> None:
    """Make `core.engine` ask where it is called from. Only a process that hosts workflows pays for that."""
    for name, replacement in _REPLACEMENTS.items():
        setattr(engine, name, _either(replacement, getattr(engine, name)))
    engine.now = lambda: workflow.time() if workflow.in_workflow() else time.perf_counter() + clock_offset.get()
