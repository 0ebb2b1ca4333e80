"""Other frameworks' agents as steps. A framework is imported only when one of its agents is given."""

from __future__ import annotations

import importlib
from typing import Any

from loopwright.core.api.agent import BaseAgent
from loopwright.core.base.errors import UsageError

__all__ = ["as_agent"]

_ADAPTERS = {
    "pydantic_ai:AbstractAgent": "pydantic_ai",
    "langgraph:Pregel": "langgraph",
    "google:BaseNode": "adk",
    "google:BaseAgent": "adk",
    "google:App": "adk",
}


def as_agent(agent: object, /, **options: Any) -> BaseAgent:
    """A Pydantic AI agent, a compiled LangGraph graph or a Google ADK agent, as a step.

    `options` are those that every agent has, such as `name`, `guards` and `timeout`. ADK's loop, sequential and
    parallel agents become ours, so a root loop also takes `until` and the like, and `overrides` gives options to the
    agents inside, by name: `overrides={"refine": {"until": "state.score > 8"}}`.
    """
    if isinstance(agent, BaseAgent):
        return agent.model_copy(update=options) if options else agent
    kinds = [f"{kind.__module__.partition('.')[0]}:{kind.__name__}" for kind in type(agent).__mro__]
    if adapter := next((_ADAPTERS[kind] for kind in kinds if kind in _ADAPTERS), None):
        adapted: BaseAgent = importlib.import_module(f"{__name__}.{adapter}").adapt(agent, **options)
        return adapted
    if "langgraph:StateGraph" in kinds:
        raise UsageError("this graph is not compiled: write as_agent(graph.compile())")
    raise UsageError(
        "as_agent takes a Pydantic AI agent, a compiled LangGraph graph or a Google ADK agent, "
        f"not a {type(agent).__name__}. For anything else, call it in a function, which is a step as it is"
    )
