"""A model that replays recorded replies from a file."""

from __future__ import annotations

import dataclasses
import difflib
import json
import os
import threading
from pathlib import Path
from typing import Any

from loopwright.core.base.errors import UsageError
from loopwright.core.base.media import MEDIA_TYPES, Media
from loopwright.core.base.messages import Message, Part, Text, Thinking, ToolCall, ToolResult
from loopwright.core.base.model import Model, ModelError, ModelLike, ModelRequest, ModelResponse, OnDelta
from loopwright.core.base.usage import Usage
from loopwright.models.listener import current_listener
from loopwright.models.media_types import without_tool_media
from loopwright.models.prices import Price
from loopwright.models.replaying import stream_parts
from loopwright.models.resolve import resolve_model

_PARTS: dict[str, Any] = {"text": Text, "thinking": Thinking, "call": ToolCall}
_LONGEST_DIFF = 40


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
        at, asked = "" if listener is None else listener.call.address, _described(request)
        # The recorded model may have been unable to see what a tool returned.
        entry = self._entries.get(_key(at, asked)) or self._entries.get(
            _key(at, _described(without_tool_media(request)))
        )
        if entry is not None:
            response = _response(entry["reply"])
            await stream_parts(response.message, on_delta)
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
    fields["messages"] = [{message.role: list(map(_part, message.parts))} for message in request.messages]
    fields["tools"] = tuple(map(dataclasses.asdict, request.tools))
    given = {name: value for name, value in fields.items() if value != getattr(blank, name)}
    described: dict[str, Any] = json.loads(json.dumps(given, default=repr))
    return described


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
