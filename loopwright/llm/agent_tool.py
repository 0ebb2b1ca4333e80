"""An agent or a workflow as a tool."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

from pydantic import Field

from loopwright.core.api.agent import Approval, BaseAgent, children_of, has_loop
from loopwright.core.api.context import Context
from loopwright.core.api.context_parameter import is_context
from loopwright.core.base.media import joined, text_or_content
from loopwright.core.definitions.definition import built_in_types
from loopwright.core.definitions.output_types import OutputType
from loopwright.core.execution.inspection import loop_result, passed_errors, telemetry_of
from loopwright.core.strategies.guard import Guard
from loopwright.llm.results import result_content, whole_result
from loopwright.llm.signatures import Form, hint_of, parameters_of
from loopwright.llm.tools import BaseTool
from loopwright.workflows.function import FunctionAgent
from loopwright.workflows.loop import LoopAgent
from loopwright.workflows.map import MapAgent
from loopwright.workflows.parallel import ParallelAgent
from loopwright.workflows.sample import SampleAgent
from loopwright.workflows.sequential import SequentialAgent


class AgentTool(BaseTool):
    """Lets a model call `agent` with one argument, `input`.

    `input_type` defaults to the type hint of the function that the input reaches first, or else to text.
    """

    type: ClassVar[str] = "agent_tool"

    agent: BaseAgent = Field(kw_only=False)
    input_type: OutputType = None

    def model_post_init(self, context: Any, /) -> None:
        gate = self.agent.needs_approval  # a denial of the call itself is told to the model
        if gate is True or (isinstance(gate, Approval) and gate.when is True and gate.on_denied is None):
            self.__dict__.update(needs_approval=gate, agent=self.agent.model_copy(update={"needs_approval": False}))
            self.model_fields_set.add("needs_approval")  # or a copy of this tool would have no gate at all
        super().model_post_init(context)
        self.__dict__["description"] = self.description or self.agent.description

    async def execute(self, input: Any, ctx: Context) -> Any:
        await self._start_call(input, ctx)
        telemetry_of(ctx).capture_tool("arguments", input)
        earlier = len(passed_errors(ctx))
        content = result_content(await whole_result(await ctx.call(self.agent, input["input"], transparent=True)))
        # The model sees only this text, and must not take unfinished work for the whole.
        caveats = []
        if (loop := loop_result(ctx)) is not None and loop.stop_reason in built_in_types(Guard):
            caveats.append(f"(It was cut short. {loop.message})")
        if errors := passed_errors(ctx)[earlier:]:
            caveats.append(f"({len(errors):,} of its steps failed, the first with: {errors[0].message})")
        output = text_or_content(joined([*(f"{caveat}\n" for caveat in caveats), *content]))
        telemetry_of(ctx).capture_tool("result", output)
        return output

    @cached_property
    def _form(self) -> Form:
        return Form({"input": (self.input_type or _input_type(self.agent), ...)})

    def _default_name(self) -> str:
        return self.agent.name

    def _schema(self) -> dict[str, Any]:
        return self._form.schema

    def _read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._form.read(arguments)

    def _children(self) -> Iterator[BaseAgent]:
        return children_of(self.agent)

    def _has_loop(self) -> bool:
        return has_loop(self.agent)


def _input_type(agent: Any) -> Any:
    if agent.input_mapping is None and getattr(agent, "over", None) is None:
        if isinstance(agent, FunctionAgent):
            takers = [parameter for parameter in parameters_of(agent.call) if not is_context(parameter)]
            return hint_of(takers[0]) if takers else Any
        if isinstance(agent, SequentialAgent | ParallelAgent | LoopAgent | SampleAgent):
            return _input_type(next(children_of(agent)))
        if isinstance(agent, MapAgent):
            return list[_input_type(agent.body)]  # type: ignore[misc]
    return str if agent.type == "llm" else Any
