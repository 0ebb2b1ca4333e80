"""ADK's LLM agent: its definition, and the handing of the conversation between it and its sub-agents."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from loopwright.core.api.agent import BaseAgent, default_name_of
from loopwright.core.api.context import Context
from loopwright.core.definitions.fields import Positive
from loopwright.core.definitions.output_types import OutputType
from loopwright.core.execution import telemetry
from loopwright.core.execution.inspection import caller_of
from loopwright.core.execution.plan import Plan
from loopwright.core.expressions.templates import TextTemplate
from loopwright.core.values.conversion import as_text
from loopwright.declarative.adk.base import STAND_IN, AdkAgent, Members
from loopwright.declarative.adk.tools import AdkTool
from loopwright.declarative.adk.transcript import TRANSFER, Transcript
from loopwright.declarative.adk.turns import ANSWER, Turns
from loopwright.llm.dispatch import Part
from loopwright.llm.handoffs import relay
from loopwright.models.resolve import ModelChoice
from loopwright.models.structured import Structured


class AdkLlmAgent(AdkAgent):
    """Shows a model the conversation so far, and runs the tools that it calls. The model may hand over to one of
    `sub_agents`, and they to it or to each other. `output_key` keeps this agent's own reply."""

    _repeats: ClassVar[bool] = True

    model: ModelChoice = None
    instructions: TextTemplate = ""
    include_contents: Literal["default", "none"] = "default"
    input_type: OutputType = None
    output_type: OutputType = None
    temperature: float | None = Field(default=None, ge=0)
    max_tokens: Positive | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    tools: Annotated[Sequence[AdkTool], AfterValidator(tuple)] = ()
    sub_agents: Members = ()
    disallow_transfer_to_parent: bool = False
    disallow_transfer_to_peers: bool = False

    @model_validator(mode="after")
    def _tools_are_distinct(self) -> Self:
        for tool in (tool for tool in self.tools if tool.type != STAND_IN):
            if tool.name in (TRANSFER, ANSWER):
                raise ValueError(f"the tool name {tool.name} is the agent's own: rename the tool")
            if "name" not in tool.model_fields_set and tool.name != default_name_of(tool):  # it has been numbered
                raise ValueError(f"two tools or sub-agents are named {default_name_of(tool)!r}: rename or drop one")
        return self

    async def execute(self, input: Any, ctx: Context) -> Any:
        if self.input_type is not None and not isinstance(input, Transcript):
            try:
                Structured(self.input_type).read_json(as_text(input))
            except ValueError as error:
                raise ValueError(f"the input is not a valid {self.input_type.__name__}: {error}") from None
        return await super().execute(input, ctx)

    async def _converse(self, transcript: Transcript, ctx: Context) -> Transcript:
        targets = self._targets(caller_of(ctx))
        turns: Turns | None = None

        async def take_turn(transcript: Transcript, ctx: Context) -> Transcript:
            nonlocal turns
            if turns is None or turns.are_over:
                turns = Turns(self, targets, transcript.said_in_step(self.name))
            return await turns.take(transcript, ctx)

        def next_speaker(before: Transcript, after: Transcript) -> str | None:
            if turns is not None and not turns.are_over:
                return self.name
            return said[-1].transfer if (said := after.since(before)) else None

        routes = {agent.name: agent for agent in self.sub_agents} | {self.name: Part(work=take_turn)}
        return await relay(ctx, transcript, self.name, routes, next_speaker)

    def _targets(self, parent: BaseAgent | None) -> list[BaseAgent]:
        """Who it may hand over to. A parent and peers count only under another LLM agent."""
        targets = list(self.sub_agents)
        if isinstance(parent, AdkLlmAgent):
            if not self.disallow_transfer_to_parent:
                targets.append(parent)
            if not self.disallow_transfer_to_peers:
                targets += [peer for peer in parent.sub_agents if peer.name != self.name]
        return targets

    @cached_property
    def _plan(self) -> Plan:
        plan = Plan(self)
        plan.agent = self._with(output_key=None)  # its turns write the key; the engine would put the transcript there
        return plan

    def _span(self, ctx: Context, input: Any) -> telemetry.SpanSpec:
        return telemetry.agent_span(self.name)
