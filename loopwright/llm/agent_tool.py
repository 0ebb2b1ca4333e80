"""An agent or a workflow as a tool."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

from pydantic import Field

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.api.context_parameter import is_context
from loopwright.core.base.media import joined, text_or_content
from loopwright.core.base.usage import UsageEstimate
from loopwright.core.definitions.output_types import OutputType
from loopwright.core.execution import invocation
from loopwright.core.strategies.guard import Guard
from loopwright.llm.results import result_content, whole_result
from loopwright.llm.signatures import Form, hint_of, parameters_of
from loopwright.llm.tools import ONE_CALL, CallSite, _BaseTool, announce
from loopwright.workflows.function import FunctionAgent
from loopwright.workflows.loop import LoopAgent
from loopwright.workflows.map import MapAgent
from loopwright.workflows.parallel import ParallelAgent
from loopwright.workflows.sample import SampleAgent
from loopwright.workflows.sequential import SequentialAgent


class AgentTool(_BaseTool):
    """Lets a model call `agent` with one argument, `input`.

    `input_type` defaults to the type hint of the function that the input reaches first, or else to text.
    """

    type: ClassVar[str] = "agent_tool"

    agent: BaseAgent = Field(kw_only=False)
    input_type: OutputType = None

    def model_post_init(self, context: Any, /) -> None:
        if self.agent.needs_approval is True:  # a denial of the call itself is told to the model
            self.__dict__.update(needs_approval=True, agent=self.agent.model_copy(update={"needs_approval": False}))
            self.model_fields_set.add("needs_approval")  # or a copy of this tool would have no gate at all
        super().model_post_init(context)
        self.__dict__["description"] = self.description or self.agent.description

    async def execute(self, input: Any, ctx: Context) -> Any:
        site = CallSite.of(ctx)
        await ctx.call(_COUNT, site.agent_path if site else ctx._agent_path)
        await announce(ctx, "running", input)
        ctx._scope.run.telemetry.tool_called(input)
        inner = ctx._active = Context(ctx, self.agent._plan, "@agent", ctx._scope)
        inner._is_subcall = True  # the tool has given the path its name
        scope, earlier = ctx._scope, len(ctx._scope.errors)
        content = result_content(await whole_result(await invocation.invoke(inner, input["input"])))
        # The model sees only this text, and must not take unfinished work for the whole.
        caveats = []
        if (loop := scope.loops.get(inner._agent_path)) is not None and loop.stop_reason in Guard._members:
            caveats.append(f"(It was cut short. {loop.message})")
        if errors := scope.errors[earlier:]:
            caveats.append(f"({len(errors):,} of its steps failed, the first with: {errors[0].message})")
        output = text_or_content(joined([*(f"{caveat}\n" for caveat in caveats), *content]))
        scope.run.telemetry.tool_returned(output)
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
        return self.agent._children()

    def _has_loop(self) -> bool:
        return self.agent._has_loop()


def _input_type(agent: Any) -> Any:
    if agent.input_mapping is None and getattr(agent, "over", None) is None:
        if isinstance(agent, FunctionAgent):
            takers = [parameter for parameter in parameters_of(agent.call) if not is_context(parameter)]
            return hint_of(takers[0]) if takers else Any
        if isinstance(agent, SequentialAgent | ParallelAgent | LoopAgent | SampleAgent):
            return _input_type(next(agent._children()))
        if isinstance(agent, MapAgent):
            return list[_input_type(agent.body)]  # type: ignore[misc]
    return str if agent.type == "llm" else Any


class _Count(BaseAgent):
    """Counts an agent as one tool call. Only a leaf can spend, or be held to a budget."""

    leaf: ClassVar[bool] = True
    _is_internal: ClassVar[bool] = True

    async def execute(self, input: str, ctx: Context) -> None:
        ctx._spent += ONE_CALL._by(input)

    def _default_name(self) -> str:
        return "@count"

    def _estimate(self, input: Any, ctx: Context) -> UsageEstimate:
        return UsageEstimate(ONE_CALL, ONE_CALL)

    def _span(self, ctx: Context, input: Any) -> None:
        return None


_COUNT = _Count()
