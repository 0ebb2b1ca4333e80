"""A model whose requests keep to a rate and a number at once."""

from __future__ import annotations

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable

from loopwright.core.base.errors import UsageError
from loopwright.core.base.model import Model, ModelLike, ModelRequest, ModelResponse, OnDelta, load_libraries
from loopwright.core.base.usage import Usage
from loopwright.core.definitions.fields import Rate
from loopwright.core.runtime import engine
from loopwright.models.resolve import resolve_model


class LimitedModel(Model):
    """`model`, with requests started evenly at `rate` (such as "500/min"), and at most `concurrency` at once.

    The limits cover every request, turns and retries too, of all the runs in this process that share the object.
    """

    def __init__(self, model: ModelLike, *, rate: str | None = None, concurrency: int | None = None) -> None:
        if rate is None and concurrency is None:
            raise UsageError('LimitedModel needs a limit: give rate="500/min", concurrency=8, or both.')
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise UsageError(f"concurrency is {concurrency!r}. Give a whole number from 1 up.")
        try:
            self._rate = None if rate is None else Rate(str(rate))
        except ValueError as error:
            raise UsageError(f"{error}.") from None
        self.model = inner = resolve_model(model)
        self.provider, self.name, self.media_types = inner.provider, inner.name, inner.media_types
        self.retries, self.retry_delay = inner.retries, inner.retry_delay
        self._slots = contextlib.nullcontext() if concurrency is None else _SharedSemaphore(concurrency)
        self._queue = _SharedSemaphore(1)
        self._next_start = 0.0

    def __repr__(self) -> str:
        return f"LimitedModel({self.model!r})"

    @property
    def identity(self) -> str:
        return self.model.identity

    def price(self, usage: Usage) -> float | None:
        return self.model.price(usage)

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        await self._load_libraries()  # else the requests that were let through meanwhile would all go out together
        async with self._slots:
            if self._rate is not None:
                async with self._queue:
                    await engine.sleep(max(0.0, self._next_start - engine.now()))
                    self._next_start = self._rate.next_start(self._next_start, engine.now())
            return await self.model.respond(request, on_delta)

    async def _load_libraries(self) -> None:
        await load_libraries(self.model)


class _SharedSemaphore:
    """A first-come, first-served semaphore for tasks on any thread and event loop. anyio's belongs to one loop."""

    def __init__(self, permits: int) -> None:
        self._permits = permits
        self._lock = threading.Lock()
        self._waiting: OrderedDict[engine.Event, Callable[[Callable[[], None]], object]] = OrderedDict()

    async def __aenter__(self) -> None:
        with self._lock:
            if self._permits:
                self._permits -= 1
                return
            self._waiting[granted := engine.Event()] = engine.call_soon_from_any_thread()
        try:
            await granted.wait()
        except BaseException:
            with self._lock:
                was_granted = self._waiting.pop(granted, None) is None
            if was_granted:
                self._release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._release()

    def _release(self) -> None:
        with self._lock:
            if self._waiting:
                granted, call_soon = self._waiting.popitem(last=False)
                call_soon(granted.set)
            else:
                self._permits += 1
