"""Models for tests. They reply as they are told to, or as a real model once did."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
import json
import os
import re
import threading
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from loopwright.core.base.errors import UsageError
from loopwright.core.base.media import MEDIA_TYPES, Media
from loopwright.core.base.messages import Message, Part, Text, Thinking, ToolCall, ToolResult
from loopwright.core.base.model import Delta, Model, ModelError, ModelLike, ModelRequest, ModelResponse, OnDelta
from loopwright.core.base.usage import Usage
from loopwright.core.execution.inspection import address_of
from loopwright.core.values.conversion import JsonConverter
from loopwright.models.call import current_listener
from loopwright.models.media_types import without_tool_media
from loopwright.models.prices import Price
from loopwright.models.resolve import resolve_model

__all__ = ["FunctionModel", "RecordedModel", "Reply", "ScriptedModel", "call"]

Reply = str | dict[str, Any] | BaseModel | Part | Sequence[Part | str] | Message | ModelResponse | BaseException
"""Text; a dict or pydantic model, sent as JSON; parts; a whole message or response; or an exception to raise."""

_DEFAULT_USAGE = Usage(input_tokens=10, output_tokens=5)
_to_json = json.JSONEncoder(ensure_ascii=False, default=to_jsonable_python).encode
_PARTS: dict[str, Any] = {"text": Text, "thinking": Thinking, "call": ToolCall}
_LONGEST_DIFF = 40
_words = re.compile(r"\S+\s*|\s+").findall


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A reply that calls the tool `name`. Put several in a list to make them in one turn."""
    return ToolCall(name, _to_json(arguments))


class FunctionModel(Model):
    """A model whose reply is `function(request)`, sync or async. Each call reports `usage`, at `price` if given."""

    provider = "test"
    name = "function"
    retry_delay = 0.0
    media_types = MEDIA_TYPES

    def __init__(
        self,
        function: Callable[[ModelRequest], Reply | Awaitable[Reply]],
        *,
        usage: Usage | None = _DEFAULT_USAGE,
        price: Price | None = None,
    ) -> None:
        self._function = function
        self._usage = usage
        self._price = price
        self._instance = uuid.uuid4().hex

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        reply = self._function(request)
        if not isinstance(reply, str | ToolCall) and inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, BaseException):
            raise reply
        message = reply.message if isinstance(reply, ModelResponse) else _as_message(reply)
        calls = await _stream_parts(message, on_delta)
        if isinstance(reply, ModelResponse):
            return reply
        return ModelResponse(message, "tool_calls" if calls else "stop", self._usage)

    def price(self, usage: Usage) -> float | None:
        return self._price.of(usage) if self._price else None

    @property
    def identity(self) -> str:
        return f"{self.provider}:{self.name}:{self._instance}"


class ScriptedModel(FunctionModel):
    """A model that gives `replies` in order, and keeps what it was asked in `requests`."""

    name = "scripted"

    def __init__(
        self, replies: Iterable[Reply], *, usage: Usage | None = _DEFAULT_USAGE, price: Price | None = None
    ) -> None:
        if isinstance(replies, str | dict | BaseModel) or not isinstance(replies, Iterable):
            raise UsageError(f"ScriptedModel takes a list of replies: write ScriptedModel([{replies!r}]).")
        super().__init__(self._next_reply, usage=usage, price=price)
        self.requests: list[ModelRequest] = []
        self._replies = deque(replies)
        self._scripted = len(self._replies)

    @property
    def unused(self) -> list[Reply]:
        """The replies that have not been asked for."""
        return list(self._replies)

    def assert_finished(self) -> None:
        """Fail unless the model was called exactly once for each reply."""
        if len(self.requests) != self._scripted:
            raise AssertionError(f"{self._tally()} Unused: {self.unused!r}")

    def _next_reply(self, request: ModelRequest) -> Reply:
        self.requests.append(dataclasses.replace(request, messages=list(request.messages)))
        if not self._replies:
            last = request.messages[-1] if request.messages else None
            raise ModelError(f"{self._tally()} Add a reply to the script. The last message was {last!r:.300}")
        return self._replies.popleft()

    def _tally(self) -> str:
        return f"ScriptedModel: {len(self.requests)} requested, {self._scripted} scripted."


def _as_message(reply: object) -> Message:
    if isinstance(reply, Message):
        return reply
    if isinstance(reply, list | tuple):
        return Message("assistant", tuple([_as_part(item) for item in reply]))
    return Message("assistant", (_as_part(reply),))


def _as_part(reply: object) -> Part:
    if isinstance(reply, str):
        return Text(reply)
    if isinstance(reply, Part):
        return reply
    if isinstance(reply, dict):
        return Text(_to_json(reply))
    if isinstance(reply, BaseModel):
        return Text(reply.model_dump_json(by_alias=True))
    raise UsageError(
        f"A test model cannot reply with {reply!r}. Give text, a dict, a pydantic model, a call(...), a list of parts, "
        "a Message, a ModelResponse or an exception."
    )


class RecordedModel(Model):
    """Replies from the JSON Lines file at `path`, found by the request and by the path of the call that makes it.

    With `model`, a missing reply is asked of it and added to the file. Without, the call fails and shows how its
    request differs from the nearest one. Errors are not recorded.
    """

    provider = "test"
    name = "recorded"
    media_types = MEDIA_TYPES

    def __init__(self, path: str | os.PathLike[str], model: ModelLike | None = None) -> None:
        self.path = Path(path)
        self.model = None if model is None else resolve_model(model)
        if self.model is not None:
            self.retries, self.retry_delay = self.model.retries, self.model.retry_delay
            self.media_types = frozenset(self.model.media_types)
        self._lock = threading.Lock()
        self._entries: dict[tuple[str, str], dict[str, Any]] = {}
        self._price: Price | None = None
        self._read()

    def __repr__(self) -> str:
        return f"RecordedModel({str(self.path)!r})"

    @property
    def identity(self) -> str:
        return f"{self.provider}:{self.name}:{self.path.resolve()}"

    def price(self, usage: Usage) -> float | None:
        if self.model is not None:
            return self.model.price(usage)
        return None if self._price is None else self._price.of(usage)

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        listener = current_listener.get()
        at, asked = "" if listener is None else address_of(listener.ctx), _described(request)
        # The recorded model may have been unable to see what a tool returned.
        entry = self._entries.get(_key(at, asked)) or self._entries.get(
            _key(at, _described(without_tool_media(request)))
        )
        if entry is not None:
            response = _response(entry["reply"])
            await _stream_parts(response.message, on_delta)
            return response
        if self.model is None:
            raise ModelError(self._miss(at, asked))
        response = await self.model.respond(request, on_delta)
        answerer = self.model if listener is None or listener.model is self else listener.model
        if response.cost is None and response.usage is not None:
            response = dataclasses.replace(response, cost=answerer.price(response.usage))
        self._record({"at": at, "request": asked, "reply": _reply(response), "price": _rates(self.model)})
        return response

    def _read(self) -> None:
        try:
            lines = self.path.read_bytes().splitlines()
        except OSError as error:
            if self.model is not None and isinstance(error, FileNotFoundError):
                return
            advice = "Check the path. To record it, give the real model: RecordedModel(path, model=...)."
            raise UsageError(f"Cannot read the recording {self.path}: {error.strerror}. {advice}") from None
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    self._keep(json.loads(line))
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                problem = f"{self.path}:{number} is not a recorded reply ({error!r:.200})"
                raise UsageError(f"{problem}. Mend the line, or delete it and record again.") from None

    def _keep(self, entry: dict[str, Any]) -> None:
        _response(entry["reply"])
        self._entries.setdefault(_key(entry["at"], entry["request"]), entry)
        self._price = Price(**entry["price"]) if entry.get("price") else None

    def _record(self, entry: dict[str, Any]) -> None:
        with self._lock:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                file.seek(max(0, file.tell() - 1))
                gap = b"" if file.read() in (b"", b"\n") else b"\n"  # an editor may have dropped the last one
                file.write(gap + json.dumps(entry).encode() + b"\n")
            self._keep(entry)

    def _miss(self, at: str, asked: dict[str, Any]) -> str:
        problem = f"{self.path} has no reply to this request at {at or 'the top'}."
        cure = "To record it, give the real model: RecordedModel(path, model=...)."
        if not self._entries:
            return f"{problem} It is empty. {cure}"
        lines = _lines(asked)

        def distance(entry: dict[str, Any]) -> tuple[int, bool]:
            return len(set(lines) ^ set(_lines(entry["request"]))), entry["at"] != at

        nearest = min(self._entries.values(), key=distance)
        changes = list(difflib.unified_diff(_lines(nearest["request"]), lines, lineterm="", n=1))[2:]
        shown = "\n".join(line[:300] for line in changes[:_LONGEST_DIFF])
        difference = f"differs (- recorded, + now):\n{shown}" if changes else "is the same, but for its path."
        return f"{problem} {cure}\nThe nearest request, at {nearest['at'] or 'the top'}, {difference}"


def _key(at: str, request: dict[str, Any]) -> tuple[str, str]:
    return at, json.dumps(request, sort_keys=True)


def _lines(request: dict[str, Any]) -> list[str]:
    return json.dumps(request, indent=1, sort_keys=True, ensure_ascii=False).replace("\\n", "\\n\n").split("\n")


def _described(request: ModelRequest) -> dict[str, Any]:
    """A request as JSON, less its defaults, so that a field added later leaves recordings valid."""
    blank = ModelRequest(())
    fields = {field.name: getattr(request, field.name) for field in dataclasses.fields(request)}
    fields["tools"] = tuple(request.tools)
    given = {name: value for name, value in fields.items() if name != "messages" and value != getattr(blank, name)}
    messages = [{message.role: list(map(_part, message.parts))} for message in request.messages]
    return {"messages": messages, **JsonConverter().data(given)}


def _part(part: Part) -> Any:
    """A part without what only its provider reads, such as signatures."""
    match part:
        case Text():
            return part.text
        case Thinking():
            return {"thinking": part.text}
        case ToolCall():
            return {"call": part.name, "arguments": part.arguments}
        case ToolResult():
            return {"error" if part.is_error else "result": [part.content, *map(_part, part.media)]}
        case Media():
            return {part.media_type: part.digest}


def _reply(response: ModelResponse) -> dict[str, Any]:
    kinds = {kind: name for name, kind in _PARTS.items()}
    parts = [{kinds[type(part)]: dataclasses.asdict(part)} for part in response.message.parts]  # type: ignore[arg-type]
    facts = {name: getattr(response, name) for name in ("finish_reason", "model", "id", "cost")}
    return {"parts": parts, **facts, "usage": response.usage and _tokens(response.usage)}


def _tokens(usage: Usage) -> dict[str, int]:
    return {name: count for name, count in dataclasses.asdict(usage).items() if type(count) is int and count}


def _response(reply: dict[str, Any]) -> ModelResponse:
    parts = [_PARTS[kind](**fields) for part in reply["parts"] for kind, fields in part.items()]
    usage = None if reply["usage"] is None else Usage(**reply["usage"])
    facts = reply["model"], reply["id"], reply["cost"]
    return ModelResponse(Message("assistant", tuple(parts)), reply["finish_reason"], usage, *facts)


def _rates(model: Model) -> dict[str, float] | None:
    """The model's price, so that a budget in dollars can reserve for a replayed call."""
    sent, received = model.price(Usage(input_tokens=1000)), model.price(Usage(output_tokens=1000))
    return None if sent is None or received is None else {"input": sent * 1000, "output": received * 1000}


async def _stream_parts(message: Message, on_delta: OnDelta) -> int:
    """Pass on `message`'s text word by word, and each call whole. Return the number of calls."""
    calls = 0
    for part in message.parts:
        if isinstance(part, ToolCall):
            await on_delta(Delta("arguments", part.arguments, calls, part.name))
            calls += 1
        elif isinstance(part, Text | Thinking):
            for word in _words(part.text):
                await on_delta(Delta("text" if isinstance(part, Text) else "thinking", word))
    return calls
