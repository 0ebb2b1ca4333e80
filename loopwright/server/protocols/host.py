"""What the protocols share: running a workflow for a client that stays to the end, and telling it how that went."""

from __future__ import annotations

import contextlib
import json
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from pydantic import PydanticUserError

from loopwright.core.api.agent import BaseAgent, children_of
from loopwright.core.api.streaming import RunStream, run_of
from loopwright.core.base.errors import UsageError
from loopwright.core.base.events import Event
from loopwright.core.base.results import Pending, Result
from loopwright.core.journal.store import RunInfo, Store
from loopwright.core.runtime import engine
from loopwright.core.values.conversion import JsonConverter, UnconvertibleValue, preview
from loopwright.guards import MaxIterations
from loopwright.llm.agent_tool import AgentTool
from loopwright.server.runs import Runs, Start
from loopwright.server.workflows import Workflows

_ERRORS_SHOWN = 5
_BACKLOG = 256


@dataclass(frozen=True)
class Outcome:
    """How a run ended. Its `status` is `incomplete` if it completed with a flaw, so only `completed` is a success."""

    result: Result
    status: str
    message: str
    output: Any
    """As plain JSON."""
    refusals: list[str]
    """Why answers were not taken."""


@dataclass(frozen=True)
class Attended:
    """A run, and its events. They end once the run can be resumed."""

    agent: BaseAgent
    run: RunStream
    events: MemoryObjectReceiveStream[Event]
    late: Collection[str]
    """The ids of the answers that came after their questions had closed."""

    def outcome(self) -> Outcome:
        """Call it once, after the last event."""
        result = self.run.result
        gaps: list[UnconvertibleValue] = []
        has_output = result.status not in ("failed", "paused")
        output = JsonConverter(gaps=gaps, last_reader=True).data(result.output) if has_output else None
        flaws = [f"Passed over {error.path}: {preview(error.message, 300)}" for error in result.errors[:_ERRORS_SHOWN]]
        flaws += [f"The output has {gap.stand_in} in place of data, since {gap}." for gap in gaps[:_ERRORS_SHOWN]]
        guards = _guard_types(self.agent)
        for path, loop in result.loops.items():
            if result.status == "completed" and loop.depth == 0 and loop.stop_reason in guards:
                flaws.append(f"A guard cut {path} short. {loop.message * (loop.message not in result.message)}".strip())
        refusals = [f"The answer to {id} was not used: it had expired or been answered." for id in self.late]
        refusals += run_of(self.run).refused_answers
        status = "incomplete" if result.status == "completed" and (flaws or refusals) else result.status
        message = "\n".join([f"Run {result.run_id} ({status}): {result.message}", *flaws, *refusals])
        return Outcome(result, status, encodable(message), encodable(output), refusals)


Attending = contextlib.AbstractAsyncContextManager[Attended]


@dataclass(frozen=True)
class Host:
    """Runs workflows among the server's other runs, so that its page shows them and stopping it cancels them."""

    workflows: Workflows
    runs: Runs
    store: Store
    services: Mapping[str, Any]
    """`model` and `deps`."""

    async def info(self, run_id: str) -> RunInfo:
        """What the store knows of a run, which must be of one of the workflows."""
        await self.runs.released(run_id)
        info = await engine.in_thread(self.store.info, run_id)
        self.workflows.of(info)
        return info

    def start(self, agent: BaseAgent, *input: Any, **options: Any) -> Attending:
        """A new run, which pauses at a question. Leaving the block early cancels it."""
        return self._attend(agent, partial(agent.stream, *input, **{**self.services, **options}))

    def resume(self, info: RunInfo, answers: Mapping[str, Any]) -> Attending:
        """Go on with a paused run, or replay a completed one for its output."""
        if info.status in ("running", "crashed"):
            cure = "Ask again later." if info.status == "running" else "Whoever runs the server can resume it."
            raise UsageError(f"Run {info.run_id} ({info.status}): {cure}")
        if info.status not in ("paused", "completed"):  # a client must not undo a person's cancel or denial
            why = info.details.get("message", "") if info.status != "cancelled" else "Cancelled."
            raise UsageError(f"Run {info.run_id} ({info.status}): {why}")
        agent, asked = self.workflows.of(info), open_questions(info)
        timely = {id: answer for id, answer in answers.items() if id in asked}
        model = self.workflows.model_for(info, self.services.get("model"))
        resume = partial(agent.stream_resume, info.run_id, **{**self.services, "model": model}, answers=timely)
        return self._attend(agent, resume, answers.keys() - asked)

    @contextlib.asynccontextmanager
    async def _attend(self, agent: BaseAgent, start: Start, late: Collection[str] = ()) -> AsyncIterator[Attended]:
        send, events = anyio.create_memory_object_stream[Event](_BACKLOG)
        with events:
            with anyio.CancelScope(shield=True):  # or a run might begin, and have nobody to cancel it
                run = await self.runs.begin(partial(start, store=self.store, wait=False), send)
            try:
                yield Attended(agent, run, events, late)
            finally:
                run.cancel()


def open_questions(info: RunInfo) -> dict[str, str]:
    """The kind of each question that a run is paused on, by id."""
    return {each["id"]: each["kind"] for each in info.details.get("pending", []) if info.status == "paused"}


def _guard_types(agent: BaseAgent) -> set[str]:
    """The stop reasons that mean a limit was reached, the user's own guards' included."""
    return {MaxIterations.type, *(guard.type for guard in agent.guards)}.union(*map(_guard_types, children_of(agent)))


def as_tool(agent: BaseAgent) -> AgentTool:
    """What describes and checks a workflow's input, from the type hint of the function that it reaches first."""
    try:
        return AgentTool(agent, name="workflow")
    except PydanticUserError:  # the type has no JSON Schema
        return AgentTool(agent, name="workflow", input_type=Any)


def wording(pending: Pending) -> str:
    """A question with the whole of what it would approve."""
    shows_input = pending.kind in ("approval", "outcome") and pending.input is not None
    text: str = encodable(f"{pending.question}\n{preview(pending.input)}" if shows_input else pending.question)
    return text


def encodable(data: Any) -> Any:
    """JSON data with `?` for each lone surrogate, on which the SDKs would break the connection."""
    return json.loads(json.dumps(data, ensure_ascii=False).encode("utf-8", "replace"))
