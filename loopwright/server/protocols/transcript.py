"""A run's events as AG-UI's messages and tool calls."""

from __future__ import annotations

import hashlib
import itertools
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from ag_ui import core as ag

from loopwright.core.base import events
from loopwright.server.protocols.host import encodable

NOTICE = "notice-"
"""Begins the id of a message that is the server's own, so that a front end can set it apart."""


class Transcript:
    """What an agent does while it is another's tool is left out: the call and its result stand for it."""

    def __init__(self, run_id: str, earlier: Sequence[ag.Message]) -> None:
        self._run_id = run_id
        calls = [call for each in earlier if isinstance(each, ag.AssistantMessage) for call in each.tool_calls or ()]
        self._begun = {call.id for call in calls}
        self._ended = {each.tool_call_id for each in earlier if isinstance(each, ag.ToolMessage)}
        self._running: set[str] = set()
        self._writing: dict[str, str] = {}
        """The id of each turn's open message, by the turn's path."""
        self._thinking: dict[str, str] = {}
        self._parents: dict[str, str] = {}
        self._last_text: list[str] = []

    def translate(self, event: events.Event) -> Iterator[ag.BaseEvent]:
        """What to send for one event."""
        if any(event.path.startswith(f"{call}/") for call in self._running):
            return
        turn = event.path.rpartition("/")[0]
        if isinstance(event, events.ThinkingDelta) and event.text:
            if turn not in self._thinking:
                id = self._thinking[turn] = _new_id()
                yield from (ag.ReasoningStartEvent(message_id=id), ag.ReasoningMessageStartEvent(message_id=id))
            yield ag.ReasoningMessageContentEvent(message_id=self._thinking[turn], delta=encodable(event.text))
        elif isinstance(event, events.TextDelta) and event.text:
            if turn not in self._writing:
                yield from self.close(turn)
                self._writing[turn] = self._parents[turn] = _new_id()
                self._last_text = []
                yield ag.TextMessageStartEvent(message_id=self._writing[turn], role="assistant")
            self._last_text.append(text := encodable(event.text))
            yield ag.TextMessageContentEvent(message_id=self._writing[turn], delta=text)
        elif isinstance(event, events.ToolCallUpdate) and event.state != "arguments":
            yield from self._tool_call(event, turn.rpartition("/")[0])
        elif isinstance(event, events.Progress):
            yield from self.close(f"{event.path}/{event.iteration - 1}")
        elif isinstance(event, events.Retrying):
            void = [each for each in self._parents if each == turn or f"{each}/".startswith(f"{event.path}/")]
            for each in void:
                yield from self.close(each)
                del self._parents[each]
            yield from self.end_calls(f"{event.path}/")
            if void:
                yield from say("That attempt failed. Trying again.", NOTICE)

    def close(self, turn: str | None = None) -> Iterator[ag.BaseEvent]:
        """End the open messages of one turn, or of all."""
        for each in [*self._thinking, *self._writing] if turn is None else [turn]:
            if id := self._thinking.pop(each, None):
                yield from (ag.ReasoningMessageEndEvent(message_id=id), ag.ReasoningEndEvent(message_id=id))
            if id := self._writing.pop(each, None):
                yield ag.TextMessageEndEvent(message_id=id)

    def end_calls(self, beneath: str = "") -> Iterator[ag.BaseEvent]:
        """Give a result to the calls that were cut off. A client would take them for its own to run."""
        for path in [each for each in self._running if each.startswith(beneath)]:
            self._running.remove(path)
            if call_id := self.open_call(path):
                yield self._result(call_id, "Error: it was cut off, and may or may not have had its effect.")

    def ends_with(self, text: str) -> bool:
        """Whether the last message says `text`, spacing aside."""
        return "".join("".join(self._last_text).split()) == "".join(text.split())

    def open_call(self, path: str) -> str | None:
        """The id of the tool call at `path`, if the client has seen it begin and not end."""
        call_id = self._call_id(path)
        return call_id if call_id in self._begun else None

    def _call_id(self, path: str) -> str:
        """The same in the request that resumes the run, and new when a retry comes to the same path."""
        stem = hashlib.sha256(ascii((self._run_id, path)).encode()).hexdigest()[:24]
        return next(id for attempt in itertools.count() if (id := f"{stem}-{attempt}") not in self._ended)

    def _tool_call(self, event: events.ToolCallUpdate, turn: str) -> Iterator[ag.BaseEvent]:
        id, has_ended = self._call_id(event.path), event.state in ("done", "failed")
        (self._running.add if event.state == "running" else self._running.discard)(event.path)
        if event.replayed and id not in self._begun:
            return
        yield from self.close(turn)
        if id not in self._begun:
            self._begun.add(id)
            parent = self._parents.setdefault(turn, _new_id())
            yield ag.ToolCallStartEvent(tool_call_id=id, tool_call_name=encodable(event.name), parent_message_id=parent)
            yield ag.ToolCallArgsEvent(tool_call_id=id, delta="{}" if has_ended else encodable(event.text))
            yield ag.ToolCallEndEvent(tool_call_id=id)
        if has_ended:
            yield self._result(id, "Error: " * (event.state == "failed") + event.text)  # the event has no flag for it

    def _result(self, call_id: str, text: str) -> ag.BaseEvent:
        self._ended.add(call_id)
        return ag.ToolCallResultEvent(message_id=_new_id(), tool_call_id=call_id, content=encodable(text), role="tool")


def say(text: str, prefix: str = "") -> list[Any]:
    """A whole message."""
    id = prefix + _new_id()
    start = ag.TextMessageStartEvent(message_id=id, role="assistant")
    return [start, ag.TextMessageContentEvent(message_id=id, delta=text), ag.TextMessageEndEvent(message_id=id)]


def _new_id() -> str:
    return uuid.uuid4().hex
