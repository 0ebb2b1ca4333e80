"""An agent, prepared for being called."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from loopwright.core.definitions.definition import may_read
from loopwright.core.definitions.rate import Rate
from loopwright.core.definitions.retry import Retry

if TYPE_CHECKING:
    from loopwright.core.api.agent import BaseAgent
    from loopwright.core.api.context import Context


class Plan:
    """What the engine needs of an agent on every call, worked out once and quick to read."""

    def __init__(self, agent: BaseAgent) -> None:
        self.agent = agent
        self.name = agent.name
        self.leaf = agent.leaf
        self.execute: Callable[[Any, Context], Awaitable[Any]] = agent._entry()
        self.repeats = agent._repeats
        self.internal = agent._is_internal
        self.anonymous = agent._is_anonymous_sequence()
        self.foreign = not type(agent).execute.__module__.startswith("loopwright.") and not agent.leaf
        self.cache = agent.cache and agent.leaf
        self.repeatable = agent.repeatable
        self.retry = agent.retry if isinstance(agent.retry, Retry) else None
        self.rate: Rate | None = agent.__dict__.get("_pace")
        self.output_reads_input = may_read(agent.output_mapping, "input")
        templates = (agent.input_mapping, agent.output_mapping, agent.output_key)
        others = (agent.timeout, agent.retry, agent.fallback, agent.rate, agent.guards, agent.needs_approval)
        self.has_options = any(option is not None for option in templates) or any(others)
