"""What the SQLite and PostgreSQL stores have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

from loopwright.core.base.errors import UsageError
from loopwright.core.journal.store import Record, RunCodec, RunInfo, RunLog
from loopwright.store import search
from loopwright.store.buffer import BufferedLog
from loopwright.store.codec import Codec
from loopwright.store.codec.contents import Apart
from loopwright.store.codec.custom import Codecs
from loopwright.store.growth import GrowthCodec
from loopwright.store.inbox import Mailing
from loopwright.store.references import Copies, References
from loopwright.store.search import Candidate, RunQuery
from loopwright.store.sessions import SessionKeeping
from loopwright.store.whole_run import WholeRun

_STATUSES = ("completed", "stopped", "paused", "cancelled", "failed", "crashed")
_BATCH = 500
_LAST = 2**62
_PACKAGE = "loopwright.store."


class BaseStore(Mailing, SessionKeeping):
    """A `Store` with an `Inbox` and `Sessions`, less its database: it encodes, checks arguments and tracks its logs."""

    def __init__(self, *, compact: bool, types: Iterable[type], codecs: Codecs | None = None) -> None:
        self.compact = compact
        self._references = References(self, self._copies_of_media, self._is_plain)
        self._codec = Codec(types, self._references, codecs)
        self._logs: set[BufferedLog] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Give up the runs that this store still owns, and stop using the database. Closing twice is harmless."""
        for log in list(self._logs):
            log.close()
        self._disconnect()

    def encode(self, value: Any) -> str:
        """`value` as text, or raise `UnstorableValue` naming where in it the fault lies."""
        return self._codec.encode(value)

    def decode(self, data: str) -> Any:
        """An equal value of the same type as the one that was encoded."""
        return self._codec.decode(data)

    async def create(self, run_id: str, name: str, details: dict[str, Any], records: Iterable[Record]) -> RunLog:
        """Commit a new `running` run with its first records, and own it. Raise `RunConflict` if the id is taken."""
        with self._new_log(run_id) as log:
            await log.create(name, details, records)
        return log

    async def claim(self, run_id: str) -> RunLog:
        """Own an existing run, leaving its status as it is. Raise `UnknownRun`, or `RunConflict` if its owner lives."""
        with self._new_log(run_id) as log:
            await log.claim()
        return log

    def prune(self, *, older_than: float, statuses: Iterable[str] = ("completed",)) -> list[str]:
        """Delete the unowned runs of these statuses last updated over `older_than` seconds ago. Return their ids.

        Cache entries of that age go too.
        """
        wanted = _as_set(statuses)
        if unknown := wanted.difference(_STATUSES):
            raise UsageError(f"Cannot prune runs that are {min(unknown)!r}. Choose from {', '.join(_STATUSES)}.")
        if not older_than >= 0:
            raise UsageError(f"older_than must be zero or more seconds, not {older_than!r}.")
        return self._delete_old(older_than, {"running" if status == "crashed" else status for status in wanted})

    def runs(self) -> list[RunInfo]:
        """Describe every run, newest first."""
        return self._listed(sessions=False)

    def search_runs(self, query: RunQuery) -> list[RunInfo]:
        """Describe the runs that `query` selects, newest first. The database narrows them, a batch at a time."""
        skipped = min(query.offset, _LAST) if search.is_settled_by_columns(query) else 0
        passed = query.offset - skipped
        wanted = _LAST if query.limit is None else passed + query.limit
        found: list[RunInfo] = []
        before, count = _LAST, min(wanted, _BATCH)
        while len(found) < wanted and (batch := self._candidates(query, before, skipped, count)):
            found += self._matching(query, batch)
            if len(batch) < count:
                break
            before, skipped, count = batch[-1][0], 0, min(2 * count, _BATCH)
        return found[passed:wanted]

    def _matching(self, query: RunQuery, batch: list[Candidate]) -> list[RunInfo]:
        """An open page polls for the runs that wait, so a whole batch's questions are read in one query."""
        unlisted = {n: info.run_id for n, info, _ in batch if info and not search.lists_its_questions(info)}
        asked: dict[str, list[Record]] = defaultdict(list)
        for number, record in self._questions_in([*unlisted]) if query.waiting and unlisted else ():
            asked[unlisted[number]].append(record)

        def has_questions(info: RunInfo) -> bool:
            return bool(self._open_questions(info, asked[info.run_id]))

        return [info for _, info, start in batch if info and search.matches(query, info, has_questions, start or "")]

    def due(self, names: Iterable[str], now: float) -> list[RunInfo]:
        """The unowned runs with one of these names that are paused and due by `now`, or crashed. Soonest first."""
        return self._find_due(_as_set(names), now)

    @abstractmethod
    def info(self, run_id: str) -> RunInfo:
        """Describe a run, or raise `UnknownRun`."""

    @abstractmethod
    def records(self, run_id: str) -> Iterator[Record]:
        """A run's committed records, in the order written, whoever owns it. Raise `UnknownRun` if there is none."""

    @abstractmethod
    def questions(self, run_id: str) -> list[Record]:
        """A run's committed records of kind `question`, in the order written. Raise `UnknownRun` if there is no run."""

    @abstractmethod
    def record(self, run_id: str, address: str) -> Record | None:
        """A run's committed record at `address`. Raise `UnknownRun` if there is no run."""

    @abstractmethod
    def post(self, run_id: str, kind: str, name: str, data: str, key: str | None = None) -> bool:
        """Add mail, whoever owns the run, and make a paused run due. Raise `UnknownRun`, or `RunConflict` if completed.

        Return False and add nothing if the run ever had mail of this kind with this key, even if it has completed.
        """

    @abstractmethod
    def cancel(self, run_id: str) -> bool:
        """Ask a run's owner to cancel it, or mark a paused or crashed run cancelled. False if it had already ended."""

    @abstractmethod
    def delete(self, run_id: str) -> None:
        """Delete a run with its records and mail. Raise `UnknownRun`, or `RunConflict` if its owner lives."""

    @abstractmethod
    def export_run(self, run_id: str) -> WholeRun:
        """All that is kept of a run, for `import_run`. Raise `UnknownRun`, or `RunConflict` if its owner lives."""

    @abstractmethod
    def import_run(self, run: WholeRun) -> None:
        """Add a run that a store exported, whole or not at all. Raise `RunConflict` if its id is taken."""

    @abstractmethod
    def recall(self, key: str) -> str | None:
        """The entry under `key` in the cache that all runs share."""

    @abstractmethod
    async def remember(self, key: str, data: str) -> None:
        """Put an entry in the cache that all runs share."""

    @abstractmethod
    def _log_of(self, run_id: str) -> BufferedLog:
        """A log that owns nothing yet, and leaves `_logs` when it closes."""

    @abstractmethod
    def _listed(self, *, sessions: bool) -> list[RunInfo]:
        """The runs that hold sessions, or else the others, newest first."""

    @abstractmethod
    def _candidates(self, query: RunQuery, before: int, offset: int, count: int) -> list[Candidate]:
        """Rows that may match, newest first, from among those numbered below `before`."""

    @abstractmethod
    def _questions_in(self, numbers: list[int]) -> list[tuple[int, Record]]:
        """The questions of the runs with these numbers, each with its run's."""

    @abstractmethod
    def _find_due(self, names: set[str], now: float) -> list[RunInfo]: ...

    @abstractmethod
    def _delete_old(self, older_than: float, statuses: set[str]) -> list[str]:
        """Prune. The statuses are as stored, so a crashed run's is `running`."""

    @abstractmethod
    def _copies_of_media(self, digest: str) -> Copies:
        """The stored copies of a content."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    def _encode_entry(self, value: Any) -> str:
        return self._references.encode(value, Apart()) if self._keeps_contents else self.encode(value)

    def _run_codec(self, *, compact: bool) -> RunCodec:
        if not self._keeps_contents:
            return RunCodec(self)
        # A subclass may mask or rename things in a value's text, so it must be given all of that.
        return GrowthCodec(self, self._references, compact=compact, makes_edits=self._is_plain())

    @cached_property
    def _keeps_contents(self) -> bool:
        """A subclass that handles encoded values may rewrite them or put them elsewhere, so they must be whole."""
        return self._inherits("create", "claim", "remember", "post")

    def _is_plain(self) -> bool:
        """Whether values are written as this class writes them, so that contents need no encoding."""
        return self._inherits("encode", "decode")

    def _inherits(self, *methods: str) -> bool:
        functions = (getattr(getattr(self, name), "__func__", None) for name in methods)
        return all(getattr(each, "__globals__", {}).get("__name__", "").startswith(_PACKAGE) for each in functions)

    @contextmanager
    def _new_log(self, run_id: str) -> Iterator[BufferedLog]:
        self._codec.forget_classes()
        log = self._log_of(run_id)
        self._logs.add(log)
        try:
            yield log
        except BaseException:
            log.close()
            raise


def _as_set(names: Iterable[str]) -> set[str]:
    return {names} if isinstance(names, str) else set(names)
