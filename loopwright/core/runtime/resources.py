"""What the steps of one run share until it ends, such as a pool of connections."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

from loopwright.core.runtime import engine, threads

T = TypeVar("T")
C = TypeVar("C", bound=AbstractAsyncContextManager[Any])


class Resources:
    """Objects that are made on first use and closed together. They belong to one event loop."""

    def __init__(self) -> None:
        self._thread: int | None = threading.get_ident()
        self._made: dict[Hashable, Any] = {}
        self._closers: list[Callable[[], Awaitable[object]]] = []

    def get(self, key: Hashable, make: Callable[[], T], close: Callable[[T], Awaitable[object]] | None = None) -> T:
        """The object under `key`, which `make` gives the first time."""
        if key not in self._made:
            made = self._made[key] = make()
            if close is not None:
                self._closers.append(lambda: close(made))
        resource: T = self._made[key]
        return resource

    async def enter(self, key: Hashable, make: Callable[[], C]) -> C:
        """Like `get`, for a context manager that is entered now and left when these resources close."""
        is_new, manager = key not in self._made, self.get(key, make)
        if is_new:
            await manager.__aenter__()
            self._closers.append(lambda: manager.__aexit__(None, None, None))
        return manager

    @property
    def is_usable(self) -> bool:
        """False once closed, and in a sync step's thread, which inherits the context but not the event loop."""
        return self._thread == threading.get_ident()

    async def close(self) -> None:
        """Close what was made, newest first."""
        self._thread = None
        while self._closers:
            with engine.CancelScope(shield=True):
                await self._closers.pop()()


_current: ContextVar[Resources | None] = ContextVar("loopwright_resources", default=None)


@asynccontextmanager
async def own_resources() -> AsyncIterator[Resources]:
    """New resources for the work inside the block, closed when it ends."""
    resources, outer = Resources(), _current.get()
    own_threads, outer_threads = threads.Threads(), threads.current.get()
    _current.set(resources)
    threads.current.set(own_threads)
    try:
        yield resources
    finally:
        _current.set(outer)
        threads.current.set(outer_threads)
        try:
            await own_threads.close()
        finally:
            await resources.close()


def current_resources() -> AbstractAsyncContextManager[Resources]:
    """The current run's resources. Outside a run, ones that last for the block."""
    resources = _current.get()
    return nullcontext(resources) if resources is not None and resources.is_usable else own_resources()
