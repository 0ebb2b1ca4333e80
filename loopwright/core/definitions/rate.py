"""The `rate` option."""

from __future__ import annotations

import re

from loopwright.core.definitions.fields import SECONDS_IN


class Rate:
    """A rate such as `500/min`. Copies of an agent share the object, and so the allowance."""

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"\s*(\d[\d_]*\.?\d*)\s*/\s*(\d+\.?\d*)?\s*([a-z]+)\s*", text)
        unit = match and (SECONDS_IN.get(match[3]) or SECONDS_IN.get(match[3].removesuffix("s")))
        if not match or not unit or not float(match[1]):
            raise ValueError(f"{text!r} is not a rate. Write a number over a time, such as 500/min, 2/s or 1/10s")
        self.interval = float(match[2] or 1) * unit / float(match[1])

    def next_start(self, due: float, now: float) -> float:
        """When the start after one that was `due` may be.

        A slightly late wake-up keeps the schedule, so fast rates are reached. A long gap earns no burst.
        """
        return max(due, now - min(self.interval / 10, 0.002)) + self.interval
