"""State-driven memory: the model sees a compact state that code keeps, in place of the conversation."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

from loopwright.core.base.media import joined
from loopwright.core.base.messages import Message, content_of, user_message
from loopwright.core.values.conversion import Converter, as_text
from loopwright.llm.arguments import parse_arguments
from loopwright.llm.tools import Tool
from loopwright.llm.turns import Observation, Turn

INSTRUCTIONS = (
    "You do not see the earlier turns of this work. Each turn shows you the working state, which is all that is "
    "remembered, then the task, then the results of your last turn only. Do not redo a step that the state "
    "shows as completed. When the task is complete, give your final answer."
)
_KEPT = {"completed_steps": 6, "files_touched": 10, "findings": 8, "plan": 12}
_LONGEST = 200


class WorkingState(BaseModel):
    """The default state of `memory="state"`. Its lists keep their newest entries, so its size is bounded."""

    model_config = ConfigDict(defer_build=True)

    goal: str = ""
    plan: list[str] = []
    completed_steps: list[str] = []
    steps_taken: int = 0
    files_touched: list[str] = []
    findings: list[str] = []
    status: str = "starting"


def note(finding: str = "", plan: list[str] | None = None) -> str:
    """Keep something in the working state, since the results that you see now are gone next turn.

    Args:
        finding: One fact that you will need later, in a short sentence.
        plan: The steps that are left. It replaces the plan.
    """
    return "Noted." if len(finding) <= _LONGEST else f"Noted, but cut to {_LONGEST} characters."


@functools.cache
def note_tool() -> Tool:
    """How a model proposes findings and a plan. Code decides what is kept."""
    return Tool(note, repeatable=True, inline=True)


def initial_state(given: Any, task: str) -> BaseModel:
    """A new state from the `working_state` option: a pydantic model, its class, or None for the default."""
    state: BaseModel = given.model_copy(deep=True) if isinstance(given, BaseModel) else (given or WorkingState)()
    if isinstance(state, WorkingState) and not state.goal:
        state.goal = _clipped(task)
    return state


def updated(state: BaseModel, turn: Turn, tools: Mapping[str, Any]) -> BaseModel:
    """A copy of `state`, which for a `WorkingState` says what the turn did. No tool's output goes into it."""
    state = state.model_copy(deep=True)
    if isinstance(state, WorkingState):
        for observation in turn.observations:
            _enter(state, observation, is_note=tools.get(observation.call.name) is note_tool())
        failed = turn.decision == "refused" or any(o.outcome != "done" for o in turn.observations)
        state.status = "done" if turn.answer is not None else "the last turn had errors" if failed else "working"
    return state


def _enter(state: WorkingState, observation: Observation, *, is_note: bool) -> None:
    call = observation.call
    arguments = parse_arguments(call) if observation.outcome == "done" else {}
    if is_note and observation.outcome == "done":
        if finding := arguments.get("finding"):
            _push(state, "findings", str(finding))
        if isinstance(plan := arguments.get("plan"), list):
            state.plan = [_clipped(str(step)) for step in plan[: _KEPT["plan"]]]
        return
    state.steps_taken += 1
    shown = ", ".join(f"{name}={_clipped(as_text(value), 40)}" for name, value in arguments.items())
    _push(state, "completed_steps", f"{state.steps_taken}. {call.name}({shown}): {observation.outcome}")
    if isinstance(path := arguments.get("path"), str):
        _push(state, "files_touched", path)


def _push(state: WorkingState, field: str, entry: str) -> None:
    entry = _clipped(entry)
    setattr(state, field, [*(old for old in getattr(state, field) if old != entry), entry][-_KEPT[field] :])


def _clipped(text: str, limit: int = _LONGEST) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def view(state: BaseModel, task: Message, last: Turn | None) -> list[Message]:
    """All that the model is shown in one turn."""
    content = Converter().content(state, separators=(",", ":"))
    opening = user_message(joined(["Working state:\n", *content, "\n\nTask:\n", *content_of(task.parts)]))
    return [opening] if last is None else [opening, *last.messages[last.notice is not None :]]
