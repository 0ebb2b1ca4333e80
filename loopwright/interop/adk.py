"""Turns ADK's loop, sequential and parallel agents into ours. Every other agent becomes a step that ADK runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from google.adk import agents as adk
from google.adk.apps import App

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError, hint
from loopwright.guards import Budget
from loopwright.interop.adk_session import Conversation, Services
from loopwright.interop.adk_step import NO_EDITS, _AdkCallback, _AdkStep
from loopwright.workflows.function import FunctionAgent
from loopwright.workflows.loop import LoopAgent
from loopwright.workflows.parallel import ParallelAgent
from loopwright.workflows.sequential import SequentialAgent

_ON_VALUES = ("input_mapping", "fallback", "over", "accelerate")
"""Options that change what an agent is given, which ADK's agents never read."""


def adapt(root: Any, *, overrides: Mapping[str, Mapping[str, Any]] | None = None, **options: Any) -> BaseAgent:
    """`root` as a tree of our agents."""
    app_name = root.name
    if isinstance(root, App):
        if used := [field for field, value in root if value and field not in ("name", "root_agent")]:
            raise UsageError(f"the App's `{used[0]}` cannot be carried across: remove it, or give its root_agent")
        root = root.root_agent
    given = {field.name: options.pop(field.name) for field in dataclasses.fields(Services) if field.name in options}
    outer = {name: options.pop(name) for name in BaseAgent.model_fields.keys() - {"repeatable"} if name in options}
    outer.setdefault("description", root.description)
    builder = _Builder(Services(**{"app_name": app_name, **given}), {**(overrides or {})})
    builder.overrides[root.name] = {**builder.overrides.get(root.name, {}), **options}
    tree = builder.build(root, None, is_root=True)
    if unknown := sorted(builder.overrides.keys() - builder.names):
        raise UsageError(
            f"`overrides` names {unknown[0]!r}, which is not one of the agents that became ours. (What is inside "
            f"an LLM agent or a custom agent stays ADK's.){hint(unknown[0], builder.names)}"
        )
    agent = _AdkAgent(agent=tree, in_loops=set(_in_loops(root)), **{"name": root.name, **outer})
    limit = (builder.services.run_config or adk.RunConfig()).max_llm_calls
    if limit > 0 and not any(isinstance(guard, Budget) and guard.model_calls is not None for guard in agent.guards):
        return agent.model_copy(update={"guards": [*agent.guards, Budget(model_calls=limit)]})
    return agent


@dataclasses.dataclass
class _Builder:
    services: Services
    overrides: dict[str, Mapping[str, Any]]
    names: set[str] = dataclasses.field(default_factory=set)

    def build(self, agent: Any, branch: str | None, *, is_root: bool = False) -> BaseAgent:
        self.names.add(agent.name)
        options = {"name": agent.name, "description": agent.description, **self.overrides.get(agent.name, {})}
        if option := next((option for option in _ON_VALUES if option in options), None):
            raise UsageError(f"{agent.name} reads the conversation, not an input, so it cannot take `{option}`")
        place = {"agent": agent, "services": self.services, "branch": branch}
        # A subclass is a custom agent. The names are compared, since a later ADK will not have these classes.
        kind = type(agent).__name__ if type(agent).__module__.startswith("google.adk.") else None
        if kind not in ("SequentialAgent", "LoopAgent", "ParallelAgent") or not agent.sub_agents:
            return _AdkStep(**place, is_root=is_root, **options)
        around = {"needs_approval": options.pop("needs_approval")} if "needs_approval" in options else {}
        ours: BaseAgent
        if kind == "ParallelAgent":
            above = f"{branch}.{agent.name}" if branch else agent.name
            ours = ParallelAgent([self.build(each, f"{above}.{each.name}") for each in agent.sub_agents], **options)
        elif kind == "LoopAgent":
            body = _Round([self.build(each, branch) for each in agent.sub_agents])
            ours = LoopAgent(body, **{"max_iterations": agent.max_iterations, **options})
        else:
            ours = SequentialAgent([self.build(each, branch) for each in agent.sub_agents], **options)
        for when in ("before", "after"):
            if getattr(agent, callback := f"{when}_agent_callback"):
                around[when] = _AdkCallback(**place, name=f"{when}-agent", callback=callback)
        return _WithCallbacks(name=ours.name, agent=ours, **around) if around else ours


def _in_loops(agent: Any, is_inside: bool = False) -> Iterator[str]:
    """The names of the agents that have one of ADK's loops around them."""
    if is_inside:
        yield agent.name
    for each in getattr(agent, "sub_agents", ()):
        yield from _in_loops(each, is_inside or any(kind.__name__ == "LoopAgent" for kind in type(agent).__mro__))


class _AdkAgent(BaseAgent):
    """One invocation, in which the input is the user's message.

    An escalation that ended none of ADK's loops ends the nearest of ours around it, if there is one.
    """

    type: ClassVar[str] = "adk"

    agent: BaseAgent
    in_loops: set[str]

    async def execute(self, input: Any, ctx: Context) -> Any:
        await Conversation.open(ctx, input)
        output = await ctx.call(self.agent, None, transparent=True)
        conversation = Conversation(ctx)
        exits = not self.in_loops.issuperset(conversation.escalations) and _is_in_a_loop(ctx)
        conversation.close()
        return await ctx.call(_EXIT, output) if exits else output


def _is_in_a_loop(ctx: Context) -> bool:
    try:
        return ctx.loop is not None
    except UsageError:
        return False


class _WithCallbacks(BaseAgent):
    """A workflow agent between its callbacks. If `before` answers for it, the other two are skipped."""

    type: ClassVar[str] = "adk_callbacks"

    before: BaseAgent | None = None
    agent: BaseAgent
    after: BaseAgent | None = None

    async def execute(self, input: Any, ctx: Context) -> Any:
        if self.before is not None:
            input, goes_on = await ctx.call(self.before, input)
            if not goes_on:
                return input
        output = await ctx.call(self.agent, input, transparent=True)
        return output if self.after is None else (await ctx.call(self.after, output))[0]

    def _check_edit(self, original: Any, edited: Any) -> Any:
        raise ValueError(NO_EDITS)


async def _exit_loop(reply: Any, ctx: Context) -> Any:
    ctx.exit_loop()
    return reply


_EXIT = FunctionAgent(_exit_loop, name="exit-loop")


class _Round(SequentialAgent):
    """A loop's sub-agents. The loop ends after one in which anything escalated, however deep."""

    type: ClassVar[str] = "sequential"

    async def execute(self, input: Any, ctx: Context) -> Any:
        before = len(Conversation(ctx).escalations)
        for step in self.steps:
            input = await ctx.call(step, input)
            if len(Conversation(ctx).escalations) > before:
                return await ctx.call(_EXIT, input)
        return input
