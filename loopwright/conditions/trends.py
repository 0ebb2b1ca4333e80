"""Telling a noisy series that has settled from one that has not. A series is a list of numbers, or of arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy

from loopwright.conditions.metrics import NOT_SHRINKING, ROUNDING

_SIGNIFICANT = 2.0**2
"""A squared z-score. Noise passes it one time in twenty."""
_UNEVEN = 3.0
"""The most that the spreads of two halves of noise differ by."""
_ECHO = 0.25
"""Values a period apart differ by less than this share of what nearer ones do."""


def wander(series: list[Any], window: int) -> float:
    """The farthest that the moving average has been from where it is now."""
    rows, scale = _centred(series)
    sums = numpy.cumsum(numpy.vstack([numpy.zeros_like(rows[0]), rows]), axis=0)
    means = (sums[window:] - sums[:-window]) / window
    return scale * float(numpy.linalg.norm(means - means[-1], axis=1).max())


def drift(series: list[Any]) -> float:
    """How far a fitted line moves across the series, counting only the coordinates whose slope is significant."""
    rows, scale = _centred(series)
    count, coordinates = rows.shape
    times = numpy.arange(count) - (count - 1) / 2
    slopes = times @ rows / (times @ times)
    # -(count - 2.5) * log(1 - r²) is very nearly a squared z-score. The more coordinates, the higher the bar, since
    # each is another chance of a fluke.
    least_explained = -math.expm1(-(_SIGNIFICANT + 2.5 * math.log(coordinates)) / (count - 2.5))
    significant = slopes**2 * (times @ times) > least_explained * (rows**2).sum(axis=0)
    return scale * float(count * numpy.linalg.norm(slopes[significant]))


def irregularity(series: list[Any], tolerance: float) -> str:
    """How it moves in a way that noise does not, if it does."""
    rows, scale = _centred(series)
    steps = numpy.linalg.norm(numpy.diff(rows, axis=0), axis=1)
    shrinks = (numpy.diff(steps) < -ROUNDING).any()
    if not shrinks and steps[-1] > ROUNDING and numpy.linalg.norm(rows[-1] - rows[-3]) > ROUNDING:
        return NOT_SHRINKING
    if scale * float(numpy.linalg.norm(rows - rows[-1], axis=1).max()) <= tolerance:
        return ""
    calm, rough = sorted(half.std(axis=0).sum() for half in numpy.array_split(rows, 2))
    if rough > _UNEVEN * calm:
        return "its spread is still changing"
    # Values of noise are no more alike for being further apart. Those of a cycle are, a period apart.
    gaps = numpy.array([((rows[lag:] - rows[:-lag]) ** 2).mean() for lag in range(1, len(rows) * 2 // 3 + 1)])
    usual = numpy.cumsum(gaps) / numpy.arange(1, len(gaps) + 1)
    return "it oscillates" if (gaps[1:] < _ECHO * usual[:-1]).any() else ""


def _centred(series: list[Any]) -> tuple[Any, float]:
    """A row of real numbers for each value, less the mean, and the unit that keeps their squares in range."""
    rows = numpy.array(series).reshape(len(series), -1)
    rows = numpy.hstack([rows.real, rows.imag]) if rows.dtype.kind == "c" else rows.astype(float)
    scale = float(abs(rows).max()) or 1.0
    rows = rows / scale - rows[-1] / scale
    return rows - rows.mean(axis=0), scale
