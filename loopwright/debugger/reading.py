"""Plain values as a report shows them: as text, as figures and as JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from loopwright.core.base.usage import Usage
from loopwright.store.codec.plain import compact_json

LONGEST = 20_000


def shown(value: Any, limit: int = LONGEST) -> str:
    """Text as it is and anything else as JSON, cut to about `limit` characters."""
    text = value if isinstance(value, str) else compact_json(value)
    if not isinstance(value, str) and 80 < len(text) <= limit:
        text = json.dumps(value, ensure_ascii=False, indent=2, default=str)
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit:,} more characters]"


def figure(value: Any) -> float | None:
    """`value` if it is a number. One that no float can hold counts as infinite."""
    if type(value) not in (int, float, Decimal, Fraction):
        return None
    try:
        number = float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except ValueError:  # a signalling NaN
        return math.nan
    return value if type(value) is int else number


def is_drawable(value: float | None) -> bool:
    """Whether a chart can show it. A margin is left for the arithmetic of an axis."""
    return value is not None and abs(value) < 1e300


def totals(usage: Usage) -> dict[str, Any]:
    """Usage as plain JSON, without its split by agent."""
    return {field.name: getattr(usage, field.name) for field in dataclasses.fields(usage) if field.compare}


def to_json(value: Any) -> bytes:
    """JSON that is safe inside a script element."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c").encode("utf-8", "backslashreplace")
