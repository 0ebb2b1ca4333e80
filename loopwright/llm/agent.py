"""`LlmAgent`: its definition."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from pydantic import Field

from loopwright.core import telemetry
from loopwright.core.agent import BaseAgent
from loopwright.core.context import Context
from loopwright.core.fields import Count, Positive
from loopwright.core.messages import Message
from loopwright.core.model import ModelRequest, ModelResponse
from loopwright.core.output_types import OutputType
from loopwright.core.templates import TextTemplate, as_text, render
from loopwright.models.call import Ask, ask_until_valid, is_bad_reply, model_call, require_whole
from loopwright.models.choice import ModelChoice
from loopwright.models.structured import Structured


class LlmAgent(BaseAgent):
    """Asks a model, and gives its text or a value of `output_type`. `instructions` and `prompt` are templates."""

    model: ModelChoice = Field(default=None, kw_only=False)
    instructions: TextTemplate = ""
    prompt: TextTemplate = "${input}"
    output_type: OutputType = None
    output_retries: Count = 2
    temperature: float | None = Field(default=None, ge=0)
    max_tokens: Positive | None = None
    settings: dict[str, Any] = Field(default_factory=dict)

    async def execute(self, input: Any, ctx: Context) -> Any:
        names, form = ctx._names(input), self._form
        prompt = render(self.prompt, names)
        if prompt is None or prompt == "":
            raise ValueError("there is nothing to ask: give the agent an input or a `prompt`")
        instructions = [as_text(render(self.instructions, names)), form.instructions if form else ""]
        request = ModelRequest(
            [Message.user(as_text(prompt))],
            "\n\n".join(filter(None, instructions)),
            output_schema=form.schema if form else None,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            settings=self.settings,
        )
        ask = Ask(self.model, request, self._read)
        retries = self.output_retries if form else 0
        return self._read(await ask_until_valid(ctx, self._model_call, ask, retries, is_bad_reply))

    def _read(self, response: ModelResponse) -> Any:
        require_whole(response)
        if not (text := response.message.text).strip():
            raise ValueError("it has no text")
        return text if self._form is None else self._form.read(text)

    @cached_property
    def _form(self) -> Structured | None:
        return None if self.output_type in (None, str) else Structured(self.output_type)

    @cached_property
    def _model_call(self) -> BaseAgent:
        return model_call(cache=self.cache, version=self.version, repeatable=self.repeatable)

    def _has_leaf_options(self) -> bool:
        return True

    def _span(self, ctx: Context, input: Any) -> telemetry.SpanSpec:
        return telemetry.agent_span(self.name)
