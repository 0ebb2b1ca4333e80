"""Tools: what a model may call."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar

from pydantic import Field

from loopwright.core.api.agent import Approval, BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.errors import hint
from loopwright.core.base.interrupts import Interrupt
from loopwright.core.base.media import text_or_content
from loopwright.core.base.messages import ToolCall
from loopwright.core.base.model import ToolSpec
from loopwright.core.base.results import Pending
from loopwright.core.base.usage import ONE_TOOL_CALL, UsageEstimate
from loopwright.core.definitions.fields import Function, is_async
from loopwright.core.execution import telemetry
from loopwright.core.execution.inspection import agent_path_of, telemetry_of
from loopwright.core.execution.tool_calls import announce, count_call, site_of
from loopwright.core.runtime import engine
from loopwright.core.values.cache_digest import CodeDigest
from loopwright.llm.arguments import canonical_arguments
from loopwright.llm.results import result_content, whole_result
from loopwright.llm.signatures import Signature

_ALL_ARGUMENTS = {"arguments", "args", "input", "_"}


class Denied(Interrupt):
    """A person said no to a tool call. The model is told, and the run goes on."""

    def __init__(self, expired: bool) -> None:
        cause = "Nobody approved this call in time" if expired else "A person denied this call"
        self.message = f"{cause}, so it was not run. Do not repeat it."


@dataclass(slots=True)
class CallSite:
    """Which call of a turn a context is working on."""

    agent_path: str
    index: int
    call: ToolCall
    began: bool = False

    @property
    def identity(self) -> str:
        return canonical_arguments(self.call)


def _calling_agent(ctx: Context) -> str:
    """The path of the agent that a tool's call counts for: its own, if no model called it."""
    return site.agent_path if (site := site_of(ctx)) else agent_path_of(ctx)


class CallCounter(BaseAgent, listed=False):
    """Counts an agent as one tool call. Only a leaf can spend, or be held to a budget."""

    leaf: ClassVar[bool] = True
    _is_internal: ClassVar[bool] = True

    async def execute(self, input: str, ctx: Context) -> None:
        count_call(ctx, input)

    def _default_name(self) -> str:
        return "@count"

    def _estimate(self, input: Any, ctx: Context) -> UsageEstimate:
        return UsageEstimate(ONE_TOOL_CALL, ONE_TOOL_CALL)

    def _span(self, ctx: Context, input: Any) -> None:
        return None


_call_counter = cache(CallCounter)  # not made at import, since the first instance builds a schema


class BaseTool(BaseAgent, listed=False):
    """An agent that takes a dict of arguments, and that a model can be told about."""

    _outlives_denial: ClassVar[bool] = True

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", self.name):
            raise ValueError(f"providers refuse the tool name {self.name!r}: use up to 64 of A-Z, a-z, 0-9, _ and -")
        names = set(self._schema().get("properties", ()))
        if callable(gate := self.needs_approval):
            self.__dict__["needs_approval"] = _on_arguments(gate, names)
        elif isinstance(gate, Approval) and callable(gate.when):
            self.__dict__["needs_approval"] = gate.model_copy(update={"when": _on_arguments(gate.when, names)})

    def _schema(self) -> dict[str, Any]:
        raise NotImplementedError

    def _read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments, checked and converted, or raise `ValueError`."""
        raise NotImplementedError

    async def _start_call(self, input: Any, ctx: Context) -> None:
        """Count the call, and announce that it runs."""
        if self.leaf:
            count_call(ctx, _calling_agent(ctx))
        else:
            await ctx.call(_call_counter(), _calling_agent(ctx))
        await announce(ctx, "running", input)

    def _takes_session(self) -> bool:
        return False

    def _spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self._schema())

    def _check_edit(self, original: Any, edited: Any) -> Any:
        if not isinstance(edited, dict):
            raise ValueError("answer true, false, or the edited arguments as a dict")
        return self._read(edited)

    def _denial(self, ctx: Context, *, expired: bool) -> BaseException:
        return Denied(expired) if site_of(ctx) else super()._denial(ctx, expired=expired)

    async def _on_question(self, ctx: Context, pending: Pending) -> None:
        await announce(ctx, "awaiting_approval", pending.input)

    def _span(self, ctx: Context, input: Any) -> telemetry.SpanSpec:
        return telemetry.tool_span(self.name, site.call.id if (site := site_of(ctx)) else "")


def _on_arguments(test: Callable[..., Any], names: set[str]) -> Callable[[dict[str, Any]], Any]:
    """A predicate takes some arguments by name, or the dict of them all.

    The dict goes only to a parameter that asks for it. Given to a misspelt name, it would let every call through.
    """
    parameters = list(inspect.signature(test).parameters.values())
    first = parameters[0] if parameters else None
    if first and (first.kind is first.POSITIONAL_ONLY or first.name in _ALL_ARGUMENTS - names):
        return test
    for p in parameters:
        if p.name not in names and p.default is p.empty:
            raise ValueError(
                f"`needs_approval` takes {p.name!r}, which is no argument of the tool.{hint(p.name, names)} "
                "For the dict of them all, call the parameter `arguments`"
            )
    return lambda arguments, /: test(**{p.name: arguments[p.name] for p in parameters if p.name in arguments})


class Tool(BaseTool):
    """A function that a model may call. Its schema comes from its type hints and docstring, and it may take `ctx`.

    With `parameters`, a JSON Schema, the function gets the model's arguments unchecked. A tool is not `repeatable`
    unless it says so: if a run dies while one is running, resuming asks a person what happened. A turn that
    calls two or more tools marked `in_order` runs its calls one after another.
    """

    leaf: ClassVar[bool] = True

    call: Function = Field(kw_only=False)
    parameters: dict[str, Any] | None = None
    inline: bool = False
    in_order: bool = False
    repeatable: bool = False

    def model_post_init(self, context: Any, /) -> None:
        if inspect.isgeneratorfunction(self.call) or inspect.isasyncgenfunction(self.call):
            raise ValueError("a tool cannot be a generator, since its body would not run: return a value")
        super().model_post_init(context)
        self.__dict__["description"] = self.description or self._signature.description
        self.__dict__["_definition"] = CodeDigest(self.call) if self.cache else None

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Call the function itself, as if it were not decorated."""
        return self.call(*args, **keywords)

    async def execute(self, input: Any, ctx: Context) -> Any:
        await self._start_call(input, ctx)
        telemetry_of(ctx).capture_tool("arguments", input)
        output = text_or_content(result_content(await self._result_for(input, ctx)))
        telemetry_of(ctx).capture_tool("result", output)
        return output

    async def _result_for(self, arguments: dict[str, Any], context: Any) -> Any:
        if self._is_blocking:
            return await whole_result(await engine.in_thread(self._signature.call, arguments, context), in_thread=True)
        return await whole_result(self._signature.call(arguments, context))

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self.call)

    @cached_property
    def _is_blocking(self) -> bool:
        return not (self.inline or is_async(self.call))

    def _default_name(self) -> str:
        function = getattr(self.call, "func", self.call)
        name: str = getattr(function, "__name__", type(function).__name__)
        if name == "<lambda>":
            raise ValueError("a model picks tools by name, and a lambda has none: write tool(function, name=...)")
        return name

    def _schema(self) -> dict[str, Any]:
        return self._signature.form.schema if self.parameters is None else self.parameters

    def _read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._signature.form.read(arguments) if self.parameters is None else arguments

    def _estimate(self, input: Any, ctx: Context) -> UsageEstimate:
        return UsageEstimate(ONE_TOOL_CALL, ONE_TOOL_CALL)

    def _cache_key(self, input: Any, ctx: Context) -> Any:
        return self.__dict__["_definition"], self.version, input
