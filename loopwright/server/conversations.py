"""A session as the page shows it: one exchange for each run that it has had."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from loopwright.core.base.errors import StoreError, UnknownRun
from loopwright.core.base.media import labelled
from loopwright.core.base.messages import Message, ToolResult, content_of
from loopwright.core.journal.addresses import START
from loopwright.core.journal.sessions import OPEN, run_of
from loopwright.core.journal.store import Record
from loopwright.core.values.conversion import preview
from loopwright.debugger.summary import overview
from loopwright.server.shapes import as_json
from loopwright.store import BaseStore

_STATES = {
    "Not run: ": "not_run",
    "Interrupted, and may or may not": "interrupted",
    "A person denied this call": "denied",
    "Nobody approved this call": "denied",
}
"""A message keeps of a call's outcome only what the model was told. Any other error is a failure."""


def conversation_routes(store: BaseStore) -> APIRouter:
    """The route under `/api/conversations`. It is for the page alone, and changes with it."""
    router = APIRouter(include_in_schema=False)

    @router.get("/{name:path}")
    def read_conversation(name: str, start: Annotated[int, Query(ge=0)] = 0) -> Response:
        """The exchanges from number `start` on. Only a session's last one ever changes."""
        return as_json([_exchange(store, name, record) for record in store.session_records(name)[start:]])

    return router


def _exchange(store: BaseStore, name: str, record: Record) -> dict[str, Any]:
    try:
        run = overview(run_of(store, name, record))
    except UnknownRun:
        run = {"status": "crashed" if record.kind == OPEN else record.kind}
    facts = {field: run.get(field) for field in ("run_id", "status", "message", "output", "usage")}
    facts |= {"key": record.agent, "is_open": record.kind == OPEN, "is_kept": True, "other_calls": []}
    try:
        entry = store.decode(record.data)
        messages = entry["messages"]
        # Reading the input is spared where the one user message can only be the person's.
        is_plain = sum(message.role == "user" for message in messages) == 1
        given = [] if is_plain or "run_id" not in run else _input_of(store, record.agent)
    except StoreError as error:  # it holds a class that this process lacks
        return facts | {"lines": [{"kind": "note", "text": f"This exchange cannot be read here: {error}"}]}
    lines = list(_lines(messages or given, max(len(given), 1)))
    return facts | {"lines": lines, "is_kept": bool(messages), "other_calls": entry["other_calls"]}


def _input_of(store: BaseStore, run_id: str) -> list[Message]:
    start = store.record(run_id, START)
    if (input := start and store.decode(start.data)["input"]) is None:
        return []
    is_conversation = isinstance(input, list) and all(isinstance(item, Message) for item in input)
    return input if is_conversation else [Message.user(preview(input))]


def _lines(messages: Sequence[Message], given: int) -> Iterator[dict[str, str]]:
    """After the `given` messages of the input, one in the user's role is the workflow's own, such as feedback."""
    for index, message in enumerate(messages):
        if message.thinking:
            yield {"kind": "reasoning", "text": message.thinking}
        if text := labelled(content_of(message.parts)):
            yield {"kind": "note" if message.role == "user" and index >= given else message.role, "text": text}
        results = {result.call_id: result for reply in messages[index + 1 : index + 2] for result in reply.results}
        for call in message.calls:
            yield {"kind": "call", "name": call.name, "arguments": call.arguments, **_outcome(results.get(call.id))}


def _outcome(result: ToolResult | None) -> dict[str, str]:
    if result is None:
        return {"state": "not_run", "result": ""}
    failure = next((state for words, state in _STATES.items() if result.content.startswith(words)), "failed")
    return {"state": failure if result.is_error else "done", "result": result.content}
