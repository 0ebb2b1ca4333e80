"""Token counts from the length of text, for when no provider has counted yet."""

from __future__ import annotations

import json

from loopwright.core.messages import Message, Text, Thinking, ToolCall
from loopwright.core.model import ModelRequest

_PER_MESSAGE = 4


def tokens_in(text: str) -> int:
    """About a token for every four bytes of UTF-8, which allows for scripts that take more tokens a character."""
    return -(-(len(text) if text.isascii() else len(text.encode("utf-8", "replace"))) // 4)


def message_tokens(message: Message) -> int:
    """The tokens of one message."""
    total = _PER_MESSAGE
    for part in message.parts:
        if isinstance(part, Text | Thinking):
            total += tokens_in(part.text)
        else:
            total += tokens_in(part.name) + tokens_in(part.arguments if isinstance(part, ToolCall) else part.content)
    return total


def request_tokens(request: ModelRequest) -> int:
    """The input tokens of a request."""
    tools = "".join([tool.name + tool.description + json.dumps(tool.parameters) for tool in request.tools])
    return tokens_in(request.instructions) + tokens_in(tools) + sum(map(message_tokens, request.messages))
