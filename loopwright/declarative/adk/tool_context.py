"""The part of ADK's `ToolContext` that tools are given, with no need for ADK itself."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from loopwright.core.state.view import State

_CONTEXT_TYPE = re.compile(r"\b(Tool|Callback)?Context\b")


@dataclass(slots=True)
class Actions:
    """What a tool asks for. Setting anything else raises, so that no request is ignored."""

    escalate: bool | None = None
    skip_summarization: bool | None = None
    transfer_to_agent: str | None = None


@dataclass(slots=True)
class ToolContext:
    """What a tool gets as `tool_context`."""

    state: State
    agent_name: str
    function_call_id: str
    invocation_id: str
    actions: Actions = field(default_factory=Actions)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"tool_context.{name} is not carried over from ADK. There are {', '.join(self.__slots__)}")


def context_name(function: Callable[..., Any]) -> str | None:
    """The parameter that takes the `ToolContext`, if there is one."""
    parameters = inspect.signature(function).parameters
    name = next((p.name for p in parameters.values() if _is_context_type(p.annotation)), "tool_context")
    if "ctx" in parameters and name != "ctx":
        raise ValueError("the parameter `ctx` would be taken for the context: rename it, or hint it as a ToolContext")
    return name if name in parameters else None


def _is_context_type(hint: Any) -> bool:
    if isinstance(hint, str):
        return "ToolContext" in hint
    return "google.adk" in str(hint) and bool(_CONTEXT_TYPE.search(str(hint)))


def exit_loop(tool_context: ToolContext) -> None:
    """End the loop. Call this only when your instructions say to."""
    tool_context.actions.escalate = tool_context.actions.skip_summarization = True
