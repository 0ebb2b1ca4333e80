"""The options of a model behind an HTTP API, whichever adapter serves it."""

from __future__ import annotations

import math

from loopwright.core.errors import UsageError
from loopwright.core.media import MEDIA_TYPES
from loopwright.core.model import Model
from loopwright.core.usage import Usage
from loopwright.models.prices import Price, listed_price
from loopwright.models.providers import Endpoint


class HttpModel(Model):
    """A named model at an endpoint, with its price and its patience."""

    media_types = MEDIA_TYPES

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
