"""The curves of one execution of a loop."""

from __future__ import annotations

import math
import statistics
from typing import Any

from loopwright.core.journal.addresses import BEFORE, is_within
from loopwright.core.journal.records import UNFINISHED
from loopwright.core.strategies.evidence import evidence_rows
from loopwright.core.values.copying import MISSING
from loopwright.debugger.outcomes import ENDINGS, ending_of, output_of
from loopwright.debugger.reading import figure, is_drawable, shown
from loopwright.debugger.thinning import extremes
from loopwright.debugger.tree import Call, Step

_PROBED = 5
"""How many outputs are looked at to see whether a loop's are numbers."""


class Loop:
    """A call that iterates, with what it noted of its iterations."""

    def __init__(self, call: Call) -> None:
        self.call, self.ending = call, ending_of(call)
        self.about: dict[str, Any] = {}
        """The metric's `name`, and any `tolerance`, `method` and `mode`."""
        self.evidence: dict[str, Any] = {}
        self.is_independent = False
        self._metrics: dict[int, Any] = {}
        self._changes: dict[int, Any] = {}
        self._noted: set[int] = set()
        batches = [entry for entry in call.entries if entry.kind == "samples" and entry.path == call.step.path]
        call.reader.prefetch(batches)
        for entry in batches:
            self._take(call.reader.facts(entry.address))
        if call.own("end"):
            self.evidence = self.ending.get("evidence", {})
        self.is_independent |= self.ending.get("independent", False)
        self.iterations = self._iterations()
        """The attempts at each, by number."""

    def _take(self, batch: dict[str, Any]) -> None:
        self.evidence, self.is_independent = batch.get("evidence", {}), batch.get("independent", False)
        about, flat = batch.get("about", self.about), batch.get("metrics", [])
        # A run may be resumed with another measure, and one curve must not join the two.
        if about.get("name") != self.about.get("name"):
            self._metrics, self._changes = {}, {}
        elif about.get("method") != self.about.get("method"):
            self._changes = {}
        self.about = about
        self._metrics.update(zip(flat[::3], flat[1::3], strict=True))
        self._changes.update(zip(flat[::3], flat[2::3], strict=True))
        self._noted.update(flat[::3], (row[0] for row in batch.get("values", ())))

    def _iterations(self) -> dict[int, Call | None]:
        found: dict[int, Call | None] = dict.fromkeys(self._noted)
        for child in self.call.children():
            if (number := child.step.number) is not None and (number in found or self._began(child)):
                found[number] = child
        length = self.ending.get("iterations", math.inf) if self.is_independent else math.inf  # later ones do not count
        return {number: found[number] for number in sorted(found) if number < length}

    def _began(self, iteration: Call) -> bool:
        """Not so if `while` turned it down, or if `retry_failed` took it back and kept only what it had spent."""
        test = iteration.address + BEFORE
        return any(
            leaf.kind != UNFINISHED
            or leaf.is_error
            or (not self.ending and "starts" in iteration.reader.facts(leaf.address))
            for leaf in iteration.leaves
            if not is_within(leaf.place, test)
        )

    @property
    def name(self) -> str:
        """The metric's. A loop that has none is measured by its output, if that is a number."""
        return str(self.about.get("name", "output"))

    @property
    def label(self) -> str:
        """Its path, with the marks that tell it from another attempt or call there."""
        return self.call.step.path + (f" ({marks})" if (marks := self.call.marks) else "")

    def metric(self) -> list[float | None]:
        """By iteration. Some may not be finite."""
        if self.about:
            return [figure(self._metrics.get(number)) for number in self.iterations]
        calls = [call for call in self.iterations.values() if call and not any(e.is_error for e in call.entries)]
        outputs = (output for call in calls[:_PROBED] if (output := output_of(call)) is not MISSING)
        if not any(figure(output) is not None for output in outputs):
            return [None] * len(self.iterations)
        self.call.reader.prefetch(leaf for call in calls for leaf in call.leaves[-1:])
        return [figure(output_of(call)) if call else None for call in self.iterations.values()]

    def change(self) -> list[float | None]:
        """By iteration, the change that a tolerance applies to."""
        return [figure(self._changes.get(number)) for number in self.iterations]

    def seconds(self) -> list[float | None]:
        """By iteration, how long it took."""
        return [round(span[1], 6) if call and (span := call.span) else None for call in self.iterations.values()]


def is_loop(call: Call) -> bool:
    """Whether the call iterated."""
    is_declared = call.step.type == "loop" and call.own("started") is not None
    return not call.step.is_keyed and (
        is_declared
        or call.own("samples", *ENDINGS) is not None
        or any(entry.kind == "turn" and entry.path.rpartition("/")[0] == call.step.path for entry in call.entries)
    )


def loops_in(top: Step) -> list[Call]:
    """The calls that iterated: the outermost first, and of those the last."""
    paths = {
        entry.path.rpartition("/")[0] if entry.kind == "turn" else entry.path
        for entry in top.entries
        if entry.kind in ("started", "samples", "turn", *ENDINGS)
    }
    calls = [call for path in paths if (step := top.find(path)) for call in step.calls if is_loop(call)]
    return sorted(calls, key=lambda call: (depth_of(call), -call.entries[-1].position))


def depth_of(call: Call) -> int:
    """How many iterations and items it is in."""
    return sum(name.isdigit() for name in call.step.path.split("/"))


def describe_loop(loop: Loop, share: float = 1.0) -> dict[str, Any]:
    """The loop's curves, with this `share` of the points that a page has room for."""
    raw = {"metric": loop.metric(), "change": loop.change(), "seconds": loop.seconds()}
    columns = {key: [value if is_drawable(value) else None for value in column] for key, column in raw.items()}
    numbers, metric = list(loop.iterations), raw["metric"]
    broken = [index for index, value in enumerate(metric) if value is not None and not is_drawable(value)]
    calls = enumerate(loop.iterations.values())
    failed = [index for index, call in calls if call and any(entry.is_error for entry in call.step.entries)]
    returned = loop.ending.get("returned")
    notable = {*failed, *broken[:1], *broken[-1:], *([numbers.index(returned)] if returned in loop.iterations else [])}
    kept = sorted(notable.union(*(extremes(column, max(int(400 * share), 10)) for column in columns.values())))
    return {
        "path": loop.call.step.path,
        "label": loop.label,
        "count": len(numbers),
        "message": loop.ending.get("reason", ["", ""])[1],
        "evidence": [[key, shown(text, 500)] for key, text in evidence_rows(loop.evidence)],
        "name": loop.name,
        "tolerance": loop.about.get("tolerance"),
        "method": loop.about.get("method"),
        "best": _best(numbers, metric, loop.about.get("mode")),
        "returned": returned,
        "independent": loop.is_independent,
        "rate": _rate(numbers, columns["change"]),
        "measured": len(metric) - metric.count(None),
        "broken": [[numbers[index], f"{metric[index]:g}"] for index in broken],
        "numbers": [numbers[index] for index in kept],
        **{key: [column[index] for index in kept] for key, column in columns.items()},
        "failed": [numbers[index] for index in failed],
        "peaks": [numbers[index] for index in sorted(set().union(*(extremes(c, 1) for c in columns.values())))],
    }


def _best(numbers: list[int], metric: list[float | None], mode: str | None) -> dict[str, Any] | None:
    """The iteration with the best metric, if the loop says which way is better."""
    known = zip(numbers, metric, strict=True)
    points = [(number, value) for number, value in known if value is not None and not math.isnan(value)]
    if not points or mode is None:
        return None
    number, value = (min if mode == "min" else max)(points, key=lambda point: point[1])
    return {"iteration": number, "value": value if is_drawable(value) else f"{value:g}", "mode": mode}


def _rate(numbers: list[int], changes: list[float | None]) -> float | None:
    """The factor by which the change shrinks in an iteration, fitted to the latter half of the run."""
    points = [(number, math.log(change)) for number, change in zip(numbers, changes, strict=True) if change]
    if len(points) < 3:
        return None
    xs, ys = zip(*points[min(len(points) // 2, len(points) - 3) :], strict=True)
    return math.exp(min(statistics.linear_regression(xs, ys).slope, 700))
