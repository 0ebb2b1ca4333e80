"""Running the tool calls of one turn. Whatever happens to a call, it gets exactly one observation."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.errors import hint
from loopwright.core.base.interrupts import LoopExit, StepFailed
from loopwright.core.base.media import Content, joined, labelled, media_in, text_or_content, warn_of_lost_media
from loopwright.core.base.messages import ToolCall
from loopwright.core.execution.inspection import agent_path_of
from loopwright.core.execution.tool_calls import (
    ToolRun,
    announce,
    had_begun,
    note_outcome,
    note_refusal,
    outer_exit,
    read_arguments,
    set_site,
)
from loopwright.core.runtime import engine
from loopwright.core.strategies.loop import Loop
from loopwright.core.values.conversion import Converter, as_content
from loopwright.core.values.copying import MISSING, same
from loopwright.llm.arguments import parse_arguments
from loopwright.llm.hooks import Blocked, call_hook, checked, checked_content
from loopwright.llm.results import ToolConverter
from loopwright.llm.tools import BaseTool, CallSite, Denied
from loopwright.llm.turns import Observation, Outcome

if TYPE_CHECKING:
    from loopwright.llm.agent import LlmAgent

INVALID = "InvalidToolCall"
"""The type of the error that a call of an unknown tool, or one with bad arguments, is noted with."""


class Part(BaseAgent, listed=False):
    """A stretch of an agent's own control flow that needs a context of its own. It adds no name to a path."""

    _repeats: ClassVar[bool] = True
    _is_internal: ClassVar[bool] = True

    work: Callable[[Any, Context], Awaitable[Any]]

    async def execute(self, input: Any, ctx: Context) -> Any:
        return await self.work(input, ctx)

    def _is_anonymous_sequence(self) -> bool:
        return True


class Dispatcher:
    """Runs calls for one execution of an agent, a turn at a time."""

    def __init__(self, agent: LlmAgent, loop: Loop) -> None:
        self.exit: LoopExit | None = None
        """Set when a tool has ended a loop around the agent."""
        self._agent = agent
        self._loop = loop
        self._branch = Part(work=self._observe)
        self._calls: list[ToolCall] = []
        self._tools: Mapping[str, BaseTool] = {}
        self._sites: dict[int, CallSite] = {}
        self._observed: dict[int, Observation] = {}
        self._quiet = False
        self._turn: Context | None = None

    async def run(
        self, ctx: Context, calls: list[ToolCall], tools: Mapping[str, BaseTool], refusal: str | None, *, quiet: bool
    ) -> tuple[Observation, ...]:
        """Run `calls` at once, unless `refusal` says why not. With `quiet`, as in a replay, make no events."""
        self._calls, self._tools, self._sites, self._observed, self._quiet = calls, tools, {}, {}, quiet
        self._turn = None if refusal else ctx
        if refusal is not None:
            self._observed = dict(enumerate(self.observations(refusal)))
        elif len(calls) <= 1 or sum(getattr(tools.get(call.name), "in_order", False) for call in calls) > 1:
            for index in range(len(calls)):
                await engine.in_own_context(ctx.call(self._branch, index, key=index))
        else:
            branches = [(self._branch, index, index) for index in range(len(calls))]
            await ctx.gather(branches, concurrency=self._agent.tool_concurrency, reducers=self._agent.reducers)
        return self.observations("")

    def observations(self, why: str) -> tuple[Observation, ...]:
        """The turn's observations. A call that has none is put down as unfinished, because of `why`."""
        return tuple([self._observed.get(index) or self._unfinished(index, why) for index in range(len(self._calls))])

    def _unfinished(self, index: int, why: str) -> Observation:
        call = self._calls[index]
        began = index in self._sites and self._sites[index].began
        if began or (self._turn is not None and had_begun(self._turn, index, call.name)):
            return Observation(call, "failed", f"Interrupted, and may or may not have had its effect: {why}")
        return Observation(call, "not_run", f"Not run: {why}")

    async def _observe(self, index: int, ctx: Context) -> None:
        started = self._loop.elapsed
        site = self._sites[index] = CallSite(agent_path_of(ctx), index, self._calls[index])
        set_site(ctx, site)
        outcome, result = await self._attempt(site, ctx)
        content = warn_of_lost_media(as_content(result))
        text = _cut(labelled(content), self._agent.max_result_chars)
        self._observed[index] = Observation(site.call, outcome, text, self._loop.elapsed - started, media_in(content))
        if not self._quiet:
            await announce(ctx, "done" if outcome == "done" else "failed", text, denied=outcome == "denied")

    async def _attempt(self, site: CallSite, ctx: Context) -> tuple[Outcome, str | Content]:
        agent, name = self._agent, site.call.name
        if (tool := self._tools.get(name)) is None:
            return _invalid(ctx, f"There is no tool called {name!r}.{hint(name, self._tools)}")
        try:
            arguments = await ctx.records.pin("arguments", lambda: read_arguments(tool, parse_arguments(site.call)))
        except ValueError as error:
            return _invalid(ctx, f"Invalid arguments for {name}: {error}")
        try:
            if agent.before_tool is not None:
                given, check = arguments, functools.partial(_revalidating, agent.before_tool, tool)
                arguments = await checked(ctx, "before_tool", check, name, given)
                if not same(arguments, given):
                    site.call = _with_arguments(site.call, arguments)
            outcome, result, edited = await self._call(site, ctx, tool, arguments)
            content = as_content(result)
            if agent.after_tool is not None and outcome != "denied":
                content = await checked_content(ctx, "after_tool", agent.after_tool, name, content=content)
        except Blocked as blocked:
            note_refusal(ctx, Blocked.__name__, str(blocked))
            return "failed", f"Blocked: {blocked}"
        if edited is not MISSING:
            site.call = _with_arguments(site.call, edited)
            content = joined([f"(A person changed the arguments to {site.call.arguments}.)\n", *content])
        return outcome, text_or_content(content)

    async def _call(self, site: CallSite, ctx: Context, tool: BaseTool, arguments: Any) -> tuple[Outcome, Any, Any]:
        call = ToolRun(ctx, tool, site)
        try:
            result = await call.run(arguments)
            note_outcome(call, "done")
            return "done", result, call.edited
        except StepFailed as failure:
            call.handle(failure)
            note_outcome(call, "failed")
            is_unsure = failure.error_type == TimeoutError.__name__ and not tool.repeatable
            return "failed", failure.summary + "\nIt may or may not have had its effect." * is_unsure, call.edited
        except Denied as denial:
            return "denied", denial.message, MISSING
        except LoopExit as leaving:
            self.exit = outer_exit(self.exit, leaving)
            # The output is the loop's, and only a note of it stays in the conversation.
            said = "The loop has ended." if leaving.output is None else leaving.output
            return "done", text_or_content(Converter(gaps=[]).content(said)), call.edited


def _invalid(ctx: Context, problem: str) -> tuple[Outcome, str]:
    note_refusal(ctx, INVALID, problem)
    return "failed", problem


def _with_arguments(call: ToolCall, arguments: dict[str, Any]) -> ToolCall:
    return dataclasses.replace(call, arguments=labelled(ToolConverter(gaps=[]).content(arguments)))


async def _revalidating(
    check: Callable[..., Any], tool: BaseTool, name: str, arguments: dict[str, Any], ctx: Context
) -> Any:
    """`check`, made to fail if it rewrites the arguments to ones that the tool does not take."""
    answer = await call_hook(check, ctx, name, arguments)
    if answer is None or isinstance(answer, bool):
        return answer
    if not isinstance(answer, dict):
        raise TypeError(
            "`before_tool` returns None, new arguments as a dict, or False; to give a reason, raise Blocked"
        )
    return read_arguments(tool, answer)


def _cut(text: str, limit: int | None) -> str:
    """`text` within `limit`. Both ends are kept, because errors and totals tend to come last."""
    if limit is None or len(text) <= limit:
        return text
    head, tail = limit - limit // 4, limit // 4
    gap = f"[Cut: {len(text) - limit:,} of {len(text):,} characters are left out here.]"
    return f"{text[:head]}\n{gap}\n{text[len(text) - tail :]}"
