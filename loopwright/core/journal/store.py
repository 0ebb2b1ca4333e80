"""The protocol between the journal and a store."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

T = TypeVar("T")

own_modules: ContextVar[Mapping[str, ModuleType]] = ContextVar("own_modules")
"""The running workflow's own modules. A store looks for classes there first, since two workflows' may share a name."""


class Record(NamedTuple):
    """One entry of a run's journal."""

    address: str
    """Unique in its run: segments joined by `/`."""
    kind: str
    agent: str
    """The agent's path in the definition, with no iteration numbers."""
    at: float
    """The run's running time when this was written, in seconds."""
    seconds: float
    """How long the work took."""
    data: str
    """A value, as `Store.encode` wrote it."""


class Mail(NamedTuple):
    """A signal or an answer that was sent to a run."""

    number: int
    """1, 2, ... within its run, in the order committed."""
    kind: str
    """`signal` or `answer`."""
    name: str
    """The signal's name, or the question's id."""
    data: str
    """A value, as `Store.encode` wrote it."""
    at: float
    """When it arrived, as a Unix time."""


@dataclass(frozen=True, slots=True)
class RunInfo:
    """What a store knows of a run without reading its journal.

    `status` is a result's status, or `running`, or `crashed` for a run whose owner died. Times are Unix times.
    """

    run_id: str
    name: str
    status: str
    created: float
    updated: float
    details: dict[str, Any] = field(default_factory=dict)
    """Plain JSON: the result's message, its pending questions, the workflow's file and the like."""


class RunLog(Protocol):
    """One run's journal, open in its only owner.

    Changes are buffered in order until `commit`. Reads see what was committed before the log was opened; whether
    they see later changes is unspecified.
    """

    info: RunInfo
    """The run as it was before this owner took it."""

    def get(self, address: str) -> Record | None:
        """The record at `address`."""

    def has(self, address: str, *, ignoring: str) -> bool:
        """Whether a record of any kind but `ignoring` is at `address` or beneath it."""

    def records(self) -> Iterator[Record]:
        """Every record, in the order written."""

    def beneath(self, address: str) -> list[Record]:
        """The records under `address`, in any order. Unlike the other reads, it sees every change made so far."""

    def questions(self) -> list[Record]:
        """The records of kind `question`, found without reading the rest."""

    def last(self) -> Record | None:
        """The record written last."""

    def put(self, record: Record) -> None:
        """Add a record. It replaces any other at its address, and counts as the last written."""

    def drop(self, address: str, *, beneath: bool = False) -> None:
        """Delete the record at `address`, and with `beneath` all those under it."""

    def update(self, status: str, details: dict[str, Any]) -> None:
        """Replace the run's status and details."""

    async def commit(self, *, share: bool = False) -> None:
        """Make every buffered change durable, all or none, or raise `StoreError`.

        With `share`, first let other ready tasks add theirs, so that one commit serves them all. Being cancelled
        loses nothing: the changes are committed, or stay buffered in order.
        """

    def cancel_requested(self) -> bool:
        """Whether `Store.cancel` was called since this owner took the run."""

    def close(self) -> None:
        """Give the run up. Changes that were not committed are dropped."""


class BatchReads(Protocol):
    """What the class of a `RunLog` may add, so that a resumed run reads ahead and seldom calls `get` or `has`."""

    async def records_from(self, address: str, count: int, size: int) -> list[Record]:
        """The records at `address` and after it, sorted as Python sorts their addresses. It must not block.

        Stop once there are `count` of them, or their `data` totals `size` characters or more. Fewer mean the end.
        """


class NewsLog(Protocol):
    """What the class of a `RunLog` may add, so that a run that waits is not woken to look for requests and mail."""

    def news_stamp(self) -> object:
        """A value that changes when any open log of this store gets a request or mail. It must not raise."""

    def has_news(self, *, is_listening: bool) -> bool:
        """Whether the run is asked to cancel, or `is_listening` and there is mail to return or a change to commit.

        It goes by what `news_stamp` last found, and must not raise.
        """


class InboxLog(Protocol):
    """What the `RunLog` of a store with an `Inbox` adds.

    Its `update` to `paused` also sets when the run is due: at once if it has untaken mail newer than any that `mail`
    returned, and otherwise at `details.get("wake_at")`, a Unix time or None. So mail that arrives just as a run pauses
    is not missed, and mail that nothing wants wakes it only once. Claiming a run does not change when it is due.
    """

    async def mail(self) -> list[Mail]:
        """The run's untaken mail that this log has not yet returned, oldest first. Being cancelled loses none."""

    def take(self, number: int) -> None:
        """Drop a mail's data and keep its key. This is buffered, to commit with the record of what the mail did."""


@runtime_checkable
class Inbox(Protocol):
    """What a `Store` may add, so that its runs can be sent mail and woken. Its logs are then `InboxLog`s."""

    def post(self, run_id: str, kind: str, name: str, data: str, key: str | None = None) -> bool:
        """Add mail, whoever owns the run, and make a paused run due. Raise `UnknownRun`, or `RunConflict` if completed.

        Return False and add nothing if the run ever had mail of this kind with this key, even if it has completed.
        """

    def due(self, names: Iterable[str], now: float) -> list[RunInfo]:
        """The unowned runs with one of these names that are paused and due by `now`, or crashed. Soonest first."""

    def questions(self, run_id: str) -> list[Record]:
        """A run's committed records of kind `question`, in the order written. Raise `UnknownRun` if there is no run."""

    def record(self, run_id: str, address: str) -> Record | None:
        """A run's committed record at `address`. Raise `UnknownRun` if there is no run."""


@runtime_checkable
class Store(Protocol):
    """Where runs are kept. Any number of runs and processes may share one."""

    compact: bool
    """Whether new runs delete the records that a checkpoint covers."""

    def encode(self, value: Any) -> str:
        """`value` as text, or raise `UnstorableValue` naming where in it the fault lies."""

    def decode(self, data: str) -> Any:
        """An equal value of the same type as the one that was encoded."""

    async def create(self, run_id: str, name: str, details: dict[str, Any], records: Iterable[Record]) -> RunLog:
        """Commit a new `running` run with its first records, and own it. Raise `RunConflict` if the id is taken."""

    async def claim(self, run_id: str) -> RunLog:
        """Own an existing run, leaving its status as it is. Raise `UnknownRun`, or `RunConflict` if its owner lives."""

    def info(self, run_id: str) -> RunInfo:
        """Describe a run, or raise `UnknownRun`."""

    def runs(self) -> list[RunInfo]:
        """Describe every run, newest first."""

    def records(self, run_id: str) -> Iterator[Record]:
        """A run's committed records, in the order written, whoever owns it."""

    def cancel(self, run_id: str) -> bool:
        """Ask a run's owner to cancel it, or mark it cancelled if it has none. False if it had already ended."""

    def prune(self, *, older_than: float, statuses: Iterable[str] = ("completed",)) -> list[str]:
        """Delete the unowned runs of these statuses last updated over `older_than` seconds ago. Return their ids."""

    def recall(self, key: str) -> str | None:
        """The entry under `key` in the cache that all runs share."""

    async def remember(self, key: str, data: str) -> None:
        """Put an entry in the cache that all runs share."""


async def off_loop(store: Store, read: Callable[..., T], *arguments: Any) -> T:
    """Call a function that reads `store`: in a thread if the store's data is across a network, and else in place."""
    in_thread = getattr(type(store), "_in_thread", None)
    found: T = read(*arguments) if in_thread is None else await in_thread(store, read, *arguments)
    return found


def encode_entry(store: Store, value: Any) -> str:
    """`value` as the data of a record or a cache entry, for which a store may keep the contents of media apart."""
    # Looked up on the class: a wrapper that forwards unknown names must not have its own `encode` passed over.
    encode = getattr(type(store), "_encode_entry", None)
    data: str = store.encode(value) if encode is None else encode(store, value)
    return data


class RunCodec:
    """Encodes and decodes one run's records. A store may have its own, to profit from what they have in common."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def encode(self, value: Any, kind: str, address: str, agent: str) -> str:
        """`value` as the data of a record of this kind, which is at or just beneath `address`."""
        return encode_entry(self._store, value)

    def decode(self, record: Record) -> Any:
        """The value of a record that is being replayed."""
        return self._store.decode(record.data)


def run_codec(store: Store, *, compact: bool) -> RunCodec:
    """The codec for one stretch of a run."""
    own = getattr(type(store), "_run_codec", None)
    return RunCodec(store) if own is None else own(store, compact=compact)


def contents_source(store: Store | None) -> Any:
    """What finds the contents that a store keeps apart from its records, or None if it keeps none apart."""
    return getattr(store, "_references", None)
