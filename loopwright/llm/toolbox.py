"""The `tools` option: what may be listed in it, the `tool` decorator, and the tools once they are open."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypedDict, Unpack, overload

from pydantic import PlainValidator, ValidationInfo

from loopwright.core.api.agent import Approval, BaseAgent, RetryLike
from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError, hint
from loopwright.core.definitions.definition import built_in_types
from loopwright.core.definitions.fields import resolved
from loopwright.llm.agent_tool import AgentTool
from loopwright.llm.tools import BaseTool, Tool
from loopwright.llm.toolset import LiveTools, Toolset


class ToolOptions(TypedDict, total=False):
    """The keywords of `tool`."""

    name: str
    description: str
    version: str | int | float | None
    needs_approval: bool | str | Callable[..., Any] | Approval
    repeatable: bool
    timeout: float | None
    retry: RetryLike | None
    rate: str | None
    cache: bool
    inline: bool
    in_order: bool
    input_type: Any


@overload
def tool(target: BaseAgent, /, **options: Unpack[ToolOptions]) -> BaseAgent: ...
@overload
def tool(target: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(target: Any = None, /, **options: Any) -> Any:
    """Make a function or an agent a tool with options. Use it as `@tool`, `@tool(...)` or `tool(agent, ...)`.

    `needs_approval` may be a predicate, which takes some arguments by name, or the dict of them as `arguments`.
    """
    if target is None:
        return functools.partial(tool, **options)
    if isinstance(target, BaseTool):
        return target.model_copy(update=options)
    return AgentTool(target, **options) if isinstance(target, BaseAgent) else Tool(target, **options)


def stop(answer: str) -> str:
    """Finish, giving your final answer. Call this alone, once the task is complete."""
    return "Finished."


def exit_loop(ctx: Context) -> str:
    """End the loop that you are part of. Call this only when no further round is needed."""
    ctx.exit_loop()
    return "The loop has ended."


def _as_tool(value: Any, info: ValidationInfo) -> Any:
    names = {"stop": stop, "exit_loop": exit_loop}
    value = resolved(value, info.context)
    if isinstance(value, str):
        if value not in names and value not in built_in_types(Toolset):
            advice = hint(value, [*names, *built_in_types(Toolset)])
            raise ValueError(f"unknown tool {value!r}.{advice} For your own function, write steps.py:name")
        value = names.get(value) or {"type": value}
    if isinstance(value, Mapping):
        value = _from_fields(dict(value), info.context)
    if isinstance(value, BaseTool | Toolset):
        return value
    if not (isinstance(value, BaseAgent) or callable(value)) or isinstance(value, type):
        raise ValueError(f"a tool is a function, an agent or a toolset, not {value!r}")
    return Tool(value, repeatable=True, inline=True) if value in (stop, exit_loop) else tool(value)


def _from_fields(fields: dict[str, Any], context: Any) -> Any:
    kind = fields.setdefault("type", "agent_tool" if "agent" in fields else "tool")
    if kind in built_in_types(BaseAgent):
        return BaseAgent.model_validate(fields, context=context)
    if kind in built_in_types(Toolset):
        return Toolset.model_validate(fields, context=context)
    known = [*built_in_types(Toolset), *built_in_types(BaseAgent)]
    raise ValueError(f"unknown type of tool {kind!r}.{hint(str(kind), known)}")


if TYPE_CHECKING:
    ToolLike = BaseAgent | Toolset | Callable[..., Any] | str
else:
    ToolLike = Annotated[Any, PlainValidator(_as_tool)]


class Toolbox:
    """The tools of one execution of an agent.

    Each change to them is recorded with its turn. The records are the agent's, since a checkpoint skips earlier turns.
    """

    def __init__(self, groups: Sequence[Sequence[BaseTool]], ctx: Context) -> None:
        self._groups = groups
        self._live = [group for group in groups if isinstance(group, LiveTools)]
        self._records = ctx.records
        self._changes: list[dict[str, Any]] = []
        self._applied = 0
        while self._live and (change := self._records.get(self._next_key)):
            self._changes.append(change)
        self.instructions = [group.instructions for group in self._live]

    @classmethod
    async def open(cls, listed: Sequence[Any], ctx: Context, stack: contextlib.AsyncExitStack) -> Toolbox:
        """The toolsets are kept open on `stack`."""
        enter = stack.enter_async_context
        return cls([await enter(each.open(ctx)) if isinstance(each, Toolset) else [each] for each in listed], ctx)

    def by_name(self) -> dict[str, BaseTool]:
        """Every tool that is on offer now."""
        tools: dict[str, BaseTool] = {}
        for each in itertools.chain(*self._groups):
            if tools.setdefault(each.name, each) is not each:
                raise UsageError(f"two tools are named {each.name!r}, and a model picks by name: rename or drop one")
        return tools

    async def refresh(self, turn: int, ctx: Context) -> bool:
        """Bring the tools up to date for the turn of `ctx`, and say whether they changed."""
        if self._live and turn and not ctx.records.has_run():
            for index, group in enumerate(self._live):
                if (listing := await group.relist()) not in (None, group.listing):
                    change = {"turn": turn, "toolset": index, "listing": listing}
                    self._records.put(self._next_key, change)
                    self._changes.append(change)
        due = [change for change in self._changes[self._applied :] if change["turn"] <= turn]
        for change in due:
            self._live[change["toolset"]].update(change["listing"])
        self._applied += len(due)
        return bool(due)

    @property
    def _next_key(self) -> str:
        return f"tools{len(self._changes)}"
