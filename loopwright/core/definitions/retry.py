"""The `retry` option."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from loopwright.core.base.interrupts import StepFailed
from loopwright.core.definitions.definition import Definition
from loopwright.core.definitions.fields import Count, Delay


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
        if attempt > self.times or (self.on and set(self.on).isdisjoint(failure._kinds)):
            return None
        return min(self.max_delay, self.delay * self.backoff ** min(attempt - 1, 64))
