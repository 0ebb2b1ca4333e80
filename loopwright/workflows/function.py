"""A function as an agent."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, ClassVar, Never, Unpack, overload

from pydantic import Field

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.api.context_parameter import is_context
from loopwright.core.base.generic import Input, Output
from loopwright.core.base.usage import NO_USAGE, UsageEstimate, declared_need
from loopwright.core.definitions.added_members import added_option
from loopwright.core.definitions.definition import may_read
from loopwright.core.definitions.fields import Function, Spends, is_async, maybe_await
from loopwright.core.execution import telemetry
from loopwright.core.execution.inspection import is_loop_body, spent_by
from loopwright.core.runtime import engine
from loopwright.core.values.cache_digest import CodeDigest
from loopwright.core.values.conversion import read_all, read_all_async
from loopwright.core.values.copying import ATOMS

if TYPE_CHECKING:
    from loopwright.core.api.keywords import T
    from loopwright.workflows.keywords import (
        AnyFunctionKeywords,
        Ctx,
        First,
        FunctionKeywords,
        NoInput,
        Polymorphic,
        Takes,
    )


class FunctionAgent(BaseAgent[Output, Input]):
    """Calls `call(input)` or `call(input, ctx)`. A sync function runs in a thread, unless `inline`.

    `spends` is the most that one call reports with `ctx.add_usage`. A budget reserves it before the call.
    With `process`, the call is made in a worker process, which a timeout or a cancel ends.
    """

    leaf: ClassVar[bool] = True

    call: Function = Field(kw_only=False)
    inline: bool = False
    spends: Spends = None
    process: bool = False

    if TYPE_CHECKING:

        @overload
        def __init__(self: FunctionAgent, call: Polymorphic, **options: Unpack[AnyFunctionKeywords]) -> None: ...
        @overload
        def __init__(self: FunctionAgent[T], call: Takes[Ctx, T], **options: Unpack[FunctionKeywords]) -> None: ...
        @overload
        def __init__(
            self: FunctionAgent[T, First], call: Takes[First, T], **options: Unpack[FunctionKeywords[Never, None]]
        ) -> None: ...
        @overload
        def __init__(self: FunctionAgent, call: Takes[First, T], **options: Unpack[AnyFunctionKeywords]) -> None: ...
        @overload
        def __init__(self: FunctionAgent[T], call: NoInput[T], **options: Unpack[FunctionKeywords]) -> None: ...
        @overload
        def __init__(self: FunctionAgent, call: NoInput[T], **options: Unpack[AnyFunctionKeywords]) -> None: ...
        def __init__(self, *args: Any, **options: Any) -> None: ...

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        if inspect.isasyncgenfunction(self.call) or inspect.isgeneratorfunction(self.call):
            raise ValueError(f"{self.name} is a generator, so its body would not run: return a value, or use `over=`")
        if self.inline and added_option(self, "process"):
            raise ValueError(f"{self.name} cannot run both on the event loop and in a process: drop `inline`")
        step = _with_both(self.call, self.name)
        self.__dict__["_step"] = _running_generators(step) if _wraps_generator(self.call) else step
        self.__dict__["_definition"] = CodeDigest(self.call) if self.cache else None

    async def execute(self, input: Any, ctx: Context) -> Any:
        return await self._executor()(input, ctx)

    def _executor(self) -> Callable[[Any, Context], Awaitable[Any]]:
        step, spends = self.__dict__["_step"], added_option(self, "spends")

        async def inline(input: Any, ctx: Context) -> Any:
            return await maybe_await(step(input, ctx))

        threaded = functools.partial(_call_in_thread, step)
        awaitable = step if is_async(self.call) else inline if self.inline else threaded
        if added_option(self, "process"):
            from loopwright.core.processes.step import in_process

            awaitable = functools.partial(in_process, step)

        async def charged(input: Any, ctx: Context) -> Any:
            """If it is cancelled before it reports, it is taken to have cost what it declares: its call has begun."""
            before = spent_by(ctx)
            try:
                return await awaitable(input, ctx)
            except BaseException as error:
                if engine.is_cancellation(error) and spent_by(ctx) is before:
                    ctx.add_usage(spends)
                raise

        return charged if spends else awaitable

    def _entry(self) -> Callable[[Any, Context], Awaitable[Any]]:
        return self._executor() if type(self).execute is FunctionAgent.execute else self.execute

    def _default_name(self) -> str:
        function = self.call.func if isinstance(self.call, functools.partial) else self.call
        name = getattr(function, "__name__", type(function).__name__)
        return name if re.fullmatch(r"[^\W\d]\w*", name) else "function"

    def _may_read(self, word: str) -> bool:
        if type(self) is not FunctionAgent:
            return True
        options = (self.input_mapping, self.output_mapping, self.fallback, self.needs_approval, self.guards)
        return context_parameter_of(self.call, self.name) is not None or may_read(options, word)

    def _is_thread_neutral(self) -> bool:
        return getattr(self._plan.execute, "func", None) is _call_in_thread and not self._needs_event_loop()

    def _span(self, ctx: Context, input: Any) -> telemetry.SpanSpec | None:
        return None if is_loop_body(ctx) else telemetry.agent_span(self.name)  # the iteration's span says it all

    def _estimate(self, input: Any, ctx: Context) -> UsageEstimate | None:
        return declared_need(added_option(self, "spends") or NO_USAGE)

    def _cache_key(self, input: Any, ctx: Context) -> Any:
        return self.__dict__["_definition"], self.version, input


async def _call_in_thread(step: Callable[[Any, Context], Any], input: Any, ctx: Context) -> Any:
    output = await engine.step_in_thread(step, input, ctx)
    if type(output) in ATOMS or not hasattr(type(output), "__await__"):
        return output
    await engine.return_to_event_loop()
    return await output


def _wraps_generator(function: Callable[..., Any]) -> bool:
    inner = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    return inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)


def _running_generators(step: Callable[[Any, Context], Any]) -> Callable[[Any, Context], Any]:
    """`step`, with a generator that it gives read into a list. Only a call shows whether its decorator does that."""

    async def finish(pending: Any) -> Any:
        output = await maybe_await(pending)
        if inspect.isasyncgen(output):
            return await read_all_async(output)
        return read_all(output) if inspect.isgenerator(output) else output

    def run(input: Any, ctx: Context) -> Any:
        output = step(input, ctx)
        return read_all(output) if inspect.isgenerator(output) else finish(output)

    return run


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None  # some built-ins do not say


def context_parameter_of(function: Callable[..., Any], name: str) -> inspect.Parameter | None:
    """The parameter that takes `ctx`: by the usual rule, or else a second one with no default."""
    parameters = [p for p in _parameters(function) or () if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    found = next((p for p in parameters if is_context(p, function)), None)
    if found is None and parameters[1:] and parameters[1].default is inspect.Parameter.empty:
        found = parameters[1]
    others = [p for p in parameters if p is not found]
    takes_input = bool(others) and others[0].kind is not inspect.Parameter.KEYWORD_ONLY
    if unfilled := [p.name for p in others[takes_input:] if p.default is inspect.Parameter.empty]:
        raise ValueError(
            f"{name} would be called as {name}(input) or {name}(input, ctx), so nothing fills {unfilled[0]!r}. "
            "Give it a default, or bind it with functools.partial"
        )
    return found


def _with_both(function: Callable[..., Any], name: str) -> Callable[[Any, Context], Any]:
    """`function` as one of the input and `ctx`, whichever of them it takes."""
    parameters, context = _parameters(function), context_parameter_of(function, name)
    positional = [p for p in parameters or () if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    takes_input = parameters is None or any(p.name != getattr(context, "name", None) for p in positional)
    if context is None:
        return (lambda input, ctx: function(input)) if takes_input else (lambda input, ctx: function())
    place = [p.name for p in positional].index(context.name) if context in positional else None
    if place == 1:
        return function
    if place == 0:
        return (lambda input, ctx: function(ctx, input)) if takes_input else (lambda input, ctx: function(ctx))
    return lambda input, ctx: function(*([input] if takes_input else []), **{context.name: ctx})
