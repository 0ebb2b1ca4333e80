"""A run's progress: live bars on a terminal, and a few plain lines elsewhere."""

from __future__ import annotations

import functools
import math
import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from loopwright.cli.output.terminal import duration, one_line
from loopwright.core.base.events import Progress
from loopwright.core.strategies.evidence import evidence_line

_MOST_BARS = 8


@functools.lru_cache(maxsize=256)
def _loop_of(path: str) -> str:
    """A loop's path without the iteration numbers of those around it."""
    return "/".join(part for part in path.split("/") if not part.isdigit())


def _figures(event: Progress) -> str:
    figures = [f"{event.iteration:,}" if event.total is None else f"{event.iteration:,}/{event.total:,}"]
    if event.metric is not None:
        figures.append(f"metric {event.metric:.6g}")
    if event.eta is not None and math.isfinite(event.eta) and event.iteration != event.total:
        figures.append(f"ETA {duration(event.eta)}")
    if event.stage:
        figures.append(one_line(str(event.stage), 60))
    if event.evidence and event.evidence != {"limit": event.total}:
        figures.append(one_line(evidence_line(event.evidence), 120))
    return "  ".join(figures)


def _share_done(event: Progress) -> float | None:
    """By time where there is an estimate, since a converging loop ends well before its limit."""
    if event.eta is not None and event.elapsed > 0:
        return event.elapsed / (event.elapsed + event.eta)
    return event.iteration / event.total if event.total else None


class Bars:
    """One bar for each loop or map. An update only keeps the event: another thread draws, ten times a second."""

    def __init__(self, console: Console) -> None:
        self.title = ""
        self._console = console
        self._latest: dict[str, Progress] = {}
        self._started = time.monotonic()
        self._live: Live | None = None

    def start(self) -> None:
        self._live = Live(console=self._console, get_renderable=self._draw, refresh_per_second=10, transient=True)
        self._live.start(refresh=True)

    def stop(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    def update(self, event: Progress) -> None:
        self._latest[_loop_of(event.path)] = event

    def _draw(self) -> RenderableType:
        width = self._console.width
        bars = Table.grid(Column(max_width=width // 4), Column(), Column(), padding=(0, 2))
        latest = list(self._latest.items())[-_MOST_BARS:]
        for loop, event in sorted(latest, key=lambda item: item[0].count("/")):
            share = _share_done(event)
            bar = ProgressBar(total=None if share is None else 1, completed=share or 0, width=min(30, width // 5))
            bars.add_row(_unwrapped(loop.rpartition("/")[2]), bar, _unwrapped(_figures(event)))
        return Group(_unwrapped(f"Running {self.title} {duration(time.monotonic() - self._started)}", "dim"), bars)


def _unwrapped(text: str, style: str = "") -> Text:
    return Text(one_line(text, 200) if not text.isprintable() else text, style, no_wrap=True, overflow="ellipsis")


class Milestones:
    """Picks the events worth a line: iterations 1, 10, 100 and so on, and each tenth of the total.

    A nested loop gets a line only when it goes further than it has before.
    """

    def __init__(self) -> None:
        self._next: dict[str, int] = {}

    def line(self, event: Progress) -> str | None:
        loop, done = _loop_of(event.path), event.iteration
        if done < self._next.get(loop, 1):
            return None
        power = 10 ** len(str(done))
        tenth = math.ceil(max(event.total, done) / 10) if event.total else power
        self._next[loop] = min(power, (done // tenth + 1) * tenth)
        return f"{one_line(event.path)}: {_figures(event)}"
