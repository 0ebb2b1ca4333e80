"""The events that `agent.stream` yields."""

from loopwright.core.base.events import (
    AgentFailed,
    AgentFinished,
    AgentStarted,
    Event,
    GuardWarning,
    Progress,
    Question,
    Retrying,
    RunFinished,
    RunStarted,
    TextDelta,
    ThinkingDelta,
    ToolCallUpdate,
)

__all__ = [
    "AgentFailed",
    "AgentFinished",
    "AgentStarted",
    "Event",
    "GuardWarning",
    "Progress",
    "Question",
    "Retrying",
    "RunFinished",
    "RunStarted",
    "TextDelta",
    "ThinkingDelta",
    "ToolCallUpdate",
]
