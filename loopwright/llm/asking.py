"""How an `LlmAgent` asks its model and reads the answer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from loopwright.core.base.messages import Message
from loopwright.core.base.model import ModelRequest, ToolSpec
from loopwright.core.definitions.added_members import added_option
from loopwright.models.call import model_call
from loopwright.models.structured import Structured

if TYPE_CHECKING:
    from loopwright.llm.agent import LlmAgent


class Asker:
    """Built once for an agent, and shared by its executions."""

    def __init__(self, agent: LlmAgent) -> None:
        self._agent = agent
        self.form = None if agent.output_type in (None, str) else Structured(agent.output_type)
        self.model_call = model_call(cache=agent.cache, version=agent.version, repeatable=agent.repeatable)

    def request(
        self, messages: list[Message], instructions: str, tools: Sequence[ToolSpec], *, only_answer: bool
    ) -> ModelRequest:
        """With `only_answer`, the model may call no tool and is held to the output's schema."""
        agent, schema = self._agent, self.form.schema if only_answer and self.form else None
        choice: Literal["auto", "none"] = "none" if only_answer and tools else "auto"
        options = agent.temperature, agent.max_tokens, agent.settings, added_option(agent, "thinking")
        return ModelRequest(messages, instructions, tools, choice, schema, *options)

    def read_answer(self, text: str) -> Any:
        """The agent's output for `text`, or raise `ValueError`."""
        return text if self.form is None else self.form.read(text)
