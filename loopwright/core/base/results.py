"""What a run returns."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from typing import Any, Literal

from loopwright.core.base.generic import Output, StaticGeneric
from loopwright.core.base.messages import Message
from loopwright.core.base.usage import NO_USAGE, Usage

Status = Literal["completed", "stopped", "paused", "cancelled", "failed"]


def moment_of(time: float | None) -> datetime.datetime | None:
    """A Unix time as an aware `datetime`."""
    return None if time is None else datetime.datetime.fromtimestamp(time, datetime.UTC)


def moment_text(time: float) -> str:
    """A Unix time as a person reads it."""
    return f"{moment_of(time):%Y-%m-%d %H:%M:%S} UTC"


@dataclass(frozen=True, slots=True)
class PassedError:
    """A failure that the run continued past. `index` is the iteration's, the item's or the branch's, from 0."""

    path: str
    index: int
    input: Any
    message: str


@dataclass(frozen=True, slots=True)
class Pending:
    """A question that waits for a person. Answer it with `answers={id: value}`.

    An `approval` takes true, false or an edited input; a `guard` takes true to go on or false to stop; an `outcome`
    takes true to run the step again, false to count it as failed, or `{"output": value}` if it did finish.
    """

    id: str
    path: str
    question: str
    input: Any
    kind: Literal["question", "approval", "guard", "outcome"] = "question"
    expires_at: datetime.datetime | None = None
    """When it expires, if it does."""
    refused: str | None = None
    """Why the last answer from the inbox was found invalid."""
    answer_schema: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    """The JSON Schema of the answer, if the question has an `output_type`."""


@dataclass(frozen=True, slots=True)
class LoopResult:
    """A loop's latest execution. `stop_reason` is None if it did not end. `depth` counts the loops around it."""

    iterations: int
    stop_reason: str | None
    message: str
    last: Any
    accumulated: Any
    depth: int = 0
    usage: Usage = NO_USAGE
    turns: list[Any] = field(default_factory=list, repr=False)
    """The `Turn` records, if this is a tool loop."""
    messages: list[Message] = field(default_factory=list, repr=False)
    """The conversation, if this is a tool loop."""
    evidence: dict[str, Any] = field(default_factory=dict)
    """The figures behind the stop, from the loop's conditions, as plain JSON."""


@dataclass(frozen=True, slots=True)
class Result(StaticGeneric[Output]):
    """How a run ended, and its work so far.

    `iterations` and `stop_reason` describe the outermost loop, the last in declared order, unless a guard or a
    denial stopped the run. `loops` is keyed by path without iteration numbers, such as `outer/inner`.
    """

    run_id: str
    status: Status
    output: Output
    message: str
    stop_reason: str | None
    iterations: int
    state: dict[str, Any]
    usage: Usage
    errors: list[PassedError]
    pending: list[Pending]
    loops: dict[str, LoopResult]
    elapsed: float
    evidence: dict[str, Any] = field(default_factory=dict)
    """The figures behind the outermost loop's stop."""
    wake_at: datetime.datetime | None = None
    """When a paused run is next due, if it has a deadline."""

    @property
    def turns(self) -> list[Any]:
        """The `Turn` records of the last tool loop."""
        return next((loop.turns for loop in reversed(self.loops.values()) if loop.messages), [])

    @property
    def messages(self) -> list[Message]:
        """The conversation of the last tool loop."""
        return next((loop.messages for loop in reversed(self.loops.values()) if loop.messages), [])
