"""The options of a model behind an HTTP API, whichever adapter serves it."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from loopwright.core.base.errors import UsageError
from loopwright.core.base.media import MEDIA_TYPES
from loopwright.core.base.model import Delta, Model, ModelRequest, ModelResponse, OnDelta
from loopwright.core.base.usage import Usage
from loopwright.core.runtime import engine
from loopwright.models.prices import Price, listed_price
from loopwright.models.providers import Endpoint, Target
from loopwright.models.transport import http_client

if TYPE_CHECKING:
    import httpx2

Exchange = AsyncGenerator[Delta | ModelResponse]
"""A reply's fragments, then the reply. A generator, so an error from `on_delta` is not taken for the provider's."""
_loaded: set[tuple[str, ...]] = set()


class HttpModel(Model):
    """A named model at an endpoint, with its price and its patience."""

    media_types = MEDIA_TYPES
    _libraries: tuple[str, ...] = ()
    """The modules that a request needs, and that are slow to import."""

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        price: Price | None,
        retries: int,
        retry_delay: float,
        idle_timeout: float,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise UsageError(f"{name!r} is not a model's name. Give the name that its provider lists.")
        if not (isinstance(retries, int) and retries >= 0 and 0 <= retry_delay < math.inf):
            raise UsageError("retries must be a whole number, and retry_delay a number of seconds, each from 0 up.")
        if not 0 < idle_timeout < math.inf:
            raise UsageError(f"idle_timeout is {idle_timeout}. Give a number of seconds above 0.")
        if not isinstance(price, Price | None):
            raise UsageError(f"price is {price!r}. Give Price(input=..., output=...), in dollars per million tokens.")
        self.provider = endpoint.provider
        self.name = name
        self.retries = retries
        self.retry_delay = retry_delay
        self.idle_timeout = idle_timeout
        self._endpoint = endpoint
        self._price = price

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.identity}>"

    @property
    def identity(self) -> str:
        return f"{self.provider}:{self.name} at {self._endpoint.public_url}"

    def price(self, usage: Usage) -> float | None:
        return self._price.of(usage) if self._price else listed_price(self.name, self._endpoint.public_url, usage)

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        await self._load_libraries()
        async with http_client() as http:
            return await self._pass_on(self._exchange(http, request), on_delta)

    @abstractmethod
    def _exchange(self, http: httpx2.AsyncClient, request: ModelRequest) -> Exchange:
        """Make one attempt at `request` over `http`."""

    async def _pass_on(self, exchange: Exchange, on_delta: OnDelta) -> ModelResponse:
        async with aclosing(exchange) as items:
            async for item in items:
                if isinstance(item, ModelResponse):
                    response = item
                elif item.text or item.name:
                    await on_delta(item)
        return replace(response, cost=None) if self._price else response

    async def _load_libraries(self) -> None:
        if self._libraries not in _loaded:
            await engine.in_thread(self._load_now)

    def _load_now(self) -> None:
        from loopwright.models.connections import shared_client

        for module in self._libraries:
            import_module(module)
        shared_client()
        self.price(Usage())
        _loaded.add(self._libraries)

    @property
    def _target(self) -> Target:
        return Target(self.identity, self.name, self._endpoint, self.idle_timeout)
