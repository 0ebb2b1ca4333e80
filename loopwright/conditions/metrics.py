"""A metric as convergence sees it (a number, an array or a text), and the distance between two."""

from __future__ import annotations

import cmath
import itertools
import numbers
import re
import sys
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.selectors import MetricError, Selector, broke_down, label, select

ROUNDING = 4 * sys.float_info.epsilon
"""Differences below this share of a value are the arithmetic's, not the metric's."""
NOT_SHRINKING = "its steps are not shrinking"
_WORD = re.compile(r"[^\W\u2e80-\ud7ff]+|\S")  # Chinese and Japanese have no spaces, so each character is a word


def read_metric(selector: Selector, loop: Loop, previous: Any) -> Any:
    """The metric, finite, shaped like `previous` if there is one, and the caller's own to keep."""
    raw = select(selector, loop)
    if type(raw) is float and type(previous) is float and cmath.isfinite(raw):
        return raw
    value = raw if type(raw) in (float, int, str) else _converted(raw)
    if value is None:
        kind = "None" if raw is None else f"a {type(raw).__name__}"
        keys = f", such as {', '.join(map(repr, itertools.islice(raw, 5)))}" if isinstance(raw, Mapping) and raw else ""
        raise MetricError(
            f"{label(selector)} is {kind}, and convergence needs a number, an array of numbers or a text: "
            f"give a `metric` that names one{keys}"
        )
    if (fault := _fault(value)) is not None:
        raise broke_down(selector, fault, loop)
    if previous is not None and _shape(previous) != _shape(value):
        raise MetricError(
            f"{label(selector)} changed from {_shape(previous)} to {_shape(value)} in iteration {loop.iteration:,}: "
            "convergence needs one shape throughout"
        )
    return value


def size(value: Any) -> float:
    """A number's absolute value, or an array's Euclidean norm."""
    if not hasattr(value, "shape"):
        return float(abs(value))
    magnitudes = abs(value)
    largest = float(magnitudes.max())  # dividing by it keeps the squares from overflowing or vanishing
    return largest and largest * float(((magnitudes / largest) ** 2).sum()) ** 0.5


def distance(old: Any, new: Any) -> float:
    """The size of the difference. For texts it runs from 0 (the same) to 1 (no two adjacent words in common)."""
    if not isinstance(new, str):
        return 2 * size(new / 2 - old / 2) if hasattr(new, "shape") else size(new - old)
    if old == new:
        return 0.0
    before, after = _word_pairs(old), _word_pairs(new)
    total = before.total() + after.total()
    return max(total - 2 * (before & after).total(), 1) / total  # a change of spacing alone still counts


def extrapolated(values: list[Any], changes: list[float]) -> tuple[float | None, float | None]:
    """A rough distance to the limit and rate of approach, from three values and the changes up to them, if any."""
    if len(values) < 3 or isinstance(values[-1], str):
        return None, None
    before, step = distance(values[0], values[1]), distance(values[1], values[2])
    if not step:
        return 0.0, None
    if before - step <= ROUNDING * size(values[2]):
        return None, None
    left = step * (step / size((values[2] - values[1]) - (values[1] - values[0])))  # Aitken's, with norms
    if len(changes) > 3 and all(old > new > 0 for old, new in itertools.pairwise(changes)):
        # On a sublinear approach the time constant grows steadily, and so there is further to go.
        first, last = (old / (old - new) for old, new in (changes[:2], changes[-2:]))
        if 0 < (slowing := (last - first) / (len(changes) - 2)) < 1:
            left /= 1 - slowing
    return left, step / before


def _word_pairs(text: str) -> Counter[tuple[str, str]]:
    return Counter(itertools.pairwise(["", *_WORD.findall(text), ""]))


def _converted(value: Any) -> Any:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Fraction) or (isinstance(value, Decimal) and value.is_finite()):
        return Fraction(value)  # as floats, values that differ after 16 digits would pass for equal
    if isinstance(value, numbers.Number):
        number: Any = value
        return complex(number) if number.imag else float(number.real)
    if not (isinstance(value, list | tuple) or hasattr(value, "__array__")):
        return None
    import numpy

    try:
        array = numpy.asarray(value)
    except ValueError:  # rows of different lengths
        return None
    if array.dtype.kind not in "biufc" or not array.size:
        return None
    array = array.astype(complex if array.dtype.kind == "c" else float)  # a copy, where integers cannot wrap round
    return array if array.ndim else array.item()


def _fault(value: Any) -> str | None:
    if isinstance(value, str):
        return None
    if hasattr(value, "shape"):
        value = float(abs(value).max())
    if type(value) in (int, Fraction):
        return "too large" if int(value).bit_length() > 1022 else None
    return None if cmath.isfinite(value) else "NaN" if cmath.isnan(value) else "infinite"


def _shape(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"an array of shape {value.shape}"
    return "a text" if isinstance(value, str) else "a number"
