"""Agents that are driven by a language model, their tools, and conditions on their turns."""

from loopwright.llm.agent import LlmAgent
from loopwright.llm.complexity import needs_tools
from loopwright.llm.conditions import FinishReason, MessageCount, TextMarker, ToolCalled
from loopwright.llm.hooks import Blocked
from loopwright.llm.memory import WorkingState
from loopwright.llm.toolbox import exit_loop, stop, tool
from loopwright.llm.tools import Tool
from loopwright.llm.toolset import Toolset
from loopwright.llm.turn_taking import Step
from loopwright.llm.turns import Observation, Turn

__all__ = [
    "Blocked",
    "FinishReason",
    "LlmAgent",
    "MessageCount",
    "Observation",
    "Step",
    "TextMarker",
    "Tool",
    "ToolCalled",
    "Toolset",
    "Turn",
    "WorkingState",
    "exit_loop",
    "needs_tools",
    "stop",
    "tool",
]
