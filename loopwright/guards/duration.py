"""A limit on running time."""

from __future__ import annotations

from pydantic import Field

from loopwright.core.definitions.fields import Seconds
from loopwright.core.strategies.guard import Guard, Watch


class Duration(Guard):
    """Trips after `seconds` of running time. With `stop` or `exit` it interrupts the steps that are running."""

    seconds: Seconds = Field(kw_only=False)

    def check(self, watch: Watch) -> str | None:
        elapsed, limit = watch.elapsed, self.seconds * watch.allowances
        return f"Ran for {elapsed:,.2f} s, reaching the limit of {limit:g} s." if elapsed >= limit else None

    def _time_limit(self) -> float | None:
        return None if self.action == "warn" else self.seconds
