"""Token counts from the length of text, for when no provider has counted yet."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from loopwright.core.base.media import Media
from loopwright.core.base.messages import Message, Text, Thinking, ToolCall
from loopwright.core.base.model import ModelRequest

BYTES_PER_TOKEN = 4
_PER_MESSAGE = 4
_PER_PICTURE = 1000
"""Providers scale an image or a page down, so its tokens hardly depend on its bytes."""
_PAGE = re.compile(rb"/Type\s*/Page\b")
_BYTES_PER_PAGE = 100_000


def tokens_in(text: str) -> int:
    """About a token for every four bytes of UTF-8, which allows for scripts that take more tokens a character."""
    return -(-(len(text) if text.isascii() else len(text.encode("utf-8", "replace"))) // BYTES_PER_TOKEN)


def message_tokens(message: Message) -> int:
    """The tokens of one message."""
    total = _PER_MESSAGE
    for part in message.parts:
        if isinstance(part, Text | Thinking):
            total += tokens_in(part.text)
        elif not isinstance(part, Media):
            total += tokens_in(part.name) + tokens_in(part.arguments if isinstance(part, ToolCall) else part.content)
    return total + sum(map(_media_tokens, message.media))


def _media_tokens(media: Media) -> int:
    if media.media_type != "application/pdf":
        return _PER_PICTURE
    # A PDF that compresses its list of pages is judged by its size.
    return _PER_PICTURE * (len(_PAGE.findall(media.data)) or 1 + len(media.data) // _BYTES_PER_PAGE)


class RunningCount:
    """The tokens of one conversation, request after request. While it only grows, only what is new is counted."""

    def __init__(self) -> None:
        self._counted: list[Message] = []
        self._tokens = 0

    def of(self, messages: Sequence[Message]) -> int:
        given, known = list(messages), len(self._counted)
        if given[:known] != self._counted:
            known = self._tokens = 0
        self._counted, self._tokens = given, self._tokens + sum(map(message_tokens, given[known:]))
        return self._tokens


def request_tokens(request: ModelRequest, count: RunningCount | None = None) -> int:
    """The input tokens of a request."""
    tools = "".join([tool.name + tool.description + json.dumps(tool.parameters) for tool in request.tools])
    return tokens_in(request.instructions) + tokens_in(tools) + (count or RunningCount()).of(request.messages)
