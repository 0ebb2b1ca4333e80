"""A run's main loop in lines of text."""

from __future__ import annotations

import math

from loopwright.core.strategies.evidence import evidence_line
from loopwright.debugger.loops import Loop, loops_in
from loopwright.debugger.reading import is_drawable, shown
from loopwright.debugger.thinning import extremes
from loopwright.debugger.tree import Step, is_partial

_BLOCKS = "▁▂▃▄▅▆▇█"


def loop_rows(root: Step) -> list[tuple[str, str]]:
    """Titles and lines: its evidence so far, and its curve."""
    calls = loops_in(root)
    if (loop := next((loop for loop in map(Loop, calls) if loop.iterations), None)) is None:
        return []
    remarks = [f"in {loop.label}"] * (len(calls) > 1) + ["latest iterations only"] * is_partial(root)
    evidence = " ".join(evidence_line(loop.evidence).split())
    rows = [("Evidence", shown(evidence, 500)), ("Curve", _sparkline(loop, remarks))]
    return [(title, line) for title, line in rows if line]


def _sparkline(loop: Loop, remarks: list[str]) -> str:
    """The metric, or else its change, or else the time that each iteration took."""
    columns = {loop.name: loop.metric, f"change in {loop.name}": loop.change, "seconds an iteration": loop.seconds}
    for label, column in columns.items():
        values = [value for value in column() if value is not None]
        if len(values) < 2:
            continue
        drawable = [value for value in values if is_drawable(value)]
        is_log = bool(drawable) and 0 < min(drawable) < max(drawable) / 100
        off = [f"{len(values) - len(drawable):,} off the scale"] * (len(drawable) < len(values))
        said = ", ".join(["log scale"] * is_log + off + remarks)
        line = f"{_drawn(drawable, is_log)}  {label}: {values[0]:.4g} to {values[-1]:.4g}".lstrip()
        return f"{line} ({said})" if said else line
    return ""


def _drawn(values: list[float], is_log: bool) -> str:
    heights = [math.log(value) for value in values] if is_log else values
    low = min(heights, default=0)
    span = max(heights, default=0) - low or 1
    return "".join(_BLOCKS[round((heights[index] - low) / span * 7)] for index in sorted(extremes(heights, 20)))
