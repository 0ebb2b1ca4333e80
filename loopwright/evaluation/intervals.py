"""95% intervals of a mean score and of a paired difference. Each value is one case's, averaged over its repeats."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy

_Z = 1.959964
_UNSEEN = 3
"""The rule of three: a kind of case that occurs this often in every `n` is missing from 5% of samples of `n`."""


@dataclass(frozen=True, slots=True)
class Score:
    """A mean over the cases, and its 95% interval."""

    mean: float
    interval: tuple[float, float]

    def __str__(self) -> str:
        return f"{self.mean:.3f} ({self.interval[0]:.3f} to {self.interval[1]:.3f})"


def mean_score(values: Any) -> Score:
    """Agresti and Coull's interval, at the number of passes and failures that would be as precise as these scores.

    Scores that lie close together say nothing of a rare 0 or 1, so the interval always leaves room for those.
    """
    count, mean, variance = len(values), float(numpy.mean(values)), float(numpy.var(values))
    dispersion = min(variance / (mean * (1 - mean)), 1.0) if 0 < mean < 1 else 1.0
    # The variance of passes and failures follows from their mean. Any other is estimated, which widens the interval.
    quantile = _Z if dispersion > 1 - 1e-9 else _student(count + 1)
    weight = quantile**2 * dispersion
    centre = (mean * count + weight / 2) / (count + weight)
    margin = math.sqrt(weight * centre * (1 - centre) / (count + weight))
    unseen = min(_UNSEEN / count, 1.0)
    low, high = min(centre - margin, mean * (1 - unseen)), max(centre + margin, mean + (1 - mean) * unseen)
    return Score(mean, (max(low, 0.0), min(high, 1.0)))


def mean_difference(differences: Any) -> Score:
    """Student's interval, with one more win and loss of the usual size in its variance.

    So a few wins among many ties do not pass for proof, and ties alone do not prove two agents the same.
    """
    count, mean = len(differences), float(numpy.mean(differences))
    if count < 2:
        return Score(mean, (-1.0, 1.0))
    untied = differences[abs(differences) > 1e-12]
    usual = float(numpy.mean(untied**2)) if len(untied) else 1.0
    variance = (float(numpy.sum((differences - mean) ** 2)) + 2 * usual) / (count - 1)
    margin = _student(count - 1) * math.sqrt(variance / count)
    return Score(mean, (max(mean - margin, -1.0), min(mean + margin, 1.0)))


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t, to within 0.01."""
    return {1: 12.706, 2: 4.303}.get(freedom) or _Z + 2.3723 / freedom + 2.8225 / freedom**2 + 3.2 / freedom**3
