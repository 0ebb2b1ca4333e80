"""What a wait may be given: a span, a moment or the name of a signal."""

from __future__ import annotations

import datetime
import math
from typing import Any

from loopwright.core.definitions.fields import parse_seconds

_LAST_MOMENT = datetime.datetime(9999, 1, 1, tzinfo=datetime.UTC).timestamp()


def deadline_of(duration: Any, at: Any, now: float) -> float | None:
    """The Unix time that a span or a moment stands for, or raise `ValueError`."""
    if duration is not None and at is not None:
        raise ValueError("give `duration` or `at`, not both")
    if duration is not None:
        try:
            seconds = float(parse_seconds(duration))
        except (TypeError, ValueError):
            seconds = math.nan
        if not 0 <= seconds < _LAST_MOMENT - now:
            raise ValueError(f"`duration` takes seconds from 0 up, or a span such as 30s, 2h or 3d, not {duration!r}")
        return now + seconds
    if at is None:
        return None
    try:
        moment = datetime.datetime.fromisoformat(at.strip()) if isinstance(at, str) else at
    except ValueError:
        moment = None
    if not isinstance(moment, datetime.datetime) or moment.utcoffset() is None:
        raise ValueError(f"`at` takes a moment with its time zone, such as 2030-01-31T09:00:00+01:00, not {at!r}")
    return min(moment.timestamp(), _LAST_MOMENT)


def signal_name(name: Any) -> str:
    """`name`, or raise `ValueError`."""
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"a signal's name is text that is not empty, not {name!r}")
    return name
