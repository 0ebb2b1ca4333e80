"""The `retry` and `rate` options."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from loopwright.core.definition import Definition
from loopwright.core.fields import SECONDS_IN, Count, Delay
from loopwright.core.signals import StepFailed


def _class_names(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    for item in items:
        if not (isinstance(item, str) or (isinstance(item, type) and issubclass(item, BaseException))):
            raise ValueError(f"`on` takes exception classes or their names, so {item!r} would never match")
    return tuple(item.__name__ if isinstance(item, type) else item for item in items)


class Retry(Definition):
    """Try up to `times` more times. The wait starts at `delay` seconds and grows by `backoff`, up to `max_delay`.

    `on` limits it to some exception classes, or their names. `retry=3` is short for `Retry(3)`.
    """

    times: Count = Field(kw_only=False)
    delay: Delay = 0.0
    backoff: float = Field(default=2.0, ge=1)
    max_delay: Delay = 60.0
    on: Annotated[Sequence[Any], BeforeValidator(_class_names)] = ()

    @classmethod
    def _first_field(cls) -> str:
        return "times"

    @classmethod
    def _from_shorthand(cls, value: Any, context: Any) -> Any:
        return value if isinstance(value, dict) else {"times": value}

    def _wait_after(self, attempt: int, failure: StepFailed) -> float | None:
        """Seconds until the next attempt, or None if there is none."""
        if attempt > self.times or (self.on and set(self.on).isdisjoint(failure.kinds)):
            return None
        return min(self.max_delay, self.delay * self.backoff ** min(attempt - 1, 64))


class Rate:
    """A rate such as `500/min`. Copies of an agent share the object, and so the allowance."""

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"\s*(\d[\d_]*\.?\d*)\s*/\s*(\d+\.?\d*)?\s*([a-z]+)\s*", text)
        unit = match and (SECONDS_IN.get(match[3]) or SECONDS_IN.get(match[3].removesuffix("s")))
        if not match or not unit or not float(match[1]):
            raise ValueError(f"{text!r} is not a rate. Write a number over a time, such as 500/min, 2/s or 1/10s")
        self.interval = float(match[2] or 1) * unit / float(match[1])
