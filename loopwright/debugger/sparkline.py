"""A run's main loop in lines of text."""

from __future__ import annotations

import math

from loopwright.core.journal.store import Store
from loopwright.core.strategies.evidence import evidence_line
from loopwright.debugger.history import History
from loopwright.debugger.loops import series
from loopwright.debugger.reading import is_drawable, shown
from loopwright.debugger.thinning import extremes

_BLOCKS = "▁▂▃▄▅▆▇█"


def loop_rows(store: Store, run_id: str) -> list[tuple[str, str]]:
    """Titles and lines: its evidence so far, and its curve."""
    history = History(store.records(run_id), compact=bool(store.info(run_id).details.get("compact")))
    evidence = evidence_line(history.loops[0].evidence) if history.loops else ""
    rows = [("Evidence", shown(" ".join(evidence.split()), 500)), ("Curve", _sparkline(history))]
    return [(title, line) for title, line in rows if line]


def _sparkline(history: History) -> str:
    """The metric, or else its change, or else the time that each iteration took."""
    for loop in history.loops[:1]:
        name, columns = series(loop)
        for label, column in zip((name, f"change in {name}", "seconds an iteration"), columns.values(), strict=True):
            values = [value for value in column if value is not None]
            if len(values) < 2:
                continue
            drawable = [value for value in values if is_drawable(value)]
            is_log = bool(drawable) and 0 < min(drawable) < max(drawable) / 100
            remarks = ["log scale"] * is_log + [f"in {loop.label}"] * (len(history.loops) > 1)
            remarks += [f"{len(values) - len(drawable):,} off the scale"] * (len(drawable) < len(values))
            remarks += ["latest iterations only"] * history.is_partial
            line = f"{_drawn(drawable, is_log)}  {label}: {values[0]:.4g} to {values[-1]:.4g}".lstrip()
            return f"{line} ({', '.join(remarks)})" if remarks else line
    return ""


def _drawn(values: list[float], is_log: bool) -> str:
    heights = [math.log(value) for value in values] if is_log else values
    low = min(heights, default=0)
    span = max(heights, default=0) - low or 1
    return "".join(_BLOCKS[round((heights[index] - low) / span * 7)] for index in sorted(extremes(heights, 20)))
