"""What starts only when a tool needs it: an optional library, or a resource, such as a browser, that the agent ends."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

from loopwright.core.base import extras
from loopwright.core.runtime import engine

T = TypeVar("T")


async def require(module: str, extra: str) -> None:
    """Import an optional library without holding up the event loop, or say how to install it."""
    extras.require(extra, module.partition(".")[0])
    await engine.in_thread(importlib.import_module, module)


def first_cause(error: BaseException) -> BaseException:
    """The first error inside any groups."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class _Life(Generic[T]):
    """One start of a resource, and its end."""

    def __init__(self) -> None:
        self.wanted, self.settled, self.ended = engine.Event(), engine.Event(), engine.Event()
        self.value: T
        self.error: BaseException | None = None


class OnDemand(Generic[T]):
    """Holds a context manager open in a task of its own.

    So any call may start it, cancelling that call does not end it, and its task groups never see the run's signals.
    """

    def __init__(self, start: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._start = start
        self._life: _Life[T] = _Life()

    def available(self) -> AbstractAsyncContextManager[None]:
        """Serve `get` until the block ends, then close the resource."""
        return engine.alongside(self._serve)

    async def get(self) -> T:
        """The resource, started if need be. After a failure, the next call tries again."""
        life = self._life
        life.wanted.set()
        await life.settled.wait()
        if life.error is not None:
            raise life.error
        return life.value

    def discard(self, broken: T) -> None:
        """Close a resource that no longer works, so that the next `get` starts another."""
        if getattr(self._life, "value", None) is broken:
            life, self._life = self._life, _Life()
            life.ended.set()

    async def _serve(self) -> None:
        while True:
            life = self._life
            await life.wanted.wait()
            try:
                async with self._start() as life.value:
                    life.settled.set()
                    await life.ended.wait()
            except Exception as error:
                life.error = first_cause(error)
            if self._life is life:
                self._life = _Life()
            life.settled.set()
