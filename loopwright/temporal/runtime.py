"""The runtime inside a Temporal workflow: no threads, no wall clock, and the same order on every replay.

Its cancel scopes, events and locks behave as anyio's do. A scope cancels the future that its task waits for, never
the task, so nothing spins.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import math
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Self, TypeVar

from temporalio import workflow

from loopwright.core.runtime.primitives import Branch, Runtime

T = TypeVar("T")

WINDOW = 500
"""The most branches of one fork, and the most activities of one run, that are under way at once."""
_BRANCHES_A_TASK = 250
_LONGEST_TIMER = 50 * 365 * 86400
"""Temporal refuses one of centuries. A wait that is woken early sets another."""


class _Task:
    """The scopes that a task is in, outermost first, and what it waits for."""

    def __init__(self) -> None:
        self.scopes: list[CancelScope] = []
        self.waiter: asyncio.Future[None] | None = None

    @property
    def cancelled(self) -> bool:
        deciding = next((scope for scope in reversed(self.scopes) if scope.cancel_called or scope.shield), None)
        return deciding is not None and deciding.cancel_called


_tasks: weakref.WeakKeyDictionary[Any, _Task] = weakref.WeakKeyDictionary()


def _current() -> _Task:
    task = asyncio.current_task()
    return _tasks.get(task) or _tasks.setdefault(task, _Task())


def _heed_cancellation() -> None:
    if _current().cancelled:
        raise asyncio.CancelledError


async def _wait(future: asyncio.Future[None]) -> None:
    task = _current()
    if task.cancelled:
        future.cancel()
    task.waiter = future
    try:
        await future
    finally:
        task.waiter = None


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class CancelScope:
    """Once cancelled, it interrupts every wait inside it that is not shielded."""

    def __init__(self, *, shield: bool = False) -> None:
        self.shield = shield
        self.cancel_called = False
        self.cancelled_caught = False
        self._task: _Task | None = None
        self._deadline = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        self._task = _current()
        self._task.scopes.append(self)
        self._set_timer()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        task, self._task = self._task, None
        assert task is not None
        task.scopes.remove(self)
        self._set_timer()
        is_outermost = self.shield or not task.cancelled
        self.cancelled_caught = self.cancel_called and is_outermost and isinstance(error, asyncio.CancelledError)
        return self.cancelled_caught

    def cancel(self) -> None:
        self.cancel_called = True
        if self._task is not None and self._task.waiter is not None and self._task.cancelled:
            self._task.waiter.cancel()

    def cancel_in(self, seconds: float) -> None:
        """Move the deadline to `seconds` from now."""
        self._deadline = asyncio.get_running_loop().time() + seconds
        self._set_timer()

    def _set_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._task is not None and self._deadline < math.inf:
            loop = asyncio.get_running_loop()
            if (left := self._deadline - loop.time()) > 0:
                self._timer = loop.call_later(_whole_milliseconds(left), self._expire)
            else:
                self.cancel()

    def _expire(self) -> None:
        self._timer = None
        self.cancel()


def _whole_milliseconds(seconds: float) -> float:
    return math.ceil(min(seconds, _LONGEST_TIMER) * 1000) / 1000


async def checkpoint() -> None:
    """Let other tasks run, and let a cancellation in."""
    await asyncio.sleep(0)
    _heed_cancellation()


async def sleep(seconds: float) -> None:
    """Wait on one of Temporal's timers."""
    if seconds <= 0:
        return await checkpoint()
    with CancelScope() as scope:
        scope.cancel_in(seconds)
        await Event().wait()


class Event:
    """Wakes its waiters in the order that they came."""

    def __init__(self) -> None:
        self._is_set = False
        self._waiters: list[asyncio.Future[None]] = []

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        for waiter in self._waiters:
            _wake(waiter)

    async def wait(self) -> None:
        if self._is_set:
            return _heed_cancellation()
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        await _wait(waiter)


class Semaphore:
    """First come, first served. With one place it is a lock."""

    def __init__(self, places: int = 1, *, fast_acquire: bool = True) -> None:
        self._free = places
        self._queue: collections.deque[asyncio.Future[None]] = collections.deque()

    async def acquire(self) -> None:
        _heed_cancellation()
        if self._free:
            self._free -= 1
            return
        self._queue.append(turn := asyncio.get_running_loop().create_future())
        await _wait(turn)
        if _current().cancelled:  # after it was given its turn, and before it woke
            self.release()
            raise asyncio.CancelledError

    def release(self) -> None:
        while self._queue:
            if not (turn := self._queue.popleft()).done():
                return turn.set_result(None)
        self._free += 1

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *error: Any) -> None:
        self.release()


async def wait_for_activity(task: asyncio.Task[Any]) -> None:
    """Wait for an activity to end, however it does. If the wait is cancelled, cancel the activity and wait for that."""
    done = Event()

    def note(_: Any) -> None:
        if not task.cancelled():
            task.exception()  # or asyncio would log it as never retrieved
        done.set()

    task.add_done_callback(note)
    try:
        await done.wait()
    except asyncio.CancelledError:
        task.cancel()
        with CancelScope(shield=True):
            await done.wait()
        raise


class TaskBudget:
    """Spreads work over workflow tasks. Temporal allows one 2 s of computing and 4 MB of commands."""

    def __init__(self) -> None:
        self._task = 0
        self._used = 0.0
        self._queue = Semaphore()

    async def take(self, share: float) -> None:
        """Wait for a workflow task that has this `share` of itself left."""
        async with self._queue:
            if self._task == workflow.info().get_current_history_length() and self._used + share > 1:
                await sleep(0.001)
            if self._task != (task := workflow.info().get_current_history_length()):
                self._task, self._used = task, 0.0
            self._used += share

    def spend(self, share: float) -> None:
        """Count what turned out to be needed beyond what was taken."""
        self._used += share


class WorkflowRuntime(Runtime):
    """One execution's primitives, which do the same on every replay."""

    now = wall_time = staticmethod(workflow.time)
    sleep = staticmethod(sleep)
    checkpoint = staticmethod(checkpoint)
    CancelScope = CancelScope
    Event = Event
    Lock = Semaphore = Semaphore

    def __init__(self) -> None:
        self.budget = TaskBudget()

    def throttle(self, work: Branch, limit: int | None) -> tuple[Branch, int | None]:
        async def budgeted(index: int) -> None:
            await self.budget.take(1 / _BRANCHES_A_TASK)  # replaying a wide map never waits otherwise
            await work(index)

        return budgeted, min(limit or WINDOW, WINDOW)

    async def in_thread(self, function: Callable[..., T], *args: Any, abandon: bool = True) -> T:
        return function(*args)

    def is_cancellation(self, error: BaseException) -> bool:
        return isinstance(error, asyncio.CancelledError)

    def cancel_in(self, scope: Any, seconds: float) -> None:
        scope.cancel_in(seconds)

    @contextlib.asynccontextmanager
    async def alongside(self, work: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
        block, beside = CancelScope(), CancelScope()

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
