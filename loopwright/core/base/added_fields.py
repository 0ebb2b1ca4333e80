"""Fields that Loopwright's classes gained after runs were first stored.

A field that has its default is left out of stored values and digests, so they match those made before it existed.
"""

from __future__ import annotations

from typing import Any

_DEFAULTS: dict[str, dict[str, Any]] = {
    "ToolResult": {"media": ()},
    "Observation": {"media": ()},
    "ModelRequest": {"thinking": None},
    "ModelResponse": {"model": None, "id": None, "cost": None},
    "Usage": {"by_model": {}},
    "FunctionAgent": {"spends": None, "process": False},
    "LoopAgent": {"accelerate": False},
    "LlmAgent": {"thinking": None, "handoffs": (), "max_handoffs": 10},
    "LlmJudge": {"thinking": None},
    "LoopResult": {"evidence": {}},
    "Result": {"evidence": {}, "wake_at": None},
    "Pending": {"expires_at": None, "refused": None, "answer_schema": None},
    "HumanAgent": {"expires": None, "default": None},
    "Progress": {"replayed": False, "evidence": {}},
    "GuardWarning": {"replayed": False},
    "ToolCallUpdate": {"denied": False},
    "Retrying": {"replayed": False},
}
ADDED_METHODS = {"evidence": ["memory"]}
"""The methods that definitions have gained, with their parameters."""


def fields_added_to(kind: type) -> dict[str, Any]:
    """The fields that `kind` itself has gained, with their defaults."""
    added = _DEFAULTS.get(kind.__name__)
    return added if added and kind.__module__.startswith("loopwright.") else {}


def unused_fields(value: Any, kind: type | None = None) -> list[str]:
    """The fields added to `kind` (by default the value's class) that `value` leaves at their defaults."""
    added = fields_added_to(kind or type(value))
    return [name for name, default in added.items() if getattr(value, name, ...) == default] if added else []
