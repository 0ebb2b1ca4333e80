"""The `thinking` option of agents and judges."""

from __future__ import annotations

from typing import Any

from loopwright.core.base.model import ThinkingLevel


def thinking_of(definition: Any) -> ThinkingLevel:
    """The option's value. A subclass's own field of that name, with another type, is not the option."""
    level: ThinkingLevel = definition.thinking
    return level if type(definition).model_fields["thinking"].annotation == ThinkingLevel else None
