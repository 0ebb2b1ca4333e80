"""The options of a model behind an HTTP API, whichever adapter serves it."""

from __future__ import annotations

import math
from importlib import import_module
from typing import NamedTuple

from loopwright.core.base.errors import UsageError
from loopwright.core.base.media import MEDIA_TYPES
from loopwright.core.base.model import Model, ModelError
from loopwright.core.base.usage import Usage
from loopwright.core.runtime import engine
from loopwright.models.connections import ssl_context
from loopwright.models.prices import Price, listed_price
from loopwright.models.providers import Endpoint

_LONGEST_MESSAGE = 1600
_loaded: set[tuple[str, ...]] = set()


class Target(NamedTuple):
    """What one request needs to know of the model that it is for."""

    identity: str
    name: str
    endpoint: Endpoint
    idle_timeout: float
    has_own_price: bool

    def named(self, error: ModelError) -> ModelError:
        """`error` with the model's name, and without its secrets. Raise it unchained: its cause may quote them."""
        message = self.endpoint.redact(f"{self.identity} {error}")[:_LONGEST_MESSAGE]
        return type(error)(message, retryable=error.retryable, retry_after=error.retry_after)


class HttpModel(Model):
    """A named model at an endpoint, with its price and its patience."""

    media_types = MEDIA_TYPES
    _libraries: tuple[str, ...] = ("httpcore2",)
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

    async def _load_libraries(self) -> None:
        if self._libraries not in _loaded:
            await engine.in_thread(self._load_now)

    def _load_now(self) -> None:
        for module in self._libraries:
            import_module(module)
        ssl_context()
        self.price(Usage())
        _loaded.add(self._libraries)

    @property
    def _target(self) -> Target:
        return Target(self.identity, self.name, self._endpoint, self.idle_timeout, self._price is not None)
