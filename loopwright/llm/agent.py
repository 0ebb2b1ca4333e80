"""`LlmAgent`: its definition, its requests, and the checks around its work."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, ValidationError, model_validator

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError, hint
from loopwright.core.base.media import labelled, media_in, warn_of_lost_media
from loopwright.core.base.messages import Message, content_of, user_message
from loopwright.core.base.model import ModelRequest, ModelResponse, ThinkingLevel, ToolSpec
from loopwright.core.definitions.added_members import added_option
from loopwright.core.definitions.fields import Code, Count, Function, PlainFunction, Positive
from loopwright.core.definitions.output_types import OutputType, adapter_for, problems_in
from loopwright.core.execution import telemetry
from loopwright.core.execution.inspection import report_as_one_step
from loopwright.core.expressions.templates import TextTemplate
from loopwright.core.strategies.condition import parts_of
from loopwright.core.values.conversion import as_content
from loopwright.llm.conditions import ToolCalled
from loopwright.llm.conversation import History, read_history
from loopwright.llm.dumped_messages import is_conversation
from loopwright.llm.hooks import checked, checked_content
from loopwright.llm.tool_loop import ToolLoop
from loopwright.llm.toolbox import Toolbox, ToolLike
from loopwright.models.call import Ask, ask_until_valid, is_bad_reply, model_call, require_whole
from loopwright.models.resolve import ModelChoice
from loopwright.models.structured import Structured
from loopwright.workflows.loop import Until


class LlmAgent(BaseAgent):
    """Asks a model, runs the tools that it calls, and gives its final answer: text, or a value of `output_type`.

    `instructions` and `prompt` are templates, and `history` is a list of messages or an expression that gives one.
    An input that is a list of messages is a conversation to continue. With no tools, history or other option that
    needs turns, the agent makes one request and is not a loop.
    """

    _repeats: ClassVar[bool] = True

    model: ModelChoice = Field(default=None, kw_only=False)
    instructions: TextTemplate = ""
    prompt: TextTemplate = "${input}"
    output_type: OutputType = None
    output_retries: Count = 2
    temperature: float | None = Field(default=None, ge=0)
    max_tokens: Positive | None = None
    thinking: ThinkingLevel = None
    settings: dict[str, Any] = Field(default_factory=dict)

    tools: Annotated[Sequence[ToolLike], AfterValidator(tuple)] = ()
    tool_concurrency: Positive = 8
    max_result_chars: Positive | None = 20_000
    reducers: dict[str, PlainFunction] = Field(default_factory=dict)

    until: Until = None
    verify: Function | None = None
    max_turns: Positive | None = 20
    closing_answer: bool = False
    max_repeats: int | None = Field(default=3, ge=2)
    max_failed_turns: Positive | None = 3
    checkpoint_interval: Positive | None = None

    memory: Literal["conversation", "state"] = "conversation"
    history: History = None
    max_history_tokens: Positive | None = None
    working_state: Code = None
    prepare_step: Function | None = None
    on_step: Function | None = None

    check_input: Function | None = None
    check_output: Function | None = None
    before_tool: Function | None = None
    after_tool: Function | None = None

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        state = self.working_state
        if state is not None and not (isinstance(state, BaseModel) or BaseModel in getattr(state, "__mro__", ())):
            raise ValueError("`working_state` is a pydantic model, or the class of one whose fields have defaults")
        if self.memory == "conversation" and state is not None:
            raise ValueError('`working_state` needs memory="state"')
        if self.memory == "state" and (self.history is not None or self.max_history_tokens is not None):
            raise ValueError('memory="state" sends no history: drop `history` and `max_history_tokens`')
        return self

    async def execute(self, input: Any, ctx: Context) -> Any:
        asker, opening = self._asker, await self._opening(input, ctx)
        if self.check_output is not None:
            ctx.set_partial(lambda: None)  # what the check has not passed must not come out as the work so far
        if media := media_in(given := as_content(ctx.render(self.instructions, input))):
            raise ValueError(f"`instructions` take only text, and hold {media[0]!r}: put that in the `prompt`")
        parts = labelled(warn_of_lost_media(given)), asker.form.instructions if asker.form else ""
        instructions = "\n\n".join(filter(None, parts))
        if self._has_loop() or is_conversation(input):
            async with contextlib.AsyncExitStack() as stack:
                toolbox = await Toolbox.open(self.tools, ctx, stack)
                self._require_awaited_tools(toolbox.by_name())
                loop = ToolLoop(self, asker, ctx, opening, instructions, toolbox)
                output = await loop.run()
            if loop.turns and (answer := loop.turns[-1].answer) is not None:
                output = await self._output_from(answer, ctx)
        else:
            ask = Ask(self.model, asker.request(opening, instructions, (), only_answer=True), self._read_reply)
            retries = self.output_retries if asker.form else 0
            reply = await ask_until_valid(ctx, asker.model_call, ask, retries, is_bad_reply)
            output = await self._output_from(reply.message.text, ctx)
        output = await self._checked(output, ctx)
        report_as_one_step(ctx)
        return output

    async def _checked(self, output: Any, ctx: Context) -> Any:
        result = await checked(ctx, "check_output", self.check_output, output)
        if self._asker.form is None or self.check_output is None or (result is None and output is None):
            return result
        try:
            return adapter_for(self.output_type).validate_python(result)
        except ValidationError as error:
            problem = f"`check_output` returned {result!r:.80}, which is not of the `output_type`"
            raise TypeError(f"{problem} ({problems_in(error)}). To give a reason, raise Blocked") from None

    async def _opening(self, input: Any, ctx: Context) -> list[Message]:
        """The conversation before the first turn."""
        prompt = ctx.render(self.prompt, input)
        messages = read_history(ctx.evaluate(self.history, input) if isinstance(self.history, str) else self.history)
        if is_conversation(prompt):
            messages += read_history(prompt)
        elif prompt is not None and labelled(content := as_content(prompt)).strip():
            messages.append(user_message(warn_of_lost_media(content)))
        if not messages or messages[-1].role == "assistant":
            raise ValueError("there is nothing to ask: give the agent an input or a `prompt`")
        if self.memory == "state" and len(messages) > 1:
            raise ValueError('memory="state" takes one task, not a conversation')
        if self.check_input is not None and messages[-1].role == "user":
            ctx.set_partial(lambda: None)
            content = content_of(messages[-1].parts)
            messages[-1] = user_message(await checked_content(ctx, "check_input", self.check_input, content=content))
            ctx.set_partial(None)
        return messages

    def _require_awaited_tools(self, tools: dict[str, Any]) -> None:
        for condition in parts_of(self.until):
            if isinstance(condition, ToolCalled) and condition.name not in tools:
                raise UsageError(
                    f"`until` waits for {condition.name!r}, which is no tool.{hint(condition.name, tools)}"
                )

    def _read_reply(self, response: ModelResponse) -> Any:
        require_whole(response)
        if response.message.calls or not response.message.text.strip():
            raise ValueError("it calls a tool, and the agent has none" if response.message.calls else "it has no text")
        return self._asker.read_answer(response.message.text)

    async def _output_from(self, answer: str, ctx: Context) -> Any:
        asker = self._asker
        return answer if asker.form is None else await ctx.records.pin("output", lambda: asker.read_answer(answer))

    @cached_property
    def _asker(self) -> Asker:
        return Asker(self)

    def _has_loop(self) -> bool:
        options = (self.until, self.verify, self.history, self.prepare_step, self.on_step)
        return bool(self.tools) or self.memory == "state" or any(option is not None for option in options)

    def _has_leaf_options(self) -> bool:
        return True

    def _span(self, ctx: Context, input: Any) -> telemetry.SpanSpec:
        return telemetry.agent_span(self.name)


class Asker:
    """How an agent asks its model and reads the answer. It is built once, and shared by its executions."""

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
