"""The conversation that ADK's agents share. It is the value that passes between them, so a replay rebuilds it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from loopwright.core.base.messages import Message
from loopwright.llm.handoffs import quoted

USER = "user"
TRANSFER = "transfer_to_agent"
_GO_ON = "Go on, following your instructions."


@dataclass(frozen=True, slots=True)
class Entry:
    """A message, who it is from, and the parallel branches that they were in.

    For the results of tools, `text` is what stands as the author's reply, and `transfer` who was chosen to go on.
    """

    author: str
    branch: tuple[str, ...]
    message: Message
    text: str = ""
    escalates: bool = False
    transfer: str | None = None

    @property
    def is_transfer(self) -> bool:
        return self.transfer is not None or any(call.name == TRANSFER for call in self.message.calls)


@dataclass(frozen=True, slots=True)
class Transcript:
    """Everything said so far, as it reaches an agent in `branch`."""

    entries: tuple[Entry, ...] = ()
    branch: tuple[str, ...] = ()
    step_start: int | None = None
    """Where the current step of a sequence, loop or fan-out began. None while no such agent is around."""

    def __deepcopy__(self, memo: Any) -> Transcript:
        return self

    @classmethod
    def opening(cls, text: str) -> Transcript:
        return cls((Entry(USER, (), Message.user(text)),) if text.strip() else ())

    def plus(self, *entries: Entry) -> Transcript:
        return replace(self, entries=(*self.entries, *entries))

    def for_step(self, *branch: str) -> Transcript:
        """What a step of a sequence or a loop is given, or with `branch`, one of a fan-out."""
        return Transcript(self.entries, (*self.branch, *branch), len(self.entries))

    def since(self, earlier: Transcript) -> tuple[Entry, ...]:
        return self.entries[len(earlier.entries) :]

    def has_escalated_since(self, earlier: Transcript) -> bool:
        return any(entry.escalates for entry in self.since(earlier))

    def said_in_step(self, agent: str) -> str:
        """What `agent` said in this step before it handed over. ADK's `output_key` goes on from there."""
        entries = () if self.step_start is None else self.entries[self.step_start :]
        return "".join(entry.text for entry in entries if entry.author == agent)

    @property
    def last_reply(self) -> str | None:
        return next((entry.text for entry in reversed(self.entries) if entry.text), None)

    def shown_to(self, agent: str, *, whole: bool) -> list[Message]:
        """The messages of a request. Unless `whole`, they start at the last thing that someone else said."""
        seen = [e for e in self.entries if not self.branch or e.branch == self.branch[: len(e.branch)]]
        if not whole:
            starts = [index for index, entry in enumerate(seen) if entry.author != agent and not entry.is_transfer]
            seen = seen[max(starts, default=0) :]
        messages: list[Message] = []
        for entry in seen:
            if entry.author == agent and entry.message.role == "assistant":
                _cue(messages)
            messages += (
                _own(entry) if entry.author in (agent, USER) else [quoted(entry.author, entry.message, entry.text)]
            )
        _cue(messages)
        return messages


def _cue(messages: list[Message]) -> None:
    """Give the model something to reply to. Providers refuse to let it speak first, or twice in a row."""
    if not messages or messages[-1].role == "assistant":
        messages.append(Message.user(_GO_ON))


def _own(entry: Entry) -> list[Message]:
    return [entry.message, Message.user(entry.text)] if entry.text and entry.message.results else [entry.message]
