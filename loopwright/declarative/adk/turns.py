"""The turns that an `adk_llm` agent takes, from getting the conversation to giving it up."""

from __future__ import annotations

import json
from functools import partial
from typing import TYPE_CHECKING, Any

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.errors import hint
from loopwright.core.base.messages import Message, ToolCall, ToolResult
from loopwright.core.base.model import ModelRequest, ModelResponse, ToolSpec
from loopwright.core.execution.inspection import agent_path_of
from loopwright.core.execution.tool_calls import ToolRun, announce, read_arguments, spec_of
from loopwright.core.expressions.templates import template_parts
from loopwright.core.runtime import engine
from loopwright.core.values.conversion import Converter, as_content
from loopwright.core.values.copying import same
from loopwright.declarative.adk.base import text_only
from loopwright.declarative.adk.tool_context import Actions
from loopwright.declarative.adk.tools import AdkCallSite, Outcome, as_data
from loopwright.declarative.adk.transcript import TRANSFER, Entry, Transcript
from loopwright.llm.arguments import parse_arguments
from loopwright.llm.conversation import with_distinct_ids, with_valid_arguments
from loopwright.llm.tools import Denied
from loopwright.models.call import Ask, model_call, require_whole
from loopwright.models.structured import Structured

if TYPE_CHECKING:
    from loopwright.declarative.adk.llm import AdkLlmAgent

ANSWER = "set_model_response"
"""The tool that takes a typed answer, since many servers cannot take tools and a schema together."""
_MODEL_CALL = model_call()


class Turns:
    """Call `take` until they `are_over`. `targets` are the agents that the model may hand over to."""

    def __init__(self, agent: AdkLlmAgent, targets: list[BaseAgent], said: str) -> None:
        self.are_over = False
        self._agent = agent
        self._targets = {target.name: target for target in targets}
        self._tools = {tool.name: tool for tool in agent.tools}
        self._form = None if agent.output_type is None else Structured(agent.output_type)
        self._said = said
        self._specs = [spec_of(tool) for tool in agent.tools]
        if targets:
            choice = {"agent_name": {"type": "string", "enum": list(self._targets)}}
            schema = {"type": "object", "properties": choice, "required": list(choice)}
            self._specs.append(ToolSpec(TRANSFER, "Hand the conversation over to another agent.", schema))
        if self._specs and self._form:
            self._specs.append(ToolSpec(ANSWER, "Give your final answer.", self._form.schema))

    async def take(self, transcript: Transcript, ctx: Context) -> Transcript:
        """Ask the model once, and run its calls in order."""
        agent = self._agent
        messages = transcript.shown_to(agent.name, whole=agent.include_contents == "default")
        schema = self._form.schema if self._form and not self._specs else None
        instructions = self._instructions(ctx)
        request = ModelRequest(
            messages, instructions, self._specs, "auto", schema, agent.temperature, agent.max_tokens, agent.settings
        )
        response = await ctx.call(_MODEL_CALL, Ask(agent.model, request, self._check))
        reply = with_distinct_ids(response.message, {call.id for e in transcript.entries for call in e.message.calls})
        entries = []
        if reply.calls or reply.text.strip():
            entries.append(Entry(agent.name, transcript.branch, with_valid_arguments(reply), reply.text))
        self.are_over = not reply.calls
        self._keep(reply.text, ctx)
        if reply.calls:
            entries += await self._run(reply.calls, transcript.branch, ctx)
        return transcript.plus(*entries)

    def _instructions(self, ctx: Context) -> str:
        agent, parts = self._agent, template_parts(self._agent.instructions)
        values = [part if isinstance(part, str) else ctx.render("${" + part.source + "}") for part in parts]
        paragraphs = ["".join(map(_inserted, values))]
        paragraphs.append(f"You are the agent called {agent.name}. {agent.description}".strip())
        if self._targets:
            listed = "".join(f"\n- {name}: {target.description}" for name, target in self._targets.items())
            paragraphs.append(f"If one of these agents suits the request better, just call {TRANSFER}:{listed}")
        if self._form:
            paragraphs.append(
                f"Give your final answer by calling {ANSWER}." if self._specs else self._form.instructions
            )
        return "\n\n".join(filter(None, paragraphs))

    def _check(self, response: ModelResponse) -> None:
        require_whole(response)
        if self._form and not response.message.calls:
            self._form.read(response.message.text)

    def _keep(self, text: str, ctx: Context) -> None:
        """Write `output_key`: a typed answer, or else all that the agent has said."""
        key, form = self._agent.output_key, self._form
        if key and text and form is None:
            self._said += text
            ctx.state[key] = self._said
        elif key and text and form and self.are_over:
            ctx.state[key] = as_data(self._agent.output_type, form.read(text))

    async def _run(self, calls: list[ToolCall], branch: tuple[str, ...], ctx: Context) -> list[Entry]:
        done = [(call, await self._outcome(index, call, ctx)) for index, call in enumerate(calls)]
        actions = [outcome.actions for _, outcome in done]
        transfer = next((a.transfer_to_agent for a in reversed(actions) if a.transfer_to_agent), None)
        if transfer not in (None, self._agent.name, *self._targets):
            raise ValueError(f"a tool hands over to {transfer!r}, who is not a sub-agent, parent or peer within reach")
        results = Message("tool", tuple(ToolResult(call.id, call.name, outcome.response) for call, outcome in done))
        text = "".join(outcome.reply for call, outcome in done if call.name != ANSWER)
        entries = [Entry(self._agent.name, branch, results, text, any(a.escalate for a in actions), transfer)]
        answers = [outcome.reply for call, outcome in done if call.name == ANSWER and outcome.reply]
        if answers:
            text = answers[-1]
            entries.append(Entry(self._agent.name, branch, Message.assistant(text), text, transfer=transfer))
        self.are_over = bool(answers or transfer or any(a.skip_summarization for a in actions))
        self._keep(text, ctx)
        return entries

    async def _outcome(self, index: int, call: ToolCall, ctx: Context) -> Outcome:
        """A model's mistake goes back to it. A tool's exception fails the run, as it does in ADK."""
        offered = [spec.name for spec in self._specs]
        if call.name not in offered:
            return Outcome.of({"error": f"There is no tool called {call.name!r}.{hint(call.name, offered)}"})
        try:
            arguments = parse_arguments(call)
            if (tool := self._tools.get(call.name)) is None:
                return self._transfer(arguments) if call.name == TRANSFER else self._answer(call.arguments)
            arguments = await ctx.records.pin(f"arguments{index}", partial(read_arguments, tool, arguments))
        except ValueError as error:
            return Outcome.of({"error": f"Invalid arguments for {call.name}: {error}"})
        run = ToolRun(ctx, tool, AdkCallSite(agent_path_of(ctx), index, call), key=index)
        try:
            result = await engine.in_own_context(run.run(arguments))
        except Denied:
            outcome = Outcome.of({"error": "A person denied this call, so it was not run. Do not repeat it."})
            await announce(run.ctx, "done", outcome.response, denied=True)
            return outcome
        outcome = result if isinstance(result, Outcome) else Outcome.of(result)  # a person may stand in for a tool
        await announce(run.ctx, "done", outcome.response)
        return outcome

    def _transfer(self, arguments: dict[str, Any]) -> Outcome:
        if (name := str(arguments.get("agent_name"))) not in self._targets:
            raise ValueError(f"agent_name must be one of {', '.join(self._targets)}")
        return Outcome.of(None, Actions(transfer_to_agent=name))

    def _answer(self, arguments: str) -> Outcome:
        assert self._form is not None
        data = as_data(self._agent.output_type, self._form.read(arguments))
        return Outcome.of(data, reply=json.dumps(data, ensure_ascii=False))


def _inserted(value: Any) -> str:
    """A value in instructions. ADK writes plain data as Python does."""
    text = "" if value is None else text_only(as_content(value))
    return str(value) if isinstance(value, dict | list) and same(Converter().data(value), value) else text
