"""`LlmAgent`: its definition, its requests, and the checks around its work."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, Unpack, overload

from pydantic import AfterValidator, BaseModel, Field, PlainValidator, ValidationError, ValidationInfo, model_validator

from loopwright.core.api.agent import BaseAgent, children_of
from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError, hint
from loopwright.core.base.generic import Output
from loopwright.core.base.interrupts import Reason
from loopwright.core.base.media import labelled, media_in, warn_of_lost_media
from loopwright.core.base.messages import Message, content_of, user_message
from loopwright.core.base.model import ModelRequest, ModelResponse, ThinkingLevel, ToolSpec
from loopwright.core.definitions.added_members import added_option
from loopwright.core.definitions.fields import Code, Count, Function, PlainFunction, Positive
from loopwright.core.definitions.output_types import OutputType, adapter_for, problems_in
from loopwright.core.execution import telemetry
from loopwright.core.execution.inspection import item_of, report_as_one_step, session_of, stop_run
from loopwright.core.expressions.templates import TextTemplate
from loopwright.core.strategies.condition import parts_of
from loopwright.core.values.conversion import as_content
from loopwright.llm.conditions import ToolCalled
from loopwright.llm.conversation import History, read_history
from loopwright.llm.dispatch import Part
from loopwright.llm.dumped_messages import is_conversation
from loopwright.llm.handoffs import Handover, Team, check_team, members_of, relay, target_names, with_members
from loopwright.llm.hooks import checked, checked_content
from loopwright.llm.tool_loop import ToolLoop
from loopwright.llm.toolbox import Toolbox, ToolLike
from loopwright.models.call import Ask, ask_until_valid, is_bad_reply, model_call, require_whole
from loopwright.models.resolve import ModelChoice
from loopwright.models.structured import Structured
from loopwright.workflows.loop import Until

if TYPE_CHECKING:
    from loopwright.llm.keywords import AnyLlmKeywords, LlmKeywords


def _agent_or_name(value: Any, info: ValidationInfo) -> Any:
    agent = value if isinstance(value, str) else BaseAgent.model_validate(value, context=info.context)
    if isinstance(agent, str | LlmAgent):
        return agent
    if agent.type == "code":  # what the loader puts in place of a part that it has not read
        return agent.name
    raise ValueError(f"a handoff is an LlmAgent or the name of one. Put this `{agent.type}` in `tools`")


if TYPE_CHECKING:
    Handoff = BaseAgent | str
else:
    Handoff = Annotated[BaseAgent, PlainValidator(_agent_or_name)]


class LlmAgent(BaseAgent[Output]):
    """Asks a model, runs the tools that it calls, and gives its final answer: text, or a value of `output_type`.

    `instructions` and `prompt` are templates, and `history` is a list of messages or an expression that gives one.
    An input that is a list of messages is a conversation to continue. With no tools, history or other option that
    needs turns, the agent makes one request and is not a loop. The model may hand the conversation to any of
    `handoffs`, which are agents, or the names of others in the same team.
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
    handoffs: Annotated[Sequence[Handoff], AfterValidator(tuple)] = ()
    max_handoffs: Positive | None = 10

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

    if TYPE_CHECKING:

        @overload
        def __init__(
            self, model: ModelChoice = None, *, output_type: type[Output], **options: Unpack[LlmKeywords]
        ) -> None: ...
        @overload
        def __init__(self: LlmAgent, model: ModelChoice = None, **options: Unpack[AnyLlmKeywords]) -> None: ...
        def __init__(self, *args: Any, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        state = self.working_state
        if state is not None and not (isinstance(state, BaseModel) or BaseModel in getattr(state, "__mro__", ())):
            raise ValueError("`working_state` is a pydantic model, or the class of one whose fields have defaults")
        if self.memory == "conversation" and state is not None:
            raise ValueError('`working_state` needs memory="state"')
        if self.memory == "state" and (self.history is not None or self.max_history_tokens is not None):
            raise ValueError('memory="state" sends no history: drop `history` and `max_history_tokens`')
        if target_names(self):
            check_team(self)
        return self

    async def execute(self, input: Any, ctx: Context) -> Any:
        handover = input if isinstance(input, Handover) else await self._take_up(input, ctx)
        if self.check_output is not None:
            ctx.set_partial(lambda: None)  # what the check has not passed must not come out as the work so far
        handover = await (self._pass_around if members_of(self) else self._speak)(handover, ctx)
        if handover.speaker is None:
            handover = dataclasses.replace(handover, output=await self._checked(handover.output, ctx))
        report_as_one_step(ctx)
        if isinstance(input, Handover):
            return handover
        if handover.in_session and (session := session_of(ctx)):
            messages, speaker = handover.messages, session.agent or self.name
            if handover.team.checks_output:
                said = [] if handover.output is None else [Message.assistant(labelled(as_content(handover.output)))]
                session.keep(messages := [*messages, *said], speaker, item_of(ctx))
            session.offer(handover.output, messages, speaker, item_of(ctx))
        return handover.output

    async def _take_up(self, input: Any, ctx: Context) -> Handover:
        """The conversation as the outermost agent starts it, and who is to reply."""
        team, messages = Team.of(self), await self._opening(input, ctx)
        session = session_of(ctx) if self._takes_session() else None
        if session is not None and self.check_input is not None:
            session.forget_first(item_of(ctx))  # which this agent's check has not seen
        speaker = team.speaker_after([*(session.past.messages if session else ()), *messages])
        return Handover(input, messages, session is not None, speaker, team)

    async def _pass_around(self, handover: Handover, ctx: Context) -> Handover:
        """Let this agent and its members speak, until one answers or hands over to an agent further out."""
        if self.check_output is None:
            ctx.set_partial(lambda: _text_so_far(ctx))
        routes: dict[str, BaseAgent] = {
            each.name: member for member in members_of(self) for each in with_members(member)
        }
        routes |= {member.name: member for member in members_of(self)}
        routes[self.name] = Part(work=self._speak, name=self.name)
        return await relay(ctx, handover, handover.speaker, routes, lambda _, after: after.speaker)

    async def _speak(self, handover: Handover, ctx: Context) -> Handover:
        """Take turns until this agent has its answer, or hands the conversation over."""
        asker, team = self._asker, handover.team
        if team.max_handoffs is not None and handover.count > team.max_handoffs:
            why = f"Reached the limit of {team.max_handoffs:,} handoffs with no answer. {self.name} was next."
            raise stop_run(ctx, Reason("max_handoffs", why))
        if media := media_in(given := as_content(ctx.render(self.instructions, handover.input))):
            raise ValueError(f"`instructions` take only text, and hold {media[0]!r}: put that in the `prompt`")
        parts = labelled(warn_of_lost_media(given)), asker.form.instructions if asker.form else ""
        instructions = "\n\n".join(filter(None, parts))
        if not (self._has_loop() or team.descriptions or handover.in_session or is_conversation(handover.input)):
            request = asker.request(handover.messages, instructions, (), only_answer=True)
            retries = self.output_retries if asker.form else 0
            ask = Ask(self.model, request, self._read_reply)
            reply = await ask_until_valid(ctx, asker.model_call, ask, retries, is_bad_reply)
            return dataclasses.replace(handover, speaker=None, output=await self._output_from(reply.message.text, ctx))
        async with contextlib.AsyncExitStack() as stack:
            toolbox = await Toolbox.open([*self.tools, *team.tools_of(self)], ctx, stack)
            self._require_awaited_tools(toolbox.by_name())
            loop = ToolLoop(self, asker, ctx, handover, instructions, toolbox)
            output = await loop.run()
        handover = dataclasses.replace(handover, messages=loop.added(loop.messages))
        if loop.turns and loop.turns[-1].decision == "handoff":
            return dataclasses.replace(handover, speaker=team.speaker_after(loop.messages), count=handover.count + 1)
        if loop.turns and (answer := loop.turns[-1].answer) is not None:
            output = await self._output_from(answer, ctx)
        return dataclasses.replace(handover, speaker=None, output=output)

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
        return (
            bool(self.tools or target_names(self))
            or self.memory == "state"
            or any(option is not None for option in options)
        )

    def _takes_session(self) -> bool:
        return self.history is None and self.memory == "conversation"

    def _has_leaf_options(self) -> bool:
        return True

    def _span(self, ctx: Context, input: Any) -> telemetry.SpanSpec:
        return telemetry.agent_span(self.name)


def check_handoff_names(agent: BaseAgent, *, is_member: bool = False) -> None:
    """Raise `UsageError` if a team in the whole workflow `agent` hands off to a name that it lacks."""
    members = members_of(agent) if isinstance(agent, LlmAgent) else []
    if isinstance(agent, LlmAgent) and not is_member:
        Team.of(agent)
    for child in children_of(agent):
        check_handoff_names(child, is_member=any(child is member for member in members))


def _text_so_far(ctx: Context) -> Any:
    return None if isinstance(partial := ctx.get_partial(), Handover) else partial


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
