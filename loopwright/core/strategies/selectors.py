"""Picking a value out of a loop: the `metric`, `track`, `by` and `keep` options."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from loopwright.core.base.errors import LoopwrightError, hint
from loopwright.core.definitions.fields import computed, is_async
from loopwright.core.expressions.evaluate import NAMES
from loopwright.core.expressions.templates import expression
from loopwright.core.strategies.loop import Loop, names_of
from loopwright.core.values.copying import copy_value


class MetricError(LoopwrightError, ValueError):
    """A loop's metric is missing, or is not a usable number."""


def _is_key(selector: Any) -> bool:
    return isinstance(selector, str) and selector.isidentifier() and selector not in NAMES


def _checked(value: Any, info: ValidationInfo) -> Any:
    selector = value if _is_key(value) else computed(value, info)
    if is_async(selector):
        raise ValueError("this takes a plain function of `loop`, not an async one. Compute the value in a step")
    return selector


Selector = Annotated[str | Callable[[Loop], Any], PlainValidator(_checked)]
"""An expression, a function of `loop`, or the bare name of a key of the output."""


def label(selector: Selector) -> str:
    """What to call a selector in a message or a result."""
    return selector if isinstance(selector, str) else getattr(selector, "__name__", "metric").strip("<>")


def select(selector: Selector, loop: Loop) -> Any:
    """The selected value, which may still belong to the loop or the state."""
    if not isinstance(selector, str):
        return selector(loop)
    if selector == "output":
        return loop.output
    if not _is_key(selector):
        return expression(selector)(names_of(loop))
    return value_at(selector, loop.output)


def value_at(key: str, output: Any) -> Any:
    """An output's item or attribute of that name."""
    try:
        if type(output) is dict or isinstance(output, Mapping):
            return output[key]
        if not inspect.isroutine(value := getattr(output, key)):  # a text's `title` is a method, not data
            return value
    except (KeyError, AttributeError):
        pass
    advice = hint(key, map(str, output)) if isinstance(output, Mapping) else " Return a dict that has it."
    raise MetricError(f"the output, a {type(output).__name__}, has no {key!r}.{advice}")


def select_copy(selector: Selector, loop: Loop) -> Any:
    """The selected value, safe to keep. The loop's `output` already is."""
    value = select(selector, loop)
    return value if value is loop.output else copy_value(value)


def select_number(selector: Selector, loop: Loop) -> float:
    """The selected number, which is never NaN."""
    value = select(selector, loop)
    if type(value) not in (int, float) and isinstance(value, numbers.Integral):
        value = int(value)
    try:
        number = float(None if isinstance(value, str | bytes | complex) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        kind = "None" if value is None else f"a {type(value).__name__}"
        raise MetricError(f"{label(selector)} is {kind}, not a number: name a key that holds a number") from None
    except OverflowError:
        raise broke_down(selector, "too large", loop) from None
    if math.isnan(number):
        raise broke_down(selector, "NaN", loop)
    return value if type(value) is int else number


def select_finite(selector: Selector, loop: Loop) -> float:
    """The selected number, which is neither NaN nor infinite."""
    if math.isinf(number := select_number(selector, loop)):
        raise broke_down(selector, "infinite", loop)
    return number


def broke_down(selector: Selector, fault: str, loop: Loop) -> MetricError:
    """The error for a metric that is no longer a usable number."""
    return MetricError(f"{label(selector)} is {fault} in iteration {loop.iteration:,}: the computation broke down")
