"""The figures behind a stop."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable
from typing import Any

from loopwright.core.definitions.added_members import added_method


def merged_evidence(conditions: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """That of several conditions, each with its memory. If two share a key, the second's keys end in `_2`."""
    merged: dict[str, Any] = {}
    for condition, memory in conditions:
        own = numbered = _evidence(condition, memory)
        number = 1
        while not merged.keys().isdisjoint(numbered):
            number += 1
            numbered = {f"{key}_{number}": value for key, value in own.items()}
        merged |= numbered
    return merged


def _evidence(condition: Any, memory: Any) -> dict[str, Any]:
    """A copy in plain JSON, with None for a number that is not finite."""
    kind: type = type(condition)
    try:
        figures = added_method(kind, "evidence")(condition, memory)
        if isinstance(figures, dict):
            if all(type(key) is str and type(value) is int for key, value in figures.items()):
                return dict(figures)  # a short inner loop would feel the cost of the round trip
            return dict(json.loads(json.dumps(figures, default=lambda x: x.tolist()), parse_constant=lambda _: None))
    except Exception as error:  # it only describes a result, so it must not cost one
        logging.getLogger("loopwright").warning("%s.evidence gave no JSON figures: %r", kind.__name__, error)
    return {}
