"""Conversations: reading one that a user gives, keeping it well-formed, and fitting it into a window."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator

from loopwright.core.base.media import media_in
from loopwright.core.base.messages import Message, ToolCall
from loopwright.core.expressions.templates import expression
from loopwright.core.values.copying import copy_value
from loopwright.llm.arguments import parse_arguments
from loopwright.llm.dumped_messages import is_conversation, read_messages
from loopwright.models.estimate import message_tokens


def _expression_or_messages(history: Any) -> Any:
    """Messages are what people wrote, so a `${…}` in one is never filled in."""
    if not isinstance(history, str):
        return copy_value(history)
    expression(history)
    return history


History = Annotated[Any, AfterValidator(_expression_or_messages)]


def read_history(value: Any) -> list[Message]:
    """The messages that a user gave, refused unless each call has exactly one result."""
    if not is_conversation(value):
        if value is None or value in ([], ()):
            return []
        raise ValueError(
            '`history` is a list of messages, such as result.messages or [{"role": "user", "content": ...}]'
        )
    messages = read_messages(value)
    if any(message.role != "user" and media_in(message.parts) for message in messages):
        raise ValueError("in the history, Media belongs in a user's message, or in the `media` of a ToolResult")
    for before, after in zip([None, *messages], [*messages, None], strict=True):
        asked = [call.id for call in before.calls] if before else []
        if sorted(asked) != sorted(result.call_id for result in (after.results if after else ())):
            raise ValueError("in the history, each tool call needs exactly one result, in the very next message")
    return messages


def with_distinct_ids(reply: Message, used: set[str]) -> Message:
    """`reply` with a fresh id for each call whose own is blank or taken. `used` is updated."""
    parts = []
    for part in reply.parts:
        if isinstance(part, ToolCall):
            number = len(used)
            while not part.id or part.id in used:
                number += 1
                part = ToolCall(part.name, part.arguments, f"call_{number}", part.extra)
            used.add(part.id)
        parts.append(part)
    return Message(reply.role, tuple(parts))


def with_valid_arguments(reply: Message) -> Message:
    """`reply` as it can be sent back: providers refuse a history that holds broken JSON."""

    def mended(call: ToolCall) -> ToolCall:
        try:
            parse_arguments(call)
        except ValueError:
            return dataclasses.replace(call, arguments="{}")
        return call

    return Message(reply.role, tuple(mended(part) if isinstance(part, ToolCall) else part for part in reply.parts))


def trimmed(messages: Sequence[Message], task: int, budget: int) -> list[Message]:
    """The newest messages that fit `budget` tokens, never parting a call from its result.

    The task, which is at the position `task`, and the newest exchange are kept even if they do not fit.
    """
    spent, start = message_tokens(messages[task]), len(messages)
    must_reach = max((i for i in range(task + 1, start)[-4:] if messages[i].role == "assistant"), default=task)
    for index in reversed(range(len(messages))):
        spent += 0 if index == task else message_tokens(messages[index])
        if spent > budget and index < must_reach:
            break
        # What is kept opens with a user's message: the task, or else one from the earlier history.
        if messages[index].role == ("assistant" if index > task else "user") or index == task:
            start = index
    return [messages[task], *messages[start:]] if start > task else list(messages[start:])
