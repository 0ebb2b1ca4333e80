"""Running statistics, in constant space."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from pydantic import Field, TypeAdapter, ValidationInfo, field_validator

from loopwright.core.strategies.accumulator import Accumulator
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.selectors import Selector, broke_down, label, select_finite


class Statistical(Accumulator):
    """`count`, `sum`, `mean`, `min`, `max`, `variance` and `stdev` (of a sample), by tracked name.

    `track` is one selector, a list of them, or a dict that names them. A figure that needs more values is None.
    """

    _changes_output: ClassVar[bool] = False

    track: Selector | Sequence[Selector] | Mapping[str, Selector] = Field(default="output", kw_only=False)

    @field_validator("track", mode="plain")
    @classmethod
    def _check_track(cls, value: Any, info: ValidationInfo) -> Any:
        kind = dict[str, Selector] if isinstance(value, Mapping) else list[Selector]
        listed = value if isinstance(value, Mapping | list | tuple) else [value]
        track: Any = TypeAdapter(kind).validate_python(listed, context=info.context)
        if not track or len(set(map(label, track))) < len(track):
            raise ValueError("track at least one value, each under its own name: a dict can give them names")
        return track

    @cached_property
    def _tracked(self) -> dict[str, Selector]:
        if isinstance(self.track, Mapping):
            return dict(self.track)
        return {label(item): item for item in (self.track if isinstance(self.track, list) else [self.track])}  # type: ignore[arg-type,misc]

    def initialize(self) -> Any:
        return {name: [0, 0, 0, 0, 0.0, 0.0, None, None] for name in self._tracked}

    def accumulate(self, total: Any, output: Any, loop: Loop) -> Any:
        for name, selector in self._tracked.items():
            value = select_finite(selector, loop)
            count, summed, lost, origin, mean, squares, low, high = total[name]
            if not count:
                origin = low = high = value
            # Neumaier's sum keeps the digits that addition drops. Welford's update, on the distance from the first
            # value, avoids subtracting large and nearly equal numbers.
            grown = summed + value
            lost += (summed - grown) + value if abs(summed) >= abs(value) else (value - grown) + summed
            step = (value - origin) - mean
            mean += step / (count + 1)
            squares += step * ((value - origin) - mean)
            if not math.isfinite(grown + squares):
                raise broke_down(selector, "too large", loop)
            total[name] = [count + 1, grown, lost, origin, mean, squares, min(low, value), max(high, value)]
        return total

    def finalize(self, total: Any) -> Any:
        return {name: _figures(*sums) for name, sums in total.items()}


def _figures(
    count: int, summed: float, lost: float, origin: float, mean: float, squares: float, low: Any, high: Any
) -> dict[str, Any]:
    variance = squares / (count - 1) if count > 1 else None
    return {
        "count": count,
        "sum": summed + lost,
        "mean": (summed + lost) / count if count else None,
        "min": low,
        "max": high,
        "variance": variance,
        "stdev": None if variance is None else math.sqrt(variance),
    }
