"""Streams a reply that is already whole, as the models for tests do."""

from __future__ import annotations

import re

from loopwright.core.base.messages import Message, Text, Thinking, ToolCall
from loopwright.core.base.model import Delta, OnDelta

_words = re.compile(r"\S+\s*|\s+").findall


async def stream_parts(message: Message, on_delta: OnDelta) -> int:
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
