"""A run's main loop in one line of text."""

from __future__ import annotations

import math

from loopwright.core.store import Store
from loopwright.debugger.history import History
from loopwright.debugger.loops import curve
from loopwright.debugger.thinning import extremes

_BLOCKS = "▁▂▃▄▅▆▇█"


def sparkline(store: Store, run_id: str) -> tuple[str, str] | None:
    """A title and a line: the metric, or else its change, or else the time that each iteration took."""
    for loop in History(store.records(run_id)).loops[:1]:
        name, metric = curve(loop)
        changes = [iteration.change for iteration in loop.iterations]
        seconds = [iteration.span[1] for iteration in loop.iterations]
        for label, column in ((name, metric), (f"change in {name}", changes), ("seconds an iteration", seconds)):
            values = [value for value in column if value is not None and math.isfinite(value)]
            if len(values) > 1:
                return "Curve", f"{_drawn(values)}  {label}: {values[0]:.4g} to {values[-1]:.4g}{_scale(values)}"
    return None


def _scale(values: list[float]) -> str:
    return " (log scale)" if 0 < min(values) < max(values) / 100 else ""


def _drawn(values: list[float]) -> str:
    heights = [math.log(value) for value in values] if _scale(values) else values
    low, span = min(heights), max(heights) - min(heights) or 1
    return "".join(_BLOCKS[round((heights[index] - low) / span * 7)] for index in sorted(extremes(heights, 20)))
