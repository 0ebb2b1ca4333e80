"""`Todos`: a checklist in the run's state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from loopwright.core.api.agent import Approval
from loopwright.core.api.context import Context
from loopwright.llm.tools import Tool
from loopwright.tools.base import BuiltInToolset


class Todo(NamedTuple):
    """One item of a checklist."""

    id: str
    text: str
    done: bool


class Todos(BuiltInToolset):
    """Lets a model keep a checklist under `key` in the state. Nothing outside the run changes, so it does not ask.

    The state holds a list of additions and completions, since appends from parallel calls never clash.
    """

    key: str = Field(default="todos", kw_only=False, min_length=1)
    needs_approval: bool | Approval = False

    def tools(self) -> Sequence[Tool]:
        """The tools."""

        def add_todo(ctx: Context, text: Annotated[str, Field(max_length=500)]) -> str:
            """Add one item to your to-do list."""
            if not (text := _one_line(text)):
                raise ValueError("the text is empty. Say what is to be done")
            self.items(ctx.state)  # refuses a key that holds something else
            ctx.state.append(self.key, {"id": ctx.idempotency_key[:12], "text": text})
            return f"Added: {text}"

        def complete_todo(ctx: Context, todo: int | str) -> str:
            """Mark an item of your to-do list as done.

            Args:
                todo: Its number in the list, from 1, or its exact text.
            """
            todos, wanted = self.items(ctx.state), _one_line(str(todo))
            named = sorted((item for item in todos if item.text == wanted), key=lambda i: i.done)
            numbered = [item for number, item in enumerate(todos, 1) if str(number) == wanted]
            if not (found := numbered + named if isinstance(todo, int) else named + numbered):
                raise ValueError(f"there is no item {todo!r}. {_listed(todos)}")
            if found[0].done:
                return f"Already done: {found[0].text}"
            ctx.state.append(self.key, {"id": found[0].id, "done": True})
            return f"Done: {found[0].text}"

        def list_todos(ctx: Context) -> str:
            """Show your to-do list."""
            return _listed(self.items(ctx.state))

        # A write to the state lands only with the call's record, so these are safe to run again after a crash.
        changing = [self._changing(each, inline=True, repeatable=True) for each in (add_todo, complete_todo)]
        return [*changing, self._reading(list_todos, inline=True)]

    def items(self, state: Mapping[str, Any]) -> list[Todo]:
        """The checklist in a state, such as `result.state` or `ctx.state`, in the order added."""
        log = state.get(self.key, [])
        if not (isinstance(log, list) and all(isinstance(entry, dict) and "id" in entry for entry in log)):
            raise ValueError(f"state[{self.key!r}] holds something other than a to-do list: give Todos another `key`")
        done = {entry["id"] for entry in log if entry.get("done")}
        return [Todo(entry["id"], entry["text"], entry["id"] in done) for entry in log if "text" in entry]


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _listed(todos: Sequence[Todo]) -> str:
    lines = [f"{number}. [{'x' if item.done else ' '}] {item.text}" for number, item in enumerate(todos, 1)]
    return "\n".join([f"{sum(item.done for item in todos)} of {len(todos)} done.", *lines])
