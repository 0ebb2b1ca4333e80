"""The clock, waits, threads and tasks that a run is built on."""

from __future__ import annotations

import asyncio
import math
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import anyio
import anyio.lowlevel

from loopwright.core.runtime import threads

T = TypeVar("T")
Branch = Callable[[int], Awaitable[None]]


class Runtime:
    """The primitives of asyncio or trio. A subclass gives those of another event loop, such as a workflow's."""

    now: Callable[[], float] = staticmethod(time.perf_counter)
    wall_time: Callable[[], float] = staticmethod(time.time)
    sleep: Callable[[float], Awaitable[None]] = staticmethod(anyio.sleep)
    CancelScope: Callable[..., Any] = anyio.CancelScope
    Event: Callable[..., Any] = anyio.Event
    Lock: Callable[..., Any] = anyio.Lock
    Semaphore: Callable[..., Any] = anyio.Semaphore
    _threads_due = 0.0

    def throttle(self, work: Branch, limit: int | None) -> tuple[Branch, int | None]:
        """The work of parallel branches and how many run at once, within this runtime's own limits."""
        return work, limit

    async def checkpoint(self) -> None:
        """Let other tasks run, and now and then other threads.

        A thread asks for the interpreter's lock only once that has been held for a whole switch interval, and each turn
        of the event loop drops it too briefly to be caught. A busy run would starve threads, such as a span exporter.
        """
        await threads.current.get().return_to_event_loop()
        if time.perf_counter() > self._threads_due and threading.active_count() > 1:
            time.sleep(0.00002)
            self._threads_due = time.perf_counter() + sys.getswitchinterval()
        await anyio.lowlevel.checkpoint()

    async def in_thread(self, function: Callable[..., T], *args: Any, abandon: bool = True) -> T:
        """Call `function` in a worker thread. A thread cannot be interrupted, so cancelling abandons it or waits."""
        return await threads.current.get().call(function, args, abandon)

    def is_cancellation(self, error: BaseException) -> bool:
        """Whether `error` cancels this task, rather than leaking from some other task that it awaited."""
        if not isinstance(error, anyio.get_cancelled_exc_class()):
            return False
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()):
            return task.cancelling() > 0 or anyio.current_effective_deadline() == -math.inf
        return True

    def cancel_in(self, scope: Any, seconds: float) -> None:
        """Move a scope's deadline to `seconds` from now."""
        scope.deadline = anyio.current_time() + seconds

    @asynccontextmanager
    async def alongside(self, work: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
        """Run `work` in a task until the block ends. An error from either comes out as itself, not in a group."""
        errors: list[BaseException] = []
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(work)
                try:
                    yield
                except BaseException as error:
                    errors.append(error)
                group.cancel_scope.cancel()
        except BaseExceptionGroup as failed:
            errors.append(failed.exceptions[0])
        if errors:
            raise errors[0]
