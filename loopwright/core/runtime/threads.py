"""Calling blocking functions in threads, cheaply when a run does that many times in a row.

There are three ways, and each is several times as fast as the one before:

1. anyio's worker threads, for calls that are few or that overlap.
2. One of those threads, borrowed. It is handed calls through bare locks, and the event loop's thread is *parked* for a
   moment in case the call is quick. If it is not, the task waits as for any thread, and the event loop goes on.
3. A *relay*: while the event loop's thread is parked, the borrowed one also runs the code between two calls.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import threading
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
import anyio.to_thread

try:
    from sniffio import current_async_library_cvar as _async_library
except ImportError:
    _async_library = ContextVar("async_library", default=None)

T = TypeVar("T")

TIME_SLICE = 0.001
"""How long work that never waits may hold the event loop."""
_PATIENCE = 0.0001
"""How long the event loop's thread stays parked: about what a call through anyio costs it."""
_LINGER = 0.01
"""How long a borrowed thread stays idle before it goes back to anyio."""
_STREAK = 16
"""How many calls in close succession it takes to borrow a thread."""
_TO_EVENT_LOOP = object()
_tasks: set[asyncio.Task[None]] = set()


def call_soon_from_any_thread() -> Callable[[Callable[[], None]], object]:
    """A way to schedule a call on the current event loop, from this thread or another, without waiting for it."""
    loop: Any = anyio.lowlevel.current_token().native_token
    return loop.call_soon_threadsafe if isinstance(loop, asyncio.AbstractEventLoop) else loop.run_sync_soon


async def in_anyio_thread(function: Callable[..., T], args: tuple[Any, ...], abandon: bool) -> T:
    """Call `function` in one of anyio's worker threads."""
    # Composites bound concurrency themselves; anyio's shared limit of 40 threads would silently undercut theirs.
    limiter = anyio.CapacityLimiter(1)
    # In a list, because trio refuses a coroutine as a result, and a decorated async function returns one.
    boxed = await anyio.to_thread.run_sync(lambda: [function(*args)], abandon_on_cancel=abandon, limiter=limiter)
    return boxed[0]


def _start_detached(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Start a task outside the caller's cancel scopes."""
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        _tasks.add(task := asyncio.get_running_loop().create_task(work(), context=Context()))
        task.add_done_callback(_tasks.discard)
    else:
        import trio

        trio.lowlevel.spawn_system_task(work)


class Job:
    """One call, with its own copy of the context variables. Awaiting it hands it to the relay that drives the task."""

    __slots__ = ("args", "context", "error", "function", "result")

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.function = function
        self.args = args
        self.context = copy_context()
        self.result: Any = None
        self.error: BaseException | None = None

    def __await__(self) -> Generator[Job, None, Any]:
        yield self
        return self.result if self.error is None else self.outcome()

    def outcome(self) -> Any:
        """Return what the call returned, or raise what it raised."""
        error, self.error = self.error, None
        try:
            if isinstance(error, StopIteration):
                raise RuntimeError("coroutine raised StopIteration") from error
            if error is not None:
                raise error
            return self.result
        finally:
            error = None  # its traceback holds this frame


class _BorrowedThread:
    """A worker thread of anyio's, so that `anyio.from_thread` works in it, and it ends with the event loop."""

    def __init__(self, threads: Threads) -> None:
        self.arrived, self.returned = anyio.Event(), anyio.Event()
        self.is_leaving = False
        self._threads = threads
        self._call_soon = call_soon_from_any_thread()
        self._scope = anyio.CancelScope()
        self._free, self._posted, self._finished = threading.Lock(), threading.Lock(), threading.Lock()
        for lock in (self._free, self._posted, self._finished):
            lock.acquire()
        self._baton = threading.Lock()
        """Held by the borrowed thread while it counts on the event loop's being parked."""
        self._is_parked = False
        self._work: tuple[Job, Generator[Any, Any, Any] | None] | None = None
        self._done = self.arrived
        _start_detached(self._borrow)

    def claim(self) -> bool:
        """Take it for one `run`, if it is free."""
        if not self.is_leaving and self._free.acquire(False):
            return True
        self.is_leaving |= self._work is None and self.arrived.is_set()  # it took the lock itself, for want of work
        return False

    async def run(self, job: Job, steps: Generator[Any, Any, Any] | None, abandon: bool) -> None:
        """Do `job`, and then those that `steps` yields for as long as the event loop's thread stays parked."""
        try:
            self._work, self._is_parked = (job, steps), True
            self._posted.release()
            if not (self._finished.acquire(True, _PATIENCE) or self._unpark()):
                self._done = anyio.Event()
                with anyio.CancelScope(shield=not abandon):
                    await self._done.wait()
        except BaseException:
            self._work, self.is_leaving = None, True
            self._unpark()
            self._scope.cancel()
            raise
        finally:
            self._work = None
            self._free.release()

    async def give_back(self) -> None:
        """Return once anyio has the thread again, or it has been abandoned."""
        if self.claim():
            self._posted.release()
        else:
            self._scope.cancel()
        self.is_leaving = True
        with anyio.CancelScope(shield=True):
            await self.returned.wait()

    def _unpark(self) -> bool:
        """Take the event loop back, and say whether the work has finished after all."""
        self._is_parked = False
        with self._baton:
            return self._finished.acquire(False)

    async def _borrow(self) -> None:
        try:
            with self._scope, contextlib.suppress(RuntimeError):  # out of threads: the caller's own try will say so
                await in_anyio_thread(self._serve, (), True)
        finally:
            self.is_leaving = True
            self.arrived.set()
            self.returned.set()

    def _serve(self) -> None:
        self._free.release()
        self._call_soon(self.arrived.set)
        while True:
            if self._posted.acquire(True, _LINGER):
                if (work := self._work) is None:
                    return
                work[0].context.copy().run(self._do, *work)
            elif self._free.acquire(False):
                return

    def _do(self, job: Job, steps: Generator[Any, Any, Any] | None) -> None:
        threads, here = self._threads, threading.get_ident()
        while True:
            if _async_library in job.context:  # it would keep a step from starting an event loop of its own
                job.context.run(_async_library.set, None)
            try:
                job.result = job.context.run(job.function, *job.args)
            except BaseException as error:
                job.error = error
            with self._baton:
                if not self._is_parked:
                    self._call_soon(lambda: self._done.set())
                    return
                if steps is None or job.error is not None:
                    return self._finished.release()
                threads.relaying_in = here
                job = steps.send(None)
                threads.relaying_in = None
                if type(job) is not Job:
                    return self._finished.release()


class Threads:
    """One run's way into threads."""

    def __init__(self) -> None:
        self.relaying_in: int | None = None
        """The thread in which `relay` is driving code at this moment. That code may await a `Job`."""
        self._home: tuple[int, int] | None = os.getpid(), threading.get_ident()
        self._borrowed: _BorrowedThread | None = None
        self._streak = 0
        self._last_call = self._yield_at = -math.inf

    async def call(self, function: Callable[..., T], args: tuple[Any, ...], abandon: bool) -> T:
        """Call `function` in a thread."""
        job = Job(function, args)
        await self._run(job, None, abandon)
        return job.outcome()  # type: ignore[no-any-return]

    @types.coroutine
    def relay(self, work: Awaitable[None]) -> Generator[Any, Any, None]:
        """Await `work`, which may find itself in another thread after it has awaited a `Job`.

        From there it must await `return_to_event_loop` before it touches the event loop.
        """
        steps = self._ending_on_event_loop(work).__await__()
        advance: Callable[[Any], Any] = steps.send
        given = None
        try:
            while True:
                self.relaying_in = None if self._borrowed is None else threading.get_ident()
                request = advance(given)
                self.relaying_in, advance, given = None, steps.send, None
                try:
                    if type(request) is Job:
                        yield from self._run(request, steps, True).__await__()
                    elif request is not _TO_EVENT_LOOP:
                        given = yield request
                except BaseException as error:
                    advance, given = steps.throw, error
        except StopIteration:
            pass
        finally:
            self.relaying_in = given = None  # an error's traceback holds this frame

    @types.coroutine
    def return_to_event_loop(self) -> Generator[Any, Any, None]:
        """Go on in the event loop's thread."""
        if self.relaying_in == threading.get_ident():
            yield _TO_EVENT_LOOP
            self.relaying_in = None  # until the task next waits

    async def close(self) -> None:
        """Give back the borrowed thread. Later calls go straight to anyio."""
        self._home = None
        if self._borrowed is not None:
            await self._borrowed.give_back()

    async def _ending_on_event_loop(self, work: Awaitable[None]) -> None:
        try:
            await work
        finally:
            await self.return_to_event_loop()

    async def _run(self, job: Job, steps: Generator[Any, Any, Any] | None, abandon: bool) -> None:
        # A step's own thread, or a fork, inherits this object but not its event loop.
        if self._home == (os.getpid(), threading.get_ident()) and (thread := await self._claim()) is not None:
            await thread.run(job, steps, abandon)
        else:
            job.result = await in_anyio_thread(job.function, job.args, abandon)

    async def _claim(self) -> _BorrowedThread | None:
        """The borrowed thread, if it is free or worth borrowing now."""
        now = time.perf_counter()
        if (thread := self._borrowed) is None:
            self._streak = self._streak + 1 if now - self._last_call < _LINGER else 0
            self._last_call = now
            if self._streak < _STREAK:
                return None
            thread = self._borrowed = _BorrowedThread(self)
            await thread.arrived.wait()
        elif now > self._yield_at:
            await anyio.lowlevel.checkpoint()
            self._yield_at = time.perf_counter() + TIME_SLICE
        await anyio.lowlevel.checkpoint_if_cancelled()
        if thread.claim():
            return thread
        if thread.is_leaving:
            await thread.returned.wait()  # so that calls in turn keep to one thread, as a sqlite3 connection needs
            if self._borrowed is thread:
                self._borrowed, self._streak = None, 0
        return None


_NO_RUN = Threads()
_NO_RUN._home = None
current: ContextVar[Threads] = ContextVar("loopwright_threads", default=_NO_RUN)
"""Those of the run that the caller is part of."""
