"""A loop's evidence, for people."""

from __future__ import annotations

from typing import Any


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
