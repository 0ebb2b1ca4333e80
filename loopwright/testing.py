"""Models for tests. They reply as they are told to, or as a real model once did."""

from __future__ import annotations

import inspect
import json
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from loopwright.core.base.errors import UsageError
from loopwright.core.base.media import MEDIA_TYPES
from loopwright.core.base.messages import Message, Part, Text, ToolCall
from loopwright.core.base.model import Model, ModelError, ModelRequest, ModelResponse, OnDelta
from loopwright.core.base.usage import Usage
from loopwright.models import Price
from loopwright.models.recorded import RecordedModel
from loopwright.models.replaying import stream_parts

__all__ = ["FunctionModel", "RecordedModel", "Reply", "ScriptedModel", "call"]

Reply = str | dict[str, Any] | BaseModel | Part | Sequence[Part | str] | Message | ModelResponse | BaseException
"""Text; a dict or pydantic model, sent as JSON; parts; a whole message or response; or an exception to raise."""

_DEFAULT_USAGE = Usage(input_tokens=10, output_tokens=5)
_to_json = json.JSONEncoder(ensure_ascii=False, default=to_jsonable_python).encode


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
        calls = await stream_parts(message, on_delta)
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
        self.requests.append(replace(request, messages=list(request.messages)))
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
