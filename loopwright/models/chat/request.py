"""Writes a request as a chat completions body."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from loopwright.core.base.errors import UsageError
from loopwright.core.base.media import Media
from loopwright.core.base.messages import Message, Part, Text, Thinking, ToolCall, ToolResult
from loopwright.core.base.model import ModelRequest, ToolSpec
from loopwright.models.chat.reasoning import CLOSE, OPEN
from loopwright.models.schemas import portable_tool_schema, with_schema
from loopwright.models.wire import Json, Origin, json_object, sendable


def request_body(request: ModelRequest, fields: Json, origin: Origin) -> Json:
    """The body, with `fields` added and the settings on top. Only reasoning that came from `origin` goes back."""
    if request.settings.get("n") not in (None, 1):
        raise UsageError("A request has one reply, so the setting `n` must be 1. For several, use a MapAgent.")
    body: Json = {"messages": [entry for message in request.messages for entry in _entries(message, origin)], **fields}
    if request.tools:
        body |= {"tools": list(map(_tool, request.tools)), "tool_choice": request.tool_choice}
    instructions = request.instructions
    if request.output_schema is not None and not request.settings.get("response_format", fields.get("response_format")):
        instructions = with_schema(instructions, request.output_schema)
    if instructions:
        body["messages"].insert(0, {"role": "system", "content": instructions})
    return overlaid(body, request.settings) | {"stream": True}


def encode(body: Json) -> bytes:
    """`body` as UTF-8."""
    try:
        text = json.dumps(body, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise UsageError(f"The request is not JSON ({error}). Check its settings and schemas.") from None
    try:
        return text.encode()
    except UnicodeEncodeError:
        return sendable(text).encode()


def overlaid(body: Json, settings: Mapping[str, Any]) -> Json:
    """`body` with `settings` on top. Objects merge, and None removes a field, for a server that rejects it."""
    for key, value in settings.items():
        if value is None:
            body.pop(key, None)
        elif isinstance(value, Mapping) and isinstance(body.get(key), dict):
            body[key] = {**body[key], **value}
        else:
            body[key] = value
    return body


def _tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": portable_tool_schema(tool.parameters)}
    return {"type": "function", "function": function}


def _entries(message: Message, origin: Origin) -> Iterator[Json]:
    if message.role == "assistant":
        yield _assistant(message, origin)
        return
    results = message.results
    yield from map(_result, results)
    if message.media:
        yield {"role": "user", "content": list(_blocks(message.parts))}
    elif message.text or not results:
        yield {"role": "user", "content": message.text}


def _blocks(parts: Iterable[Part]) -> Iterator[Json]:
    for part in parts:
        if isinstance(part, Text) and part.text:
            yield {"type": "text", "text": part.text}
        elif isinstance(part, ToolResult) and part.media:  # A tool message can hold only text.
            yield from _blocks([Text(f"From the tool {part.name}, call {part.call_id}:"), *part.media])
        elif isinstance(part, Media):
            if part.media_type.startswith("image/"):
                yield {"type": "image_url", "image_url": {"url": part.data_url}}
            else:
                yield {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": part.data_url}}


def _result(result: ToolResult) -> Json:
    # This protocol has no flag for a failed call, so the text has to say it.
    unmarked = result.is_error and not result.content.lower().startswith("error")
    content = f"Error: {result.content}" if unmarked else result.content
    if result.media and not content:
        content = "The result is attached to the next message."
    return {"role": "tool", "tool_call_id": result.call_id, "content": content}


def _assistant(message: Message, origin: Origin) -> Json:
    entry: Json = {"role": "assistant", "content": message.text}
    if calls := message.calls:
        entry |= {"content": message.text or None, "tool_calls": [_call(call, origin) for call in calls]}
    for part in message.parts:
        if isinstance(part, Thinking) and origin.made(part.extra):
            if field := part.extra.get("field"):
                entry[field] = part.text
            if details := part.extra.get("reasoning_details"):
                entry["reasoning_details"] = details
            if calls and part.extra.get("tagged"):  # Such models expect their thoughts back only within a tool loop.
                entry["content"] = f"{OPEN}{part.text}{CLOSE}{message.text}"
    return entry


def _call(call: ToolCall, origin: Origin) -> Json:
    arguments = "{}" if json_object(call.arguments) is None else call.arguments
    entry = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
    if "extra_content" in call.extra and origin.made(call.extra):
        entry["extra_content"] = call.extra["extra_content"]
    return entry
