"""The events that `agent.stream` yields. Each has the `path` of the call that it is about."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from loopwright.core.base.results import Pending, Result


@dataclass(frozen=True, slots=True)
class Event:
    """The base of all events. A `replayed` one repeats a report of work done before a resume or a fork."""

    path: str
    replayed: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class RunStarted(Event):
    """The first event."""

    run_id: str


@dataclass(frozen=True, slots=True)
class RunFinished(Event):
    """The last event, however the run ended."""

    result: Result


@dataclass(frozen=True, slots=True)
class AgentStarted(Event):
    """An agent was called. `type` is its name in YAML."""

    type: str


@dataclass(frozen=True, slots=True)
class AgentFinished(Event):
    """An agent returned."""

    output: Any
    seconds: float


@dataclass(frozen=True, slots=True)
class AgentFailed(Event):
    """An agent failed. An enclosing agent may still handle the failure."""

    error: str


@dataclass(frozen=True, slots=True)
class Retrying(Event):
    """An attempt failed, and number `attempt` starts in `delay` seconds. Discard text that the failed one streamed."""

    attempt: int
    delay: float
    error: str


@dataclass(frozen=True, slots=True)
class Progress(Event):
    """A loop finished an iteration, or a map an item.

    `iteration` counts those finished, and `total` is the most there can be, if known. `stage` is what a step last
    gave to `ctx.report`, or else the name of the step that ran last. `eta` is the estimated seconds left.
    `evidence` is what `result.evidence` would hold if the loop ended now.
    """

    iteration: int
    total: int | None
    metric: float | None
    stage: str | None
    elapsed: float
    eta: float | None
    evidence: dict[str, Any] = field(default_factory=dict, kw_only=True, compare=False)


@dataclass(frozen=True, slots=True)
class GuardWarning(Event):
    """A guard is near its limit, or is past it and lets the run go on."""

    guard: str
    message: str


@dataclass(frozen=True, slots=True)
class Question(Event):
    """A person is needed. If the stream waits for answers, give one with `run.answer(event.id, value)`."""

    pending: Pending

    @property
    def id(self) -> str:
        """What `run.answer` takes."""
        return self.pending.id


@dataclass(frozen=True, slots=True)
class TextDelta(Event):
    """A model wrote some of its reply."""

    text: str


@dataclass(frozen=True, slots=True)
class ThinkingDelta(Event):
    """A model wrote some of its reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class ToolCallUpdate(Event):
    """Call number `index` of a turn changed state. `text` is some or all of its arguments, or its result.

    `denied` marks the last update of a call that did not run because its approval was denied or expired.
    """

    index: int
    name: str
    state: Literal["arguments", "awaiting_approval", "running", "done", "failed"]
    text: str
    denied: bool = field(default=False, kw_only=True)


class Envelope:
    """What agents pass each other around an `output`, which is all that events show of it."""

    __slots__ = ()
    _is_plumbing = True
    output: Any
