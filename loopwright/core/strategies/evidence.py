"""The figures behind a stop, as JSON and as text for people."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
from typing import Any

from loopwright.core.definitions.added_members import added_method
from loopwright.core.values.conversion import JsonConverter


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


class _Figures(JsonConverter):
    def _float(self, value: float) -> Any:
        return float(value) if math.isfinite(value) else None


def _evidence(condition: Any, memory: Any) -> dict[str, Any]:
    """A copy in plain JSON, with None for a number that is not finite."""
    kind: type = type(condition)
    try:
        figures = added_method(kind, "evidence")(condition, memory)
        if isinstance(figures, dict):
            if all(type(key) is str and type(value) is int for key, value in figures.items()):
                return dict(figures)  # a short inner loop would feel the cost of converting
            return dict(_Figures().data(figures))
    except Exception as error:  # it only describes a result, so it must not cost one
        logging.getLogger("loopwright").warning("%s.evidence gave no JSON figures: %r", kind.__name__, error)
    return {}


def evidence_rows(evidence: dict[str, Any]) -> list[tuple[str, str]]:
    """The name and a short text of each figure that is known."""
    return [(key.replace("_", " "), _text(value)) for key, value in evidence.items() if value not in (None, {}, [])]


def evidence_line(evidence: dict[str, Any]) -> str:
    """All the figures that are known, on one line."""
    return "; ".join(f"{name} {text}" for name, text in evidence_rows(evidence))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_text(item)}" for key, item in value.items())
    return f"{value:.6g}" if isinstance(value, float) else str(value)
