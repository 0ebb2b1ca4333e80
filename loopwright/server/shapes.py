"""The JSON that the API takes and gives."""

from typing import Any, Literal

from fastapi import Response
from pydantic import BaseModel, ConfigDict

from loopwright.debugger.reading import to_json


class Shape(BaseModel):
    """An object in which a mistyped field is refused."""

    model_config = ConfigDict(extra="forbid")


class NewRun(Shape):
    """Without `input`, the workflow's own is used. It goes on from a `session`, or from the completed run `after`.

    With both, the session is a new one that starts with that run's conversation.
    """

    workflow: str
    input: Any = None
    state: dict[str, Any] | None = None
    after: str | None = None
    session: str | None = None


class Upload(Shape):
    """The suffix of `name` says how the file is read. `decimal` is a table's decimal mark, if that is in doubt."""

    name: str
    base64: str
    decimal: Literal[".", ","] | None = None


class NewRunFromFile(Shape):
    """The content of `file` is the input."""

    workflow: str
    file: Upload
    state: dict[str, Any] | None = None
    session: str | None = None


class Resume(Shape):
    """`retry_failed` redoes the items that the run passed over, and all that follows from them."""

    retry_failed: bool = False


class Answer(Shape):
    """For an approval, `value` is true, false or an edited input."""

    id: str
    value: Any


class Signal(Shape):
    """Signals with one `key` are delivered once, so a webhook may be sent again."""

    name: str
    value: Any = None
    key: str | None = None


class Fork(Shape):
    """`at` is the step or iteration to redo from, such as `refine/3`."""

    at: str
    state: dict[str, Any] | None = None


class Edit(Shape):
    """`base_version` is the version that was edited. If it is no longer the latest, nothing is saved."""

    base_version: int
    content: str | None = None
    title: str | None = None


class Workflow(Shape):
    """`chat` says whether a run can go on `after` another, and `sessions` whether in one. `input` is its own.

    `changed` names its files that differ from what the server runs, and `reloads` says whether it can load them.
    """

    name: str
    description: str | None
    chat: bool
    sessions: bool
    input: str | None
    changed: list[str]
    reloads: bool


class Usage(Shape):
    """`usd` is null once any call has no known price."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    usd: float | None
    model_calls: int
    tool_calls: int
    estimated_calls: int


class Question(Shape):
    """`input` is what it is about, as text. `refused` is why the last answer from the inbox was not taken."""

    id: str
    path: str
    kind: str
    question: str
    input: str
    expires_at: float | None
    refused: str | None
    answer_schema: dict[str, Any] | None


class Wait(Shape):
    """A wait for a `signal`, a `deadline` or both. `refused` is why a signal did not end it."""

    path: str
    signal: str | None
    deadline: float | None
    refused: str | None


class Origin(Shape):
    """The run and the step that a fork started from."""

    run_id: str
    at: str


class Run(Shape):
    """`workflow` is null if this server cannot run it. `output` is text, cut to 2,000 characters.

    A figure is null until the run has ended, except the `usage` and `elapsed` of one that this server is running.
    """

    run_id: str
    name: str
    workflow: str | None
    status: Literal["running", "completed", "stopped", "paused", "cancelled", "failed", "crashed"]
    message: str
    stop_reason: str | None
    iterations: int | None
    elapsed: float | None
    usage: Usage | None
    output: str | None
    pending: list[Question]
    waits: list[Wait]
    wake_at: float | None
    forked_from: Origin | None
    session: str | None
    model: str | None
    passed_over: int
    advice: str | None
    created: float
    updated: float


class StateChange(Shape):
    """What a fork set in the state, as text."""

    at: str
    state: str


class Given(Shape):
    """What a run began with, as text of up to a million characters, or null for none."""

    input: str | None
    state: str | None
    changes: list[StateChange]


class Refusal(Shape):
    """Why a request was refused, and what to do."""

    detail: str


def as_json(value: Any, status: int = 200) -> Response:
    """A response that can hold any text, even one that is not valid Unicode."""
    return Response(to_json(value), status, media_type="application/json")
