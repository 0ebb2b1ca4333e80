"""One execution of a loop, as a report shows it."""

from __future__ import annotations

import math
import statistics
from functools import partial
from typing import Any

from loopwright.core.journal.addresses import path_of
from loopwright.core.strategies.evidence import evidence_rows
from loopwright.core.values.copying import same
from loopwright.debugger.history import Execution, Iteration, Step
from loopwright.debugger.reading import figure, is_drawable, shown
from loopwright.debugger.thinning import extremes, fitting

_STEPS_SHOWN = 50


def series(loop: Execution) -> tuple[str, dict[str, list[float | None]]]:
    """The metric's name, and by iteration the `metric`, its `change` and the `seconds`. Some may not be finite.

    A loop that has no metric is measured by its output, if that is a number.
    """
    iterations = loop.iterations
    return loop.about.get("name", "output"), {
        "metric": [figure(it.metric if loop.about else it.values.get("output")) for it in iterations],
        "change": [figure(it.change) for it in iterations],
        "seconds": [round(span[1], 6) if (span := it.span) else None for it in iterations],
    }


def describe_loop(loop: Execution, share: float, room: int) -> dict[str, Any]:
    """The loop's series and iterations, given this `share` of the `room`, in bytes, that a report has for loops."""
    iterations = loop.iterations
    name, raw = series(loop)
    columns = {key: [value if is_drawable(value) else None for value in column] for key, column in raw.items()}
    metric = raw["metric"]
    broken = [index for index, value in enumerate(metric) if value is not None and not is_drawable(value)]
    failed = [index for index, iteration in enumerate(iterations) if iteration.failed]
    peaks = sorted(set().union(*(extremes(column, 1) for column in columns.values())))
    stretches = max(int(400 * share), 10)
    kept = sorted(
        {*failed, *broken[:1], *broken[-1:]}.union(*(extremes(column, stretches) for column in columns.values()))
    )
    numbers = [iteration.number for iteration in iterations]
    return {
        "path": path_of(loop.address),
        "label": loop.label,
        "count": len(iterations),
        "message": loop.message,
        "evidence": [[key, shown(text, 500)] for key, text in evidence_rows(loop.evidence)],
        "name": name,
        "tolerance": loop.about.get("tolerance"),
        "method": loop.about.get("method"),
        "best": _best(numbers, metric, loop.about.get("mode")),
        "independent": loop.is_independent,
        "rate": _rate(numbers, columns["change"]),
        "measured": len(metric) - metric.count(None),
        "broken": [[numbers[index], f"{metric[index]:g}"] for index in broken],
        "numbers": [numbers[index] for index in kept],
        **{key: [column[index] for index in kept] for key, column in columns.items()},
        "failed": [numbers[index] for index in failed],
        "details": fitting(iterations, partial(_detail, loop), int(room * share), [*peaks, *broken[:1], *failed]),
    }


def _best(numbers: list[int], metric: list[float | None], mode: str | None) -> dict[str, Any] | None:
    """If the loop does not say which way is better, it is the way that the metric went."""
    known = zip(numbers, metric, strict=True)
    points = [(number, value) for number, value in known if value is not None and not math.isnan(value)]
    if not points:
        return None
    mode = mode or ("min" if points[-1][1] <= points[0][1] else "max")
    number, value = (min if mode == "min" else max)(points, key=lambda point: point[1])
    return {"iteration": number, "value": value if is_drawable(value) else f"{value:g}", "mode": mode}


def _rate(numbers: list[int], changes: list[float | None]) -> float | None:
    """The factor by which the change shrinks in an iteration, fitted to the latter half of the run."""
    points = [(number, math.log(change)) for number, change in zip(numbers, changes, strict=True) if change]
    if len(points) < 3:
        return None
    xs, ys = zip(*points[min(len(points) // 2, len(points) - 3) :], strict=True)
    return math.exp(min(statistics.linear_regression(xs, ys).slope, 700))


def _detail(loop: Execution, iteration: Iteration) -> dict[str, Any]:
    detail: dict[str, Any] = {"number": iteration.number}
    detail |= {name: shown(value) for name, value in iteration.values.items()}
    writes = [write for step in iteration.steps if "state" in step.value for write in _writes(step)]
    previous = None if loop.is_independent else loop.by_number.get(iteration.number - 1)
    earlier = {} if previous is None else previous.stored
    for key, value in iteration.stored.items():
        before = {"since": f"iteration {iteration.number - 1}", "before": earlier[key]} if key in earlier else {}
        if key not in earlier or not same(earlier[key], value):
            writes.append({"step": "output_key", "key": key, "how": "set", "value": value, **before})
    if unknown := [key for key in loop.output_keys if key not in iteration.stored]:
        detail["unknown"] = unknown
    if writes:
        detail |= {"writes": [_as_text(write) for write in writes[:_STEPS_SHOWN]], "write_count": len(writes)}
    if errors := [step for step in iteration.steps if step.error]:
        detail["errors"] = [f"{step.path}: {shown(step.error, 2000)}" for step in errors[:_STEPS_SHOWN]]
    return detail


def _writes(step: Step) -> list[dict[str, Any]]:
    changes, writes = step.value["state"], []
    for how in ("set", "appended"):
        for key, value in changes.get(how, {}).items():
            before = {}
            if how == "set" and key in step.before:
                before = {"since": step.before[key][0] or "the start", "before": step.before[key][1]}
            writes.append({"step": step.path, "key": key, "how": how, "value": value, **before})
    return writes + [{"step": step.path, "key": key, "how": "deleted"} for key in changes.get("deleted", ())]


def _as_text(write: dict[str, Any]) -> dict[str, str]:
    return {name: shown(value) for name, value in write.items()}
