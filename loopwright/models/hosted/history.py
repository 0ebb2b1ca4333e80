"""Converts conversations to Pydantic AI's message types, and its replies back.

What a provider needs back (ids, signatures and other details) is kept in the `extra` of `Thinking` and `ToolCall`.
That of text, and of the reply as a whole, is kept in a last `Thinking` part that has no text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import messages as pai
from pydantic_core import to_jsonable_python

from loopwright.core.base.media import Media
from loopwright.core.base.messages import Message, Part, Text, Thinking, ToolCall, ToolResult
from loopwright.models.wire import Origin, arguments_of, json_object, sendable

_NEEDED_BACK = ("input_transformations", "store")
"""The details of a reply that shape later requests. The others are only information."""


def to_history(messages: Sequence[Message], origin: Origin, url: str | None) -> list[pai.ModelMessage]:
    """`messages` for the model of `origin`, at `url`."""
    history: list[pai.ModelMessage] = []
    for message in messages:
        if message.role == "assistant":
            if (response := _response(message, origin, url)).parts:
                history.append(response)
            continue
        if not history or not isinstance(history[-1], pai.ModelRequest):
            history.append(pai.ModelRequest([]))
        request = history[-1]
        assert isinstance(request, pai.ModelRequest)
        request.parts = [*request.parts, *_request_parts(message)]
    return history


def to_message(response: pai.ModelResponse, origin: Origin) -> Message:
    """A reply as a message. The work of a provider's own tools is left out."""
    parts: list[Part] = []
    texts = []
    for part in response.parts:
        if isinstance(part, pai.TextPart) and part.content:
            parts.append(Text(part.content))
            texts.append({"id": part.id, "details": part.provider_details})
        elif isinstance(part, pai.ThinkingPart):
            # Open models on the Responses API give their reasoning itself, in place of a summary.
            raw = "" if part.content else "".join((part.provider_details or {}).get("raw_content", ()))
            extra = _extra(origin, id=part.id, signature=part.signature, details=part.provider_details, raw=bool(raw))
            parts.append(Thinking(part.content or raw, extra))
        elif isinstance(part, pai.ToolCallPart):
            extra = _extra(origin, id=part.id, details=part.provider_details)
            parts.append(ToolCall(part.tool_name, arguments_of(part.args or None), part.tool_call_id, extra))
    details = {name: fact for name, fact in (response.provider_details or {}).items() if name in _NEEDED_BACK}
    if extra := _extra(origin, reply=details, texts=any(any(text.values()) for text in texts) and texts):
        parts.append(Thinking("", extra))
    return Message("assistant", tuple(parts))


def _extra(origin: Origin, **facts: Any) -> dict[str, Any]:
    """The `extra` of a part, which is empty if there is nothing to send back."""
    kept = {name: to_jsonable_python(fact, bytes_mode="base64") for name, fact in facts.items() if fact}
    return origin.stamp(kept) if kept else {}


def _request_parts(message: Message) -> Iterator[pai.ModelRequestPart]:
    yield from map(_result, message.results)
    content = [
        _binary(part) if isinstance(part, Media) else sendable(part.text)
        for part in message.parts
        if isinstance(part, Media) or (isinstance(part, Text) and part.text.strip())
    ]
    if content:
        yield pai.UserPromptPart(content[0] if len(content) == 1 and isinstance(content[0], str) else content)


def _result(result: ToolResult) -> pai.ToolReturnPart:
    text = sendable(result.content) or ("The call failed." if result.is_error else "")
    content = [*filter(None, [text]), *map(_binary, result.media)] if result.media else text
    outcome: Any = "failed" if result.is_error else "success"
    return pai.ToolReturnPart(result.name, content, _portable_id(result.call_id), outcome=outcome)


def _binary(media: Media) -> pai.BinaryContent:
    return pai.BinaryContent(media.data, media_type=media.media_type)


def _response(message: Message, origin: Origin, url: str | None) -> pai.ModelResponse:
    own = [part.extra for part in message.parts if isinstance(part, Thinking | ToolCall) and origin.made(part.extra)]
    note = next((extra for extra in own if "reply" in extra or "texts" in extra), {})
    texts = iter(note.get("texts", ()))
    parts: list[pai.ModelResponsePart] = []
    for part in message.parts:
        if isinstance(part, Text):
            marks = _marks(next(texts, {}), origin)
            if part.text.strip():
                parts.append(pai.TextPart(sendable(part.text), **marks))
        elif isinstance(part, ToolCall):
            marks = _marks(part.extra if origin.made(part.extra) else {}, origin)
            arguments = json_object(sendable(part.arguments)) or {}  # Providers refuse a history with broken JSON.
            parts.append(pai.ToolCallPart(part.name, arguments, _portable_id(part.id), **marks))
        elif isinstance(part, Thinking) and origin.made(extra := part.extra):
            if "redacted" in extra:  # as store format 1 holds Anthropic's
                extra = {"id": "redacted_thinking", "signature": extra["redacted"]}
            signature, marks = extra.get("signature"), _marks(extra, origin)
            if signature or marks:
                marks["provider_name"] = origin.provider
                text = "" if extra.get("raw") else sendable(part.text)
                parts.append(pai.ThinkingPart(text, signature=signature, **marks))
    while parts and isinstance(parts[-1], pai.ThinkingPart):  # Providers refuse reasoning that led to nothing.
        parts.pop()
    if not own:
        return pai.ModelResponse(parts)
    return pai.ModelResponse(parts, provider_name=origin.provider, provider_url=url, provider_details=note.get("reply"))


def _marks(extra: dict[str, Any], origin: Origin) -> dict[str, Any]:
    if not (extra.get("id") or extra.get("details")):
        return {}
    return {"id": extra.get("id"), "provider_details": extra.get("details"), "provider_name": origin.provider}


def _portable_id(call_id: str) -> str:
    """A call's id, which may be another provider's, in the characters that all allow."""
    return re.sub(r"[^a-zA-Z0-9_-]", lambda match: f"-{ord(match[0]):x}-", call_id)
