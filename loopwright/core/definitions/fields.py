"""Types of field that many definitions share."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo

from loopwright.core.base.errors import hint
from loopwright.core.base.usage import FIGURES, Usage
from loopwright.core.expressions.templates import expression

_PYTHON_FILE = r"(?:[A-Za-z]:(?=[\\/]))?[^\s:][^:\n]*\.py"
REFERENCE = re.compile(rf"(?:{_PYTHON_FILE}|[^\s:()\[\]{{}}'\"][^:()\[\]{{}}'\"\n]*(?<! )):[A-Za-z_][\w.]*")
"""How a workflow file names Python code, as in `steps.py:train`."""
SECONDS_IN = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
SECONDS_IN |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}


def resolved(value: Any, context: Any) -> Any:
    """`value`, or the code that it names. Only a loader resolves names, by passing `resolve` as validation context."""
    if context and isinstance(value, str) and REFERENCE.fullmatch(value):
        return context["resolve"](value)
    return value


def _resolved(value: Any, info: ValidationInfo) -> Any:
    return resolved(value, info.context)


def _function(value: Any, info: ValidationInfo) -> Any:
    value = resolved(value, info.context)
    if not callable(value):
        raise ValueError(f"expected a function (in a workflow file, write steps.py:name), not {value!r}")
    return value


def _plain_function(value: Any, info: ValidationInfo) -> Any:
    function = _function(value, info)
    if is_async(function):
        raise ValueError("this takes a plain function, not an async one. Do the waiting in a step")
    return function


def computed(value: Any, info: ValidationInfo) -> Any:
    """Check a field that takes an expression or a function."""
    value = resolved(value, info.context)
    if isinstance(value, str):
        expression(value)
    elif not callable(value):
        raise ValueError(f"expected an expression or a function, not {value!r}")
    return value


def parse_seconds(value: Any) -> Any:
    """Read a duration such as `30s`, `5min` or a timedelta as seconds. A number is left as it is."""
    if isinstance(value, str) and (match := re.fullmatch(r"\s*([\d.]+)\s*([a-z]+)\s*", value)):
        if not (unit := _seconds_in(match[2])):
            raise ValueError(f"unknown unit of time in {value!r}: use ms, s, min, h or d")
        return float(match[1]) * unit
    return value.total_seconds() if hasattr(value, "total_seconds") else _not_boolean(value)


def _seconds_in(unit: str) -> float | None:
    return SECONDS_IN.get(unit) or SECONDS_IN.get(unit.removesuffix("s"))


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {value}")
    return value


def _usage(value: Any) -> Usage | None:
    if isinstance(value, Mapping):
        for name in value:
            if name not in FIGURES:
                raise ValueError(f"a usage has no {name!r}.{hint(str(name), FIGURES)} It has {', '.join(FIGURES)}")
        value = Usage(**value)
    if value is None:
        return None
    if not isinstance(value, Usage):
        raise ValueError(f"expected a Usage, or its fields as in {{model_calls: 1, usd: 0.02}}, not {value!r}")
    for name in FIGURES:
        figure, kinds = getattr(value, name), (int, float) if name == "usd" else (int,)
        if not (name == "usd" and figure is None) and (type(figure) not in kinds or not 0 <= figure < math.inf):
            raise ValueError(f"{name} must be a {'whole ' * (name != 'usd')}number from 0 up, not {figure!r}")
    return value


class Rate:
    """A rate such as `500/min`. Copies of an agent share the object, and so the allowance."""

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"\s*(\d[\d_]*\.?\d*)\s*/\s*(\d+\.?\d*)?\s*([a-z]+)\s*", text)
        unit = match and _seconds_in(match[3])
        if not match or not unit or not float(match[1]):
            raise ValueError(f"{text!r} is not a rate. Write a number over a time, such as 500/min, 2/s or 1/10s")
        self.interval = float(match[2] or 1) * unit / float(match[1])

    def next_start(self, due: float, now: float) -> float:
        """When the start after one that was `due` may be.

        A slightly late wake-up keeps the schedule, so fast rates are reached. A long gap earns no burst.
        """
        return max(due, now - min(self.interval / 10, 0.002)) + self.interval


def is_async(function: Any) -> bool:
    """Whether calling `function` gives a coroutine."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def maybe_await(value: Any) -> Any:
    """What a user's function returned, awaited if need be."""
    return await value if hasattr(type(value), "__await__") else value


Code = Annotated[Any, BeforeValidator(_resolved)]
"""Any object, which a workflow file may name."""
Function = Annotated[Callable[..., Any], PlainValidator(_function)]
PlainFunction = Annotated[Callable[..., Any], PlainValidator(_plain_function)]
Computed = Annotated[str | Callable[..., Any], PlainValidator(computed)]
"""An expression or a function."""
if TYPE_CHECKING:
    Seconds = Any  # a checker has one type for a field, and this one takes "30s" or a timedelta but holds a float
else:
    Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(parse_seconds)]
Delay = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(parse_seconds)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Positive = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
Spends = Annotated[Usage | None, PlainValidator(_usage)]
