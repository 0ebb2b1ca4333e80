"""A metric that has stopped changing."""

from __future__ import annotations

import itertools
import math
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from loopwright.conditions.metrics import NOT_SHRINKING, ROUNDING, distance, extrapolated, read_metric, size
from loopwright.core.definitions.added_members import added_method
from loopwright.core.definitions.fields import Count, Positive
from loopwright.core.strategies.condition import Condition, Outlook
from loopwright.core.strategies.loop import Loop
from loopwright.core.strategies.selectors import MetricError, Selector, label, select

_WINDOWS = {"distance": 2, "absolute": 2, "relative": 2, "moving_average": 10, "statistical": 30}
_LEAST_WINDOWS = {"moving_average": 3, "statistical": 8}
_SUBJECTS = {
    "distance": "estimated distance to its limit",
    "absolute": "change",
    "relative": "relative change",
    "moving_average": "change in its average",
    "statistical": "trend",
}
_REAL = (int, float, Fraction)
_RATE_SPAN = 10
"""How many changes the rate of convergence is estimated from."""
_WELL_ABOVE = 2
"""A method that bounds the change mentions a distance of more than this many tolerances."""


class Convergence(Condition):
    """True once `metric` (a number, an array or a text) has stopped changing, and `min_iterations` have finished.

    - `distance`: the estimated distance to the limit has been within `tolerance` for `window` (2) iterations.
    - `absolute`: each of the last `window` (2) changes is within `tolerance`.
    - `relative`: the same, with each change as a share of the metric's size.
    - `moving_average`: the mean of `window` (10) values has stayed within `tolerance` for `window` iterations.
    - `statistical`: for `window` (30) iterations, neither the last `window` values nor the latter half of the run has
      had a significant trend that is larger than `tolerance`.

    An array's change is the norm of the difference. A text's runs from 0 (the same) to 1 (nothing in common).
    """

    _only_computes: ClassVar[bool] = True

    metric: Selector = Field(default="output", kw_only=False)
    tolerance: float = Field(default=1e-6, ge=0, allow_inf_nan=False)
    method: Literal["absolute", "relative", "moving_average", "statistical", "distance"] = "absolute"
    window: Positive | None = None
    min_iterations: Count = 0

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        if self._window < (least := _LEAST_WINDOWS.get(self.method, 1)):
            raise ValueError(f"the {self.method} method needs a `window` of at least {least}")
        return self

    @cached_property
    def _window(self) -> int:
        return self.window or _WINDOWS[self.method]

    @cached_property
    def _streak_needed(self) -> int:
        # One look can pass by luck. The moving average's change already spans a window of looks.
        return 1 if self.method == "moving_average" else self._window

    def initialize(self) -> Any:
        return {
            "seen": 0,
            "values": [],
            "changes": [],
            "streak": 0,  # how many of the latest changes passed
            "objection": "",  # why the last did not, though within the tolerance
            "text_steps": [],
            "blocks": [],
            "block_size": 1,
        }

    def observe(self, memory: Any, loop: Loop) -> None:
        if self.method == "distance":
            return self._observe_distance(memory, loop)
        values = memory["values"]
        values.append(read_metric(self.metric, loop, values[-1] if values else None))
        memory["seen"] += 1
        if isinstance(values[-1], str):
            change, objection = self._text_change(memory)
        elif self.method in ("absolute", "relative"):
            change, objection = self._step_change(values)
        else:
            change, objection = self._noisy_change(memory)
        if loop.accelerated:
            objection = self._residual_objection(memory, loop) or objection
        if change is not None:
            memory["changes"].append(change)
            del memory["changes"][:-_RATE_SPAN]
            memory["streak"] = memory["streak"] + 1 if change <= self.tolerance and not objection else 0
            memory["objection"] = objection

    async def holds(self, memory: Any, loop: Loop) -> bool:
        return bool(memory["streak"] >= self._streak_needed and loop.iteration >= self.min_iterations)

    def explain(self, memory: Any, loop: Loop, held: bool) -> str:
        name, last = label(self.metric), memory["values"] and memory["values"][-1]
        if not memory["changes"]:
            return f"{name} has too few values ({memory['seen']}) to tell whether it has converged."
        change = memory["changes"][-1]
        evidence = added_method(type(self), "evidence")(self, memory)
        if self.method == "statistical" and not change:
            figures = "it has no significant trend"
        elif self.method == "distance" and evidence.get("floor"):
            figures = f"rounding hides any distance below {evidence['floor']:.3g}, "
            figures += f"so the tolerance of {self.tolerance:g} is out of reach"
        elif self.method == "distance" and change == math.inf:
            figures = "its steps are not shrinking fast or steadily enough to show a limit"
        else:
            against = "within" if change <= self.tolerance else "above"
            figures = f"the {_SUBJECTS[self.method]} was {change:.3g}, "
            figures += f"{against} the tolerance of {self.tolerance:g}"
        if not held and change <= self.tolerance:
            streak = f"only for {memory['streak']} of {self._streak_needed} iterations in a row"
            early = f"min_iterations is {self.min_iterations:,}"
            figures += f", but {memory['objection'] or (streak if memory['streak'] < self._streak_needed else early)}"
        at = f" at {float(last):.6g}" if isinstance(last, _REAL) else ""
        outcome = "converged" if held else "had not converged"
        message = f"{name} {outcome}{at} after {loop.iteration:,} iterations: {figures}."
        left = evidence["distance"] or 0
        if held and self.method != "distance" and left > _WELL_ABOVE * self._in_units(self.tolerance, last):
            message += f' It is still about {left:.2g} from its limit: method="distance" would go on.'
        return message

    def evidence(self, memory: Any) -> dict[str, Any]:
        """The estimated `distance` to the limit and the `rate` at which a plain iteration shrinks it, or None for each.

        `floor` is there when rounding hides distances as small as the tolerance.
        """
        if "limit" not in memory:
            changes = memory["changes"] if self.method in ("absolute", "relative") else []
            left, rate = (
                extrapolated(memory["values"][-3:], changes) if changes or self._is_smooth(memory) else (None, None)
            )
            return {"distance": left, "rate": rate}
        left, rate, floor = (memory["limit"][key] for key in ("distance", "rate", "floor"))
        hidden = {"floor": floor} if floor > self.tolerance else {}
        return {"distance": left if left < math.inf else None, "rate": rate, **hidden}

    def _is_smooth(self, memory: Any) -> bool:
        values = memory["values"][-_RATE_SPAN:]
        steps = [distance(old, new) for old, new in itertools.pairwise(values)]
        return len(values) > 3 and all(new < old for old, new in itertools.pairwise(steps))

    def _in_units(self, tolerance: float, value: Any) -> float:
        return tolerance * size(value) if self.method == "relative" and not isinstance(value, str) else tolerance

    def _observe_distance(self, memory: Any, loop: Loop) -> None:
        from loopwright.conditions import limits

        value = select(self.metric, loop)
        change = limits.follow(memory.setdefault("limit", limits.initial()), self.metric, value, loop, self.tolerance)
        memory["seen"] += 1
        memory["values"] = [float(value)] if isinstance(value, _REAL) else []
        memory["changes"] = [*memory["changes"][1 - _RATE_SPAN :], change]
        memory["streak"] = memory["streak"] + 1 if change <= self.tolerance else 0

    def _residual_objection(self, memory: Any, loop: Loop) -> str:
        """Extrapolated inputs can stall far from a fixed point, so what one plain step would change counts too."""
        from loopwright.conditions import limits

        if isinstance(value := memory["values"][-1], str):
            return ""
        limit = memory.setdefault("limit", limits.initial())
        limits.follow(limit, self.metric, value, loop, self.tolerance)
        is_small = limit["step"] <= self._in_units(self.tolerance, value)
        return "" if is_small else "an output still differs from its input"

    def _figures(self, memory: Any, loop: Loop) -> tuple[float | None, float | None] | None:
        last, changes = memory["values"] and memory["values"][-1], memory["changes"]
        change = float(changes[-1]) if changes and changes[-1] < math.inf else None
        return float(last) if isinstance(last, float | int) else None, change

    def outlook(self, memory: Any) -> Outlook:
        values, changes = memory["values"], memory["changes"]
        metric = float(values[-1]) if values and isinstance(values[-1], _REAL) else changes[-1] if changes else None
        metric = None if metric == math.inf else metric
        if memory["streak"]:
            remaining = self._streak_needed - memory["streak"]
        elif len(changes) > 1 and math.inf > changes[0] > changes[-1] > self.tolerance > 0:
            fall = (math.log(changes[0]) - math.log(changes[-1])) / (len(changes) - 1)
            if not fall:
                return Outlook(metric)
            remaining = math.ceil((math.log(changes[-1]) - math.log(self.tolerance)) / fall) + self._streak_needed - 1
        else:
            return Outlook(metric)
        return Outlook(metric, max(remaining, self.min_iterations - memory["seen"], 0))

    def _step_change(self, values: list[Any]) -> tuple[float | None, str]:
        del values[:-3]
        if len(values) < 2:
            return None, ""
        step = distance(values[-2], values[-1])
        if step > self.tolerance and self.method == "absolute":
            return step, ""
        scale = max(size(values[-2]), size(values[-1]))
        change = step / scale if step and self.method == "relative" else step
        # Small steps that do not shrink add up to any distance, unless they only go back and forth.
        rounding = ROUNDING * scale
        escapes = (
            change <= self.tolerance
            and len(values) == 3
            and step > max(distance(values[0], values[1]) - rounding, rounding)
            and distance(values[0], values[2]) > rounding
        )
        return change, NOT_SHRINKING if escapes else ""

    def _text_change(self, memory: Any) -> tuple[float | None, str]:
        if self.method == "statistical":
            raise MetricError(f"{label(self.metric)} is a text, which has no trend: use another `method`")
        values, steps = memory["values"], memory["text_steps"]
        if len(values) < 2:
            return None, ""
        span = self._window if self.method == "moving_average" else 1
        steps.append(distance(values.pop(0), values[0]))
        del steps[:-span]
        return sum(steps) / span if len(steps) == span else None, ""

    def _noisy_change(self, memory: Any) -> tuple[float | None, str]:
        from loopwright.conditions import trends

        values, span = memory["values"], self._window * (1 if self.method == "statistical" else 2)
        del values[:-span]
        past = self._latter_half(memory) if self.method == "statistical" else None
        if len(values) < span:
            return None, ""
        change = trends.wander(values, self._window) if past is None else max(map(trends.drift, (values, past)))
        return change, trends.irregularity(values, self.tolerance) if change <= self.tolerance else ""

    def _latter_half(self, memory: Any) -> list[Any]:
        """Add the last value to the run's history, and return the latter half of that.

        A slow trend hides in a short window's noise. So the whole run is kept too, as the means of a bounded number of
        equal blocks, which double in length when there are too many.
        """
        blocks, length = memory["blocks"], memory["block_size"]
        share = memory["values"][-1] / length
        blocks.append(share if (memory["seen"] - 1) % length == 0 else blocks.pop() + share)
        if memory["seen"] == length * 4 * self._window:
            blocks[:] = [first / 2 + second / 2 for first, second in zip(blocks[::2], blocks[1::2], strict=True)]
            length = memory["block_size"] = length * 2
        whole = memory["seen"] // length
        return list(blocks[max(min(whole // 2, whole - self._window), 0) : whole])
