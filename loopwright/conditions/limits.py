"""Estimates of how far a series of vectors is from its limit.

Each estimator keeps storable data in `memory`. It leaves there the `distance` (infinite while no limit is in sight),
the `rate` at which plain iteration shrinks it, and the `floor` below which rounding hides it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy

from loopwright.conditions.vectors import NOISE, Flat, flatten, multipliers, norm, secants
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.selectors import MetricError, Selector, broke_down, label

_SAMPLES = 64
"""When a run has this many samples, every other one is dropped."""
_BLOCKS = 8
"""A block is this fraction of the run."""
_SHRINKING = 0.9
"""The most that a block's path may be of the one before."""
_NARROWING = 0.97
"""The same, for a long path that winds round and round."""
_SLOWING = 0.9
"""The most that the time constant may grow in an iteration. At 1 the steps are 1/n, whose sum has no limit."""
_MODES = 6
_JITTER = 1e-9
"""Going back and forth by less than this share of the longest step is taken for the arithmetic's doing."""
_LONG_SUM = 1e4
"""So is going back and forth by this many roundings, as a long calculation may."""
_SECANTS = 10
_MARGIN = 100
"""Under acceleration, how much slower than any mode seen so far the rest of the residual is assumed to be."""


def initial() -> dict[str, Any]:
    """The memory of either estimator."""
    return {"distance": math.inf, "rate": None, "floor": 0.0, "step": math.inf, "gain": 1.0, "seen": 0, "samples": []}


def follow(memory: dict[str, Any], metric: Selector, value: Any, loop: Loop, tolerance: float) -> float:
    """See the metric's value in the iteration that has just finished, and return the distance."""
    if (flat := flatten(value)) is None:
        kind = "None" if value is None else "a text" if isinstance(value, str) else f"a {type(value).__name__}"
        raise MetricError(
            f"{label(metric)} is {kind}, and a distance needs numbers, arrays, or lists and dicts of only those: "
            "give a `metric` that names one, or use another `method`"
        )
    if not flat.is_finite:
        raise broke_down(metric, "NaN" if numpy.isnan(flat.vector).any() else "infinite", loop)
    if memory.setdefault("layout", flat.layout) != flat.layout:
        raise MetricError(
            f"{label(metric)} changed its shape, keys or kind of number in iteration {loop.iteration:,}: "
            "convergence needs one shape throughout"
        )
    with numpy.errstate(all="ignore"):
        if not loop.accelerated:
            _follow_steps(memory, flat.vector, flat.rounding, tolerance)
        elif (given := flatten(loop.input)) and (output := flatten(loop.output)) and given.layout == output.layout:
            _follow_residuals(memory, flat, output, output.vector - given.vector)
        else:
            memory.update(distance=math.inf, step=math.inf)
    return float(memory["distance"])


def _follow_steps(memory: dict[str, Any], value: Any, rounding: float, tolerance: float) -> None:
    """See the next value of a series.

    The run is kept as evenly spaced samples, each with the length of the path to it and that path's reach from the
    sample before. So the estimate looks at a fixed share of the run, however slow it is, in bounded memory.
    """
    samples = memory["samples"]
    if not samples:
        samples.append([value, 0.0, 0.0])
        memory.update(last=value, stride=1, path=0.0, reach=0.0, longest=0.0, estimate=math.inf, latest=math.inf)
        return
    step = norm(value - memory["last"])
    memory.update(last=value, seen=memory["seen"] + 1, path=memory["path"] + step, longest=max(memory["longest"], step))
    memory["reach"] = max(memory["reach"], norm(value - samples[-1][0]))
    if memory["seen"] % memory["stride"] == 0:
        samples.append([value, memory["path"], memory["reach"]])
        memory.update(path=0.0, reach=0.0)
        # A `window` of iterations may span only one sample, and one estimate can be low by luck.
        estimate = _estimate(memory, rounding, tolerance)
        memory.update(estimate=max(estimate, memory["latest"] if memory["stride"] > 1 else 0), latest=estimate)
        if len(samples) > _SAMPLES:
            pairs = zip(samples[:-1:2], samples[1::2], samples[2::2], strict=True)
            samples[1:] = [[c[0], b[1] + c[1], max(b[2], c[2], norm(c[0] - a[0]))] for a, b, c in pairs]
            memory["stride"] *= 2
    floor = memory["gain"] * rounding / 2
    memory["distance"] = max(memory["estimate"] + max(memory["reach"] - samples[-1][2], 0), floor)
    memory["floor"] = floor if memory["distance"] < math.inf or step <= NOISE * floor else 0.0


def _estimate(memory: dict[str, Any], rounding: float, tolerance: float) -> float:
    """The larger of how far the last block moved and what the shrinking of the blocks leaves to go."""
    samples = memory["samples"]
    width = max(len(samples) // _BLOCKS, 2)
    if len(samples) <= width:
        return math.inf
    block, value, length = samples[-width:], samples[-1][0], width * memory["stride"]
    path, moved = sum(sample[1] for sample in block), norm(value - samples[-width - 1][0])
    radius = max(moved, *(max(norm(value - sample[0]), sample[2]) for sample in block))
    first, second = (sum(sample[1] for sample in samples[-n * width : (1 - n) * width]) for n in (3, 2))
    jitter = max(_JITTER * memory["longest"], rounding * max(NOISE * memory["gain"], _LONG_SUM))
    winds = moved <= path / 4
    if winds and radius <= (jitter if path >= _SHRINKING * second else NOISE * rounding):
        return float(radius)
    if len(samples) <= 3 * width:
        return math.inf
    shrinking = _NARROWING if winds and memory["stride"] > 1 else _SHRINKING
    if not 0 < path <= shrinking * second <= shrinking**2 * first:
        return math.inf
    # Time constants, in blocks. They are equal on a geometric approach, and grow steadily on a sublinear one.
    before, now = 1 / (math.log(first) - math.log(second)), 1 / (math.log(second) - math.log(path))
    slowing, memory["rate"] = max(now - before, 0.0), math.exp(-1 / (now * length))
    # A path that winds round its limit may be endless. It is as near as half its swing and its centre's movement.
    estimate = float(radius + _BLOCKS * moved) / 2 if winds else math.inf
    if slowing < _SLOWING:
        ahead = (path / (second - path) + slowing) / (1 - slowing)
        estimate = min(estimate, float(radius * max(ahead, 1.0)))
        if path > NOISE * rounding * length:
            memory["gain"] = max(now * length / (1 - slowing), 1.0)
    if estimate > tolerance:
        return estimate
    values = numpy.array([sample[0] for sample in samples[-2 * _MODES - 2 :]])
    return max(estimate, _left_in_modes(numpy.diff(values, axis=0), NOISE * rounding * memory["stride"] ** 0.5))


def _left_in_modes(steps: Any, noise: float) -> float:
    """The distance left by linear recurrences fitted to the steps, which show a slow mode while a fast one hides it."""
    farthest = 0.0
    for order in range(1, min(_MODES, (len(steps) - 1) // 2) + 1):
        windows = [steps[end - order - 1 : end] for end in range(len(steps) - order, len(steps) + 1)]
        sizes = [norm(window.ravel()) or 1.0 for window in windows]
        rows = numpy.hstack([window / size for window, size in zip(windows, sizes, strict=True)])
        weights = numpy.linalg.lstsq(rows[:-1].T, rows[-1], rcond=None)[0]
        # The steps to come sum to push / slack. A drift leaves no slack, and a mode that grows less than none.
        push, slack = norm(numpy.cumsum(weights) @ steps[-order:]), 1 - float(weights.sum())
        is_exact = norm(weights @ rows[:-1] - rows[-1]) * sizes[-1] <= noise
        if push > noise:
            is_endless = not slack or (is_exact and slack * push < noise and abs(slack) < 1 - _SHRINKING)
            farthest = max(farthest, math.inf if is_endless else push / abs(slack))
        if is_exact:
            break
    return farthest


def _follow_residuals(memory: dict[str, Any], metric: Flat, output: Flat, residual: Any) -> None:
    """See a metric, and the `residual` (output less input) of the iteration that gave it.

    Inputs may have been chosen in any way. The distance is the residual times the gain: the most that the value has
    been seen to move for a unit change in the residual.
    """
    value, rounding, error = metric.vector, metric.rounding, output.rounding
    samples, size, noise = memory["samples"], norm(residual), NOISE * error
    if samples and samples[-1][1].shape != residual.shape:
        samples.clear()
    if not samples and len(memory.get("residual", ())) != len(residual):
        memory["residual"] = residual
    if not numpy.isfinite(size):
        memory.update(distance=math.inf, step=math.inf)
        return
    memory["seen"] += 1
    pairs = [(norm(value - old), norm(residual - its)) for old, its, _ in samples]
    gain = max((move / change for move, change in pairs if change > noise), default=0.0)
    # Every mode seen so far would have changed a residual this large, so one that repeats is a drift.
    drifts = bool(pairs) and pairs[-1][1] <= noise < size / (NOISE * max(gain, 1.0))
    is_settled = size <= noise
    has_shrunk = not drifts and any(size <= norm(its) / 2 for _, its, _ in samples)
    if not is_settled:  # what rounding dominates would only crowd out what was learned before it
        samples.append([value, residual, memory["seen"]])
        values, residuals, _ = map(list, zip(*samples[-_SECANTS - 1 :], strict=True))
        if model := secants(residuals, values, noise):
            gain = max(gain, float(numpy.linalg.norm(model[1], 2)))
            if numpy.array_equal(value, output.vector) and (rate := float(abs(multipliers(*model)).max())) < 1:
                memory["rate"] = rate
        # Of the older samples, one is kept for each doubling of age.
        ages = {(memory["seen"] - sample[2]).bit_length(): sample for sample in reversed(samples[:-_SECANTS])}
        samples[:-_SECANTS] = reversed(ages.values())
    memory["floor"] = max(gain * error, rounding) / 2
    moved, memory["last"] = norm(value - memory["last"]) if "last" in memory else math.inf, value
    if is_settled:
        estimate = gain * size if samples or not size or (residual * memory["residual"]).sum() < 0 else math.inf
        memory["floor"] = max(memory["floor"], gain * size)
    elif has_shrunk and size <= _JITTER * max(norm(its) for _, its, _ in samples) and size >= norm(memory["residual"]):
        estimate = gain * size  # the body's own error is all that is left
    else:
        estimate = _MARGIN * gain * size if has_shrunk else math.inf
    # How far one plain step would move the metric: as far as the output, if the two have been moving alike.
    apart = norm(output.vector - memory["output"]) if len(memory.get("output", ())) == len(residual) else 0.0
    memory.update(output=output.vector, step=size * (moved / apart if apart else 1.0))
    memory.update(residual=residual, distance=max(estimate, moved, memory["floor"]))
    if not (has_shrunk or is_settled):
        memory["floor"] = 0.0
