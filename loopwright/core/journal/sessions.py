"""A session's log: one record for each run that it has had, with only what that run added."""

from __future__ import annotations

import functools
import hashlib
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from loopwright.core.base.errors import UnknownRun, UsageError
from loopwright.core.base.messages import Message
from loopwright.core.base.results import Pending
from loopwright.core.journal.store import Record, RunInfo, RunLog, Store, encode_entry
from loopwright.core.state.layers import Layer
from loopwright.core.values.copying import copy_if_possible, copy_value, same

OPEN = "running"
"""The kind of a record that may lack some of what its run did. Any other kind is the status that the run ended with."""
Item = tuple[int, ...]
"""An agent's index in each map around it."""


@runtime_checkable
class Sessions(Protocol):
    """What a `Store` may add, so that runs can go on from each other's conversation."""

    async def claim_session(self, name: str) -> RunLog:
        """Own a session's log, making it if it is new, or raise `RunConflict` if its owner lives."""

    def session_records(self, name: str) -> list[Record]:
        """A session's committed records, in the order written, whoever owns it. An unknown session has none."""

    def pending(self, run_id: str) -> list[Pending]:
        """The questions that a run waits on."""


@dataclass(frozen=True, slots=True)
class Session:
    """A conversation that spans runs, as its last run left it."""

    name: str
    messages: list[Message] = field(default_factory=list, repr=False)
    state: dict[str, Any] = field(default_factory=dict)
    agent: str | None = None
    """The name of the agent that has the conversation."""
    run_id: str | None = None
    """The run of the latest message."""
    pending: list[Pending] = field(default_factory=list)
    """The questions that this run waits on."""
    updated: float | None = None
    """A Unix time."""


def read_session(store: Store, name: str, records: Sequence[Record]) -> Session:
    """What `records` add up to. Each has its run's id as its `agent`."""
    messages: list[Message] = []
    state, agent = Layer(), None
    for entry in _entries(store, name, records):
        if entry["other_calls"]:
            messages.append(Message.user("\n".join(["(These calls were also made:)", *entry["other_calls"]])))
        messages += entry["messages"]
        if any(entry["state"].values()):
            state.apply(copy_value(entry["state"]))
        agent = entry["agent"] or agent
    run_id, updated = (records[-1].agent, records[-1].at) if records else (None, None)
    return Session(name, messages, state.to_dict(), agent, run_id, updated=updated)


def _entries(store: Store, name: str, records: Sequence[Record]) -> Iterator[dict[str, Any]]:
    """Each record's value, which must not be changed. Every message reads all before it, so most are decoded once."""
    try:
        known = _known_entries(weakref.ref(store), name)
    except TypeError:  # a store that cannot be a key
        known = {}
    for record in records:
        seen, entry = known.get(record.address, (None, {}))
        if seen != record:
            entry = store.decode(record.data)
            # Media are large, and a user's class may have been loaded anew by the next message.
            if _is_plain(entry["state"]) and not any(message.media for message in entry["messages"]):
                known[record.address] = record, entry
        yield entry


@functools.lru_cache(32)
def _known_entries(store: weakref.ref[Store], name: str) -> dict[str, tuple[Record, dict[str, Any]]]:
    return {}


def _is_plain(value: Any) -> bool:
    if type(value) in (dict, list):
        return all(map(_is_plain, [*value, *value.values()] if type(value) is dict else value))
    return value is None or type(value) in (str, int, float, bool)


def run_of(store: Store, name: str, record: Record) -> RunInfo:
    """The run that wrote a session's record. Raise `UnknownRun` if it is deleted, even if another now has its id."""
    info = store.info(record.agent)
    if info.details.get("session") != name or str(info.details["follows"][1]) != record.address:
        raise UnknownRun(f"the run {record.agent!r} was deleted")
    return info


class Exchange:
    """One run's part in a session: what came before it, and what it adds."""

    def __init__(self, store: Store, name: str, earlier: Sequence[Record], own: Record | None = None) -> None:
        self.past = read_session(store, name, earlier)
        last = earlier[-1].data.encode("utf-8", "surrogatepass") if earlier else b""
        self.place = [name, len(earlier), hashlib.sha256(last).hexdigest()[:16]]
        """What a run keeps in place of the past. The digest tells a session from an earlier one of the same name."""
        entry = {} if own is None else store.decode(own.data)
        self._messages: list[Message] = entry.get("messages", [])
        self._items: dict[Item, list[Message]] = {}
        self._first = self._messages[:1]
        """What the run's first agent was asked. A later one may be asked only about that one's output."""
        self._was_answered = _has_reply(self.messages)
        self.agent: str | None = entry.get("agent")
        self._calls = dict.fromkeys([*entry.get("other_calls", ()), *_calls_in(self.messages)])
        self._offers: list[tuple[Any, list[Message], str]] = []
        self._store = store
        self._state = Layer(written=dict(self.past.state))
        self._state.apply(entry.get("state", {}))

    @classmethod
    def at(cls, store: Any, place: Sequence[Any] | None) -> Exchange | None:
        """That of a run which began at `place`, if it began in a session."""
        if place is None:
            return None
        name, number, _ = place
        records = store.session_records(name) if isinstance(store, Sessions) else []
        if (exchange := cls(store, name, records[:number])).place != list(place):
            raise UsageError(f"the run goes on from the session {name!r}, which this store does not have: start anew")
        return exchange

    def begin(self, given: Mapping[str, Any]) -> Layer:
        """The state that the run starts with."""
        self._state = Layer(written={**copy_value(self.past.state), **given})
        return self._state

    @property
    def messages(self) -> list[Message]:
        """What the run adds."""
        self._join_items()
        return self._messages

    def keep(self, messages: list[Message], agent: str, item: Item = ()) -> None:
        """Replace what the run, or an `item` of it, adds. Tools that ran in what is replaced are still noted."""
        if item:
            self._items[item] = messages
        else:
            self._join_items()
            self._first = self._first or messages[:1]
            self._messages = messages if messages[:1] == self._first else [*self._first, *messages]
        self.agent = agent
        self._calls |= dict.fromkeys(_calls_in(messages))
        self._was_answered |= _has_reply(messages)

    def _join_items(self) -> None:
        """Put a map's exchanges one after another, in the order of its items, whichever finished first."""
        if not (every := [self._items.pop(item) for item in sorted(self._items)]):
            return
        kept = [messages for messages in every if _has_reply(messages)] or every
        joined = [message for messages in kept for message in messages]
        if self._first and all(messages[:1] != self._first[:1] for messages in every):  # an agent came before the map
            self._messages = [*self._first, *joined]
        else:
            self._first, self._messages = [message for messages in kept for message in messages[:1]], joined

    def forget_first(self, item: Item) -> None:
        """Keep nothing that an earlier agent was asked."""
        if not item:
            self._items.clear()
        self._first = []

    def offer(self, output: Any, messages: list[Message], agent: str, item: Item = ()) -> None:
        """Remember a finished exchange, in case the run returns its `output` and not a later one."""
        if not item:
            self._offers.append((copy_if_possible(output), messages, agent))

    def choose(self, output: Any) -> None:
        """Go back to the exchange that gave the run's output, as when a vote or `Best` picks an earlier one."""
        matches = [offer for offer in self._offers if output is not None and same(offer[0], output)]
        if matches and matches[-1] is not self._offers[-1]:
            self.keep(*matches[-1][1:])

    def drop_unanswered(self) -> None:
        """Forget what no model replied to. It may be something that is refused, and would fail every later message."""
        if not _has_reply(self.messages):
            self._messages = self._first if self._was_answered else []

    def record(self, run_id: str, status: str) -> Record:
        """The session's record of the run."""
        shown = set(_calls_in(self.messages))
        entry = {
            "messages": self.messages,
            "other_calls": [call for call in self._calls if call not in shown],
            "agent": self.agent,
            "state": _changes(self.past.state, self._state.to_dict()),
        }
        return Record(str(self.place[1]), status, run_id, time.time(), 0.0, encode_entry(self._store, entry))


def first_state(exchange: Exchange | None, given: dict[str, Any]) -> Layer:
    """The state that a run starts with, in a session or not."""
    return Layer(written=given) if exchange is None else exchange.begin(given)


def _has_reply(messages: Sequence[Message]) -> bool:
    return any(message.role != "user" for message in messages)


def _calls_in(messages: Sequence[Message]) -> list[str]:
    calls = {call.id: call for message in messages for call in message.calls}
    results = (result for message in messages for result in message.results if not result.is_error)
    return [f"{result.name}({calls[result.call_id].arguments}) gave: {result.content}" for result in results]


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """What `Layer.apply` takes. A list that only grew is not stored again."""
    changes: dict[str, Any] = {"set": {}, "appended": {}, "deleted": [key for key in old if key not in new]}
    for key, value in new.items():
        if key in old and same(old[key], value):
            continue
        if type(before := old.get(key)) is list and type(value) is list and same(before, value[: len(before)]):
            changes["appended"][key] = value[len(before) :]
        else:
            changes["set"][key] = value
    return changes
