"""The tools of an `adk_llm` agent. Unlike ours, a call may also steer the workflow."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BaseModel

from loopwright.core.api.agent import BaseAgent, children_of
from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.definitions.fields import Function
from loopwright.core.definitions.output_types import adapter_for
from loopwright.core.execution.tool_calls import site_of
from loopwright.core.values.conversion import as_text
from loopwright.declarative.adk.base import STAND_IN, Member, text_only
from loopwright.declarative.adk.tool_context import Actions, ToolContext, context_name, exit_loop
from loopwright.declarative.adk.transcript import Transcript
from loopwright.llm.docstrings import docstring_of
from loopwright.llm.results import result_content
from loopwright.llm.signatures import Form, Signature
from loopwright.llm.tools import BaseTool, CallSite, Tool
from loopwright.models.structured import Structured


class AdkCallSite(CallSite):
    """A call by an agent that heeds the tool's actions."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """What came of a call. `reply`, if any, stands as the calling agent's own."""

    response: str
    actions: Actions = field(default_factory=Actions)
    reply: str = ""

    @classmethod
    def of(cls, result: Any, actions: Actions | None = None, reply: str = "") -> Outcome:
        """The outcome of a tool that returned `result`. A model is always told a JSON object."""
        content = result_content(result if isinstance(result, dict) else {"result": result})
        return cls(text_only(content), actions or Actions(), reply)


def as_data(kind: Any, value: Any) -> Any:
    """A value of a schema as ADK keeps it: plain data, without the fields that are None by default and still are."""
    return _without_unset(value, adapter_for(kind).dump_python(value, mode="json"))


def _without_unset(value: Any, data: Any) -> Any:
    if isinstance(value, list) and isinstance(data, list):
        return list(map(_without_unset, value, data))
    if not isinstance(data, dict):
        return data
    fields = type(value).model_fields if isinstance(value, BaseModel) else {}
    members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    unset = {name for name, info in fields.items() if info.default is None and data.get(name) is None}
    return {name: _without_unset(members.get(name), item) for name, item in data.items() if name not in unset}


class AdkFunction(Tool):
    """A function, which may take `tool_context`."""

    def model_post_init(self, context: Any, /) -> None:
        if not inspect.isroutine(self.call):
            raise ValueError(f"only functions are carried over as tools, and this is a {type(self.call).__name__}")
        self.__dict__["description"] = self.description or docstring_of(self.call)  # ADK sends it whole
        super().model_post_init(context)

    async def execute(self, input: Any, ctx: Context) -> Any:
        site = _site_of(ctx, self)
        await self._start_call(input, ctx)
        context = ToolContext(ctx.state, site.agent_path.rpartition("/")[2], site.call.id, ctx.run_id)
        return Outcome.of(await self._result_for(input, context), context.actions)

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self.call, context_name(self.call))

    def _read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        known = self._schema().get("properties", ())
        return super()._read({name: value for name, value in arguments.items() if name in known})


class AdkExitLoop(AdkFunction):
    """ADK's `exit_loop`, which ends every loop around the agent."""

    call: Function = exit_loop
    inline: bool = True
    repeatable: bool = True


class AdkAgentTool(BaseTool):
    """An agent that shares the state, but has a conversation of its own."""

    agent: Member
    skip_summarization: bool = False

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        self.__dict__["description"] = self.description or self.agent.description

    async def execute(self, input: Any, ctx: Context) -> Outcome:
        _site_of(ctx, self)
        await self._start_call(input, ctx)
        is_typed = self._type_at(0, "input_type") is not None
        request = json.dumps(input, ensure_ascii=False, separators=(",", ":")) if is_typed else input["request"]
        opening = Transcript.opening(request)
        said = (await ctx.call(self.agent, opening, transparent=True)).since(opening)
        result = said[-1].text if said else ""
        if kind := self._type_at(-1, "output_type"):
            result = as_data(kind, Structured(kind).read(result))
        if self.skip_summarization:
            return Outcome.of(result, Actions(skip_summarization=True), as_text(result))
        return Outcome.of(result)

    def _type_at(self, end: int, option: str) -> Any:
        """An option of the first or the last LLM agent inside."""
        agent = self.agent
        while not hasattr(agent, option) and (members := list(children_of(agent))):
            agent = members[end]
        return getattr(agent, option, None)

    def _default_name(self) -> str:
        return self.agent.name

    def _schema(self) -> dict[str, Any]:
        kind = self._type_at(0, "input_type")
        return _request().schema if kind is None else Structured(kind).schema

    def _read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if (kind := self._type_at(0, "input_type")) is None:
            return _request().read(arguments)
        data: dict[str, Any] = as_data(kind, Structured(kind).read(json.dumps(arguments)))
        return data

    def _children(self) -> Iterator[BaseAgent]:
        return children_of(self.agent)


def _site_of(ctx: Context, tool: BaseAgent) -> CallSite:
    if not isinstance(site := site_of(ctx), AdkCallSite):
        raise UsageError(f"{tool.type} belongs among the `tools` of an adk_llm agent")
    return site


@cache
def _request() -> Form:
    return Form({"request": (str, ...)})


def _adk_tool(tool: BaseAgent) -> BaseAgent:
    if not isinstance(tool, AdkFunction | AdkAgentTool) and tool.type != STAND_IN:
        raise ValueError("a tool here has the type adk_function, adk_agent_tool or adk_exit_loop")
    return tool


if TYPE_CHECKING:
    AdkTool = BaseTool
else:
    AdkTool = Annotated[BaseAgent, AfterValidator(_adk_tool)]
