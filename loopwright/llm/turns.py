"""The record of one turn of a tool loop."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from loopwright.core.base.media import Media
from loopwright.core.base.messages import Message, ToolCall, ToolResult
from loopwright.core.base.model import FinishReason
from loopwright.core.base.usage import Usage

Outcome = Literal["done", "failed", "denied", "not_run"]
Decision = Literal["call", "answer", "stop", "continue", "refused", "handoff"]


@dataclass(frozen=True, slots=True)
class Observation:
    """What came of one tool call. `call` has any edit of its arguments, and `content` is what the model was told."""

    call: ToolCall
    outcome: Outcome
    content: str
    seconds: float = 0.0
    media: tuple[Media, ...] = ()
    """The images and PDFs that the tool returned. `content` has a label in the place of each."""

    @property
    def result(self) -> ToolResult:
        """The same, as a part of a message."""
        return ToolResult(self.call.id, self.call.name, self.content, self.outcome != "done", self.media)


@dataclass(frozen=True, slots=True)
class Turn:
    """One reply of the model, and what came of it.

    `decision` is `call` (it used tools), `answer`, `stop` (it answered through the stop tool), `continue` (it only
    spoke), `refused` (its reply was not accepted, and `feedback` told it why) or `handoff`. `usage` includes that of
    its tools.
    """

    number: int
    decision: Decision
    reply: Message
    finish_reason: FinishReason
    observations: tuple[Observation, ...]
    seconds: float
    usage: Usage
    message_count: int
    """How many messages the conversation had after this turn."""
    answer: str | None = None
    notice: str | None = None
    """What the model was told before this turn, such as that it is repeating itself."""
    feedback: str | None = None
    memory: Any = None
    """With `memory="state"`, the working state after this turn."""

    def __deepcopy__(self, memo: Any) -> Turn:
        return self  # nothing changes a turn once it is made

    @property
    def text(self) -> str:
        """What the model said."""
        return self.reply.text

    @property
    def reasoning(self) -> str:
        """What the model thought, if it showed that."""
        return self.reply.thinking

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls that it made."""
        return self.reply.calls

    @property
    def messages(self) -> list[Message]:
        """What this turn added to the conversation."""
        return exchange(self.notice, self.reply, self.observations, self.feedback)


def exchange(
    notice: str | None, reply: Message, observations: tuple[Observation, ...], feedback: str | None
) -> list[Message]:
    """The messages of one turn."""
    messages = [reply] if notice is None else [Message.user(notice), reply]
    if observations:
        messages.append(Message("tool", tuple([observation.result for observation in observations])))
    if feedback is not None:
        messages.append(Message.user(feedback))
    return messages
