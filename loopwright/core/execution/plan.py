"""An agent, prepared for being called."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from loopwright.core.definitions.callee import Callee
from loopwright.core.definitions.definition import may_read
from loopwright.core.definitions.fields import Rate
from loopwright.core.definitions.retry import Retry


class Plan:
    """What the engine needs of an agent on every call, worked out once and quick to read."""

    def __init__(self, agent: Callee) -> None:
        self.agent = agent
        self.name = agent.name
        self.leaf = agent.leaf
        self.execute: Callable[[Any, Any], Awaitable[Any]] = agent._entry()
        self.repeats = agent._repeats or agent._is_declared_loop()
        self.internal = agent._is_internal
        self.anonymous = agent._is_anonymous_sequence()
        self.is_user_composite = not type(agent).execute.__module__.startswith("loopwright.") and not agent.leaf
        self.cache = agent.cache and agent.leaf
        self.repeatable = agent.repeatable
        self.retry = agent.retry if isinstance(agent.retry, Retry) else None
        self.approval = agent._approval()
        self.rate: Rate | None = vars(agent).get("_pace")
        self.output_reads_input = may_read(agent.output_mapping, "input")
        templates = (agent.input_mapping, agent.output_mapping, agent.output_key)
        others = (agent.timeout, agent.retry, agent.fallback, agent.rate, agent.guards, agent.needs_approval)
        self.has_controls = any(others)
        self.has_options = self.has_controls or any(option is not None for option in templates)
