"""Reading messages as providers' SDKs give them: OpenAI's Chat Completions and Responses, Anthropic's and Gemini's."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from loopwright.core.base.errors import UsageError
from loopwright.core.base.media import Content, Media, joined, labelled, media_in
from loopwright.core.base.messages import Message, Part, Text, Thinking, ToolCall, ToolResult, content_of
from loopwright.core.values.conversion import as_content, as_text

_ROLES = ("system", "developer", "user", "assistant", "model", "tool", "function")
_ITEMS = ("function_call", "function_call_output", "reasoning")
"""What the Responses API lists beside messages."""
_BODIES = {"content", "parts", "tool_calls", "function_call", "refusal"}
_SIGNS = {"tool_calls", "tool_call_id", "function_call", "refusal", "stop_reason", "annotations"}
"""Keys that only an SDK's message has. Without one, an unknown key marks the list as rows of the user's own data."""
_KEYS = {"role", "content", "parts", "name", "audio", "reasoning", "reasoning_content", "cache_control"}


def is_conversation(value: Any) -> bool:
    """Whether `value` is a list of messages: ours, an SDK's, or dicts of either's fields."""
    if not isinstance(value, list | tuple) or not value:
        return False
    dumps = []
    for item in value:
        if not isinstance(item, Message):
            dumps.append(fields := _fields(item))
            if not _is_message(fields):
                return False
    return any(fields.keys() & _SIGNS or fields.get("type") in ("message", *_ITEMS) for fields in dumps) or all(
        key in _KEYS or field is None for fields in dumps for key, field in fields.items()
    )


def _fields(item: Any) -> Mapping[str, Any]:
    if isinstance(item, BaseModel):
        return dict(item)
    return item if isinstance(item, Mapping) else {}


def _is_message(fields: Mapping[str, Any]) -> bool:
    if fields.keys() == {"role", "content"}:
        return True
    role, kind = fields.get("role"), fields.get("type")
    if isinstance(role, str) and role in _ROLES:
        return bool(fields.keys() & _BODIES)
    return isinstance(kind, str) and kind in _ITEMS and bool(fields.keys() & {"call_id", "summary"})


def read_messages(items: Sequence[Any]) -> list[Message]:
    """A conversation in our own form, or raise `ValueError` naming what has no place in it."""
    messages: list[Message] = []
    calls: list[ToolCall] = []
    joins = False
    for index, item in enumerate(items):
        try:
            read = [item] if isinstance(item, Message) else list(_messages(_fields(item), calls, index))
        except (ValueError, UsageError) as error:
            raise ValueError(f"message {index} of the conversation: {error}") from None
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"message {index} of the conversation is malformed ({error!r})") from None
        is_item = _fields(item).get("type") in _ITEMS
        for message in read:
            # One turn's results, or one reply's items, come as several entries and are one message.
            is_part = not isinstance(item, Message) and (message.role == "tool" or is_item or joins)
            if is_part and messages and messages[-1].role == message.role:
                message = Message(message.role, messages.pop().parts + message.parts)
            messages.append(message)
            answered = {result.call_id for result in message.results}
            calls = message.calls or [call for call in calls if call.id not in answered]
        joins = is_item
    return messages


def _messages(fields: Mapping[str, Any], calls: list[ToolCall], index: int) -> Iterator[Message]:
    role = fields.get("role")
    if role in ("tool", "function"):
        yield Message("tool", (_result(calls, fields.get("tool_call_id"), fields.get("content"), fields.get("name")),))
        return
    if role not in ("user", "assistant", "model") and fields.get("type") not in _ITEMS:
        raise ValueError(f"a message's role is user or assistant, or tool, not {role!r}. Put it in `instructions`")
    parts = _parts([fields] if role is None else fields.get("content") or fields.get("parts"), calls)
    if fields.get("refusal"):
        parts.append(Text(fields["refusal"]))
    if fields.get("audio"):
        parts.append(Text(_fields(fields["audio"])["transcript"]))
    if fields.get("function_call"):
        parts.append(_call(_fields(fields["function_call"]), None))
    for call in map(_fields, fields.get("tool_calls") or ()):
        parts.append(_call(_fields(call["function"]), call.get("id")))
    for place, part in enumerate(parts):
        if isinstance(part, ToolCall) and not part.id:
            parts[place] = ToolCall(part.name, part.arguments, f"call_{index}_{place}")
    if results := tuple(part for part in parts if isinstance(part, ToolResult)):
        yield Message("tool", results)
    rest = [part for part in parts if not isinstance(part, ToolResult)]
    if role is not None and fields.get("name") and any(isinstance(part, Text) for part in rest):
        rest.insert(0, Text(f"{fields['name']}: "))
    if rest or (role is not None and not results):
        yield Message("user" if role == "user" else "assistant", tuple(rest) or (Text(""),))


def _parts(content: Any, calls: list[ToolCall]) -> list[Part]:
    parts: list[Part] = []
    if content is None:
        return parts
    for block in content if isinstance(content, list | tuple) else [content]:
        part = _part(block, calls, parts)
        if isinstance(part, Text) and parts and isinstance(parts[-1], Text):
            parts[-1] = Text(f"{parts[-1].text}\n{part.text}")
        elif part is not None:
            parts.append(part)
    return parts


def _part(block: Any, calls: list[ToolCall], before: list[Part]) -> Part | None:
    if isinstance(block, str | Media):
        return Text(block) if isinstance(block, str) else block
    fields = {key: field for key, field in _fields(block).items() if field is not None}
    match fields:
        case {"type": "thinking", "thinking": text, "signature": signature}:
            return Thinking(text, {"provider": "anthropic", "signature": signature})
        case {"type": "thinking" | "redacted_thinking" | "reasoning"} | {"thought": True}:
            return None  # reasoning is of use only to its maker, with its signature
        case {"text": str(text)} | {"refusal": str(text)}:
            return Text(text)
        case {"type": "tool_use" | "function_call"}:
            return _call(fields, fields.get("call_id") or fields.get("id"))
        case {"function_call": call}:
            return _call(_fields(call), _fields(call).get("id"))
        case {"type": "tool_result", "tool_use_id": identity}:
            return _result(calls, identity, fields.get("content"), is_error=bool(fields.get("is_error")))
        case {"type": "function_call_output", "call_id": identity}:
            return _result(calls, identity, fields.get("output"))
        case {"function_response": response}:
            answered, given = {part.call_id for part in before if isinstance(part, ToolResult)}, _fields(response)
            waiting = [call for call in calls if call.id not in answered]
            return _result(waiting, given.get("id"), as_text(given.get("response")), given["name"])
        case {"source": {"type": "text", "data": str(text)}}:
            return Text(text)
        case {"source": {"type": "base64", "data": data}} | {"inline_data": {"data": data}}:
            return _media(data)
        case {"image_url": {"url": url}} | {"image_url": url} | {"file": {"file_data": url}} | {"file_data": url}:
            return _media(url)
    kind = fields.get("type") or type(block).__name__
    raise ValueError(f"its content is text, images, PDFs, tool calls and their results, not {kind!r}. Convert it")


def _media(data: str | bytes) -> Media:
    if isinstance(data, bytes):
        return Media(data)
    if "://" in data[:20]:
        raise ValueError(f"{data:.100} is not fetched. Fetch it, and give it as Media")
    return Media(base64.urlsafe_b64decode(data.rpartition(",")[2]))


def _call(fields: Mapping[str, Any], identity: str | None) -> ToolCall:
    arguments = fields.get("arguments") or fields.get("input") or fields.get("args") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(fields["name"], text, identity or "")


def _result(
    calls: list[ToolCall], identity: str | None, given: Any, name: str | None = None, *, is_error: bool = False
) -> ToolResult:
    """A result that has no id answers the first waiting call of its name."""
    call = next((call for call in calls if (call.id == identity if identity else call.name == name)), None)
    if call is None:
        raise ValueError(f"it answers the tool call {identity or name!r}, which the message before it did not make")
    content: Content = []
    if isinstance(given, list | tuple) and all(isinstance(b, Media) or "type" in _fields(b) for b in given):
        content = joined(content_of(_parts(given, [])))
    elif given is not None:
        content = as_content(given)
    return ToolResult(call.id, call.name, labelled(content), is_error, media_in(content))
