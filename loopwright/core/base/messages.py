"""Provider-neutral messages of a conversation with a model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from loopwright.core.base.media import Media


@dataclass(frozen=True, slots=True)
class Text:
    """Plain text."""

    text: str


@dataclass(frozen=True, slots=True)
class Thinking:
    """A model's reasoning. `extra` is JSON that its provider needs back, such as a signature."""

    text: str
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool. `arguments` is JSON text as the model wrote it, so it may be invalid."""

    name: str
    arguments: str = "{}"
    id: str = ""
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The result of a tool call, as it is sent to the model."""

    call_id: str
    name: str
    content: str
    is_error: bool = False
    media: tuple[Media, ...] = ()


Part = Text | Thinking | ToolCall | ToolResult | Media


@dataclass(frozen=True, slots=True)
class Message:
    """One message. A `tool` message holds the results of all the calls in the `assistant` message before it."""

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]

    def __deepcopy__(self, memo: Any) -> Message:
        return self  # it is immutable, and long conversations are handed from step to step

    @classmethod
    def user(cls, text: str) -> Message:
        """A user's message of plain text."""
        return cls("user", (Text(text),))

    @classmethod
    def assistant(cls, text: str) -> Message:
        """A model's message of plain text."""
        return cls("assistant", (Text(text),))

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def thinking(self) -> str:
        """The reasoning parts, joined."""
        return "".join([part.text for part in self.parts if isinstance(part, Thinking)])

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls, in order."""
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        """The tool results, in order."""
        return [part for part in self.parts if isinstance(part, ToolResult)]

    @property
    def media(self) -> list[Media]:
        """The images and PDFs, those of tool results included, in order."""
        found = [part for part in self.parts if isinstance(part, Media)]
        return found + [media for result in self.results for media in result.media]


def user_message(content: Iterable[str | Media]) -> Message:
    """A user's message of text and media. Providers refuse blank text, so none is kept beside media."""
    parts = [part for part in content if isinstance(part, Media) or part.strip()]
    return Message("user", tuple([Text(part) if isinstance(part, str) else part for part in parts]) or (Text(""),))


def content_of(parts: Iterable[Part]) -> list[str | Media]:
    """The text and media among a message's parts."""
    return [part.text if isinstance(part, Text) else part for part in parts if isinstance(part, Text | Media)]
