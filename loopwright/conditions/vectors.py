"""Numbers, arrays, and lists and dicts of them, as flat vectors of real numbers."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy

NOISE = 8
"""How many roundings a step's own error is taken to be."""
_EPSILON = sys.float_info.epsilon
_INDEPENDENT = 1e-7
"""The least share of a column that must lie outside the span of those before it."""


class Flat(NamedTuple):
    """A value's numbers, a description of where they were, and the relative rounding error of each."""

    vector: Any
    layout: str
    precision: Any

    @property
    def rounding(self) -> float:
        """The size of the error that rounding each number once can make."""
        return norm(self.vector * self.precision)

    @property
    def is_finite(self) -> bool:
        """Whether no number is NaN or infinite."""
        return bool(numpy.isfinite(self.vector).all())


def flatten(value: Any) -> Flat | None:
    """A copy of the value's numbers, or None if it holds anything else, or nothing."""
    vectors, places, precisions = [], [], []
    for place, leaf in _leaves(value, ""):
        try:
            array = numpy.asarray(leaf)
            array = array.astype(float) if array.dtype.kind == "O" and isinstance(leaf, numbers.Number) else array
        except (ValueError, OverflowError):
            return None
        if (kind := array.dtype.kind) not in "biufc":
            return None
        vectors.append(array.astype(complex if kind == "c" else float).ravel().view(float))
        places.append(f"{place} {'complex ' * (kind == 'c')}{array.shape or 'number'}".strip())
        precision = max(float(numpy.finfo(array.dtype).eps), _EPSILON) if kind in "fc" else 0.0
        precisions.append(numpy.full(len(vectors[-1]), precision))
    if not sum(map(len, vectors)):
        return None
    return Flat(numpy.concatenate(vectors), ", ".join(places), numpy.concatenate(precisions))


def can_rebuild(value: Any) -> bool:
    """Whether `rebuild` keeps the types of a value that `flatten` takes."""
    kinds = (int, float, complex, numpy.ndarray, numpy.number, numpy.bool_)
    return all(isinstance(leaf, kinds) for _, leaf in _leaves(value, ""))


def rebuild(like: Any, vector: Any) -> Any:
    """The vector in the form of `like`. Whole numbers stay as they are there, since they may count or index."""
    position = 0

    def fill(part: Any) -> Any:
        nonlocal position
        if isinstance(part, Mapping):
            filled = {key: fill(part[key]) for key in sorted(part, key=repr)}
            return {key: filled[key] for key in part}
        if isinstance(part, list | tuple):
            items = [fill(item) for item in part]
            return items if isinstance(part, list) else getattr(part, "_make", tuple)(items)
        array = numpy.array(part)
        start, position = position, position + array.size * (2 if array.dtype.kind == "c" else 1)
        if array.dtype.kind in "fc":
            array.flat[:] = numpy.array(vector[start:position]).view(complex if array.dtype.kind == "c" else float)
        return array if isinstance(part, numpy.ndarray) else type(part)(array.item())

    return fill(like)


def norm(vector: Any) -> float:
    """The Euclidean norm, also where its square would overflow or vanish."""
    plain = math.sqrt(numpy.vdot(vector, vector))
    if 1e-150 < plain < 1e150 or not 0 < (largest := float(abs(vector).max())) < numpy.inf:
        return plain
    return largest * norm(vector / largest)


def secants(causes: list[Any], effects: list[Any], noise: float) -> tuple[Any, Any] | None:
    """The latest changes in `causes` as orthonormal columns, and the changes in `effects` that go with those.

    Changes are taken from the newest back, for as long as each adds a direction that stands clear of `noise`.
    """
    basis, images = numpy.empty((len(causes), len(causes[0]))), numpy.empty((len(causes), len(effects[0])))
    count = 0
    for index in range(len(causes) - 1, 0, -1):
        cause, effect = causes[index] - causes[index - 1], effects[index] - effects[index - 1]
        whole = norm(cause)
        for _ in range(2):  # one pass of Gram-Schmidt leaves nearly parallel columns far from orthogonal
            shares = basis[:count] @ cause
            cause, effect = cause - shares @ basis[:count], effect - shares @ images[:count]
        if (length := norm(cause)) <= max(_INDEPENDENT * whole, noise):
            break
        basis[count], images[count] = cause / length, effect / length
        count += 1
    return (basis[:count].T, images[:count].T) if count and numpy.isfinite(images[:count]).all() else None


def multipliers(basis: Any, images: Any) -> Any:
    """What a plain iteration multiplies each mode by, given the `secants` from residuals to outputs."""
    gains = numpy.linalg.eigvals(basis.T @ images)  # m / (m - 1), for a mode that is multiplied by m
    return gains / (gains - 1)


def _leaves(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key in sorted(value, key=repr):
            yield from _leaves(value[key], f"{place}[{key!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{place}[{index}]")
    else:
        yield place, value
