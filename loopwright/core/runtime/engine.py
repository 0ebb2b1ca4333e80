"""Tasks, clocks, deadlines, sleeps and threads. The rest of the package reaches the event loop only through here.

What differs between event loops is passed on to the `Runtime` of the run that the caller is part of.
"""

from __future__ import annotations

import asyncio
import math
import threading
import types
from collections.abc import Awaitable, Callable, Generator
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import anyio.from_thread
import anyio.lowlevel

from loopwright.core.runtime import threads
from loopwright.core.runtime.primitives import Runtime
from loopwright.core.runtime.threads import TIME_SLICE, call_soon_from_any_thread

__all__ = ["TIME_SLICE", "CancelScope", "Event", "Lock", "Semaphore", "call_soon_from_any_thread"]

T = TypeVar("T")

LoopClosed = anyio.RunFinishedError
_LOCAL = Runtime()
runtime: ContextVar[Runtime] = ContextVar("runtime", default=_LOCAL)
"""Set it in the task that starts a run, to choose that run's runtime."""


def now() -> float:
    """The run's clock, in seconds. `Run.now` is the same clock, and quicker to read."""
    return runtime.get().now()


def wall_time() -> float:
    """The Unix time, for deadlines that outlast a process."""
    return runtime.get().wall_time()


def _forwarded(name: str) -> Any:
    return lambda *args, **keywords: getattr(runtime.get(), name)(*args, **keywords)


if TYPE_CHECKING:
    from anyio import CancelScope, Event, Lock, Semaphore

    alongside, cancel_in, checkpoint = _LOCAL.alongside, _LOCAL.cancel_in, _LOCAL.checkpoint
    in_thread, is_cancellation, sleep = _LOCAL.in_thread, _LOCAL.is_cancellation, _LOCAL.sleep
else:
    CancelScope, Event, Lock, Semaphore = map(_forwarded, ("CancelScope", "Event", "Lock", "Semaphore"))
    alongside, cancel_in, checkpoint = map(_forwarded, ("alongside", "cancel_in", "checkpoint"))
    in_thread, is_cancellation, sleep = map(_forwarded, ("in_thread", "is_cancellation", "sleep"))


def in_event_loop() -> bool:
    """Whether this thread is running an event loop."""
    try:
        anyio.lowlevel.current_token()
    except RuntimeError:
        return False
    return True


def run_blocking(work: Callable[[], Awaitable[T]]) -> T:
    """Run `work` on a new event loop."""
    outcome: list[T] = []

    # asyncio formats its main task, result included, when it restores the SIGINT handler. That is slow on big results.
    async def main() -> None:
        outcome.append(await work())

    anyio.run(main)
    return outcome[0]


def from_any_thread() -> Callable[[Callable[[], T]], T]:
    """A way to make a call on the current event loop, from this thread or another."""
    token, home = anyio.lowlevel.current_token(), threading.get_ident()
    return lambda call: call() if threading.get_ident() == home else anyio.from_thread.run_sync(call, token=token)


def relay(work: Awaitable[None]) -> Awaitable[None]:
    """Await `work`, letting it go on in the thread of a `step_in_thread` for as long as the steps are quick.

    It must be thread-neutral: it reaches the event loop only by `checkpoint`, or after `return_to_event_loop`.
    """
    return threads.current.get().relay(work)


def step_in_thread(step: Callable[..., T], *args: Any) -> Awaitable[T]:
    """`in_thread`, for a caller that is thread-neutral."""
    is_relayed = threads.current.get().relaying_in == threading.get_ident()
    return threads.Job(step, args) if is_relayed else in_thread(step, *args)


def return_to_event_loop() -> Awaitable[None]:
    """Within a `relay`, go on in the event loop's thread."""
    return threads.current.get().return_to_event_loop()


def is_stray_cancellation(error: BaseException) -> bool:
    """Whether `error` is some other task's cancellation."""
    return isinstance(error, asyncio.CancelledError) and not is_cancellation(error)


@types.coroutine
def in_own_context(work: Awaitable[T]) -> Generator[Any, Any, T]:
    """Await `work` with its own copy of the context variables, as a task would, at a fraction of a task's cost."""
    run, steps = copy_context().run, work.__await__()
    advance: Callable[[Any], Any] = steps.send
    given = None
    try:
        while True:
            request = run(advance, given)
            try:
                advance, given = steps.send, (yield request)
            except BaseException as error:
                advance, given = steps.throw, error
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        given = None  # an error's traceback holds this frame


async def on_fresh_stack(work: Callable[[], Awaitable[T]]) -> T:
    """Await `work` in a task of its own, so that deep nesting does not reach Python's recursion limit."""
    outcome: list[T] = []

    async def keep(_: int) -> None:
        outcome.append(await work())

    await return_to_event_loop()
    await Branches(keep, 1, None).run()
    return outcome[0]


class Branches:
    """Runs `work(0)` to `work(count - 1)`, at most `limit` at once, starting and cancelling them in that order.

    Under a limit, branches take turns in a few tasks, and yet none sees a context variable that another has set.
    """

    on_shrink: Callable[[], None] | None = None
    """Called when `workers` falls."""

    def __init__(self, work: Callable[[int], Awaitable[None]], count: int, limit: int | None) -> None:
        own = runtime.get()
        self._now = own.now
        self._work, limit = own.throttle(work, limit)
        self._count = count
        self._next = 0
        self.workers = min(count, limit or count)
        self._share_tasks = self.workers < count
        self._running: dict[int, CancelScope] = {}
        self._errors: list[BaseException] = []
        self._done = own.Event()
        self._new_scope = type(own.CancelScope())  # the event loop's own class, which saves a lookup for each branch

    async def run(self) -> None:
        """Return once no branch is left running, also when cancelled."""
        if not self.workers:
            return
        if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
            await self._run_in_asyncio_tasks()
        else:
            async with anyio.create_task_group() as group:
                for _ in range(self.workers):
                    group.start_soon(self._take_turns)
                await self._wait()
        if self._errors:
            # Something above may handle an `Exception`, and a cancellation must not be lost with it.
            raise next((error for error in self._errors if not isinstance(error, Exception)), self._errors[0])

    @property
    def has_queue(self) -> bool:
        """Whether some branches can start only once others have ended."""
        return self._count - self._next > self.workers - len(self._running)

    def cancel(self) -> None:
        """Cancel the running branches, and start no more."""
        self._next = self._count
        for scope in list(self._running.values()):
            scope.cancel()

    async def _run_in_asyncio_tasks(self) -> None:
        # anyio's task group costs several times what a task does, and adds nothing to what `cancel` does here.
        loop = asyncio.get_running_loop()
        tasks = [loop.create_task(self._take_turns()) for _ in range(self.workers)]
        await self._wait()
        while self._errors and not all(task.done() for task in tasks):
            try:
                with CancelScope(shield=True):
                    await asyncio.wait(tasks)
            except asyncio.CancelledError as error:  # `Task.cancel` passes any shield
                self._errors.insert(0, error)

    async def _wait(self) -> None:
        try:
            await self._done.wait()
        except BaseException as error:
            self._errors.append(error)
            self.cancel()

    async def _take_turns(self) -> None:
        # Workers share one counter, so the order of starts does not depend on the order that tasks are woken in.
        try:
            # Shielded, so that a cancellation from outside arrives through `cancel`, in order.
            with self._new_scope(shield=True) as scope:
                yield_at = self._now() + TIME_SLICE if self._share_tasks else math.inf
                while (index := self._next) < self._count:
                    self._next += 1
                    self._running[index] = scope
                    await (in_own_context(self._work(index)) if self._share_tasks else self._work(index))
                    del self._running[index]
                    if not self._share_tasks:
                        break
                    if self._next < self._count and self._now() > yield_at:
                        await checkpoint()
                        yield_at = self._now() + TIME_SLICE
        except BaseException as error:
            self._errors.append(error)
            self.cancel()
        finally:
            self.workers -= 1
            if self.on_shrink is not None:
                self.on_shrink()
            if not self.workers:
                self._done.set()
