"""Committing the changes of many runs together."""

from __future__ import annotations

import itertools
import json
import threading
from collections.abc import Collection, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from loopwright.core.base.errors import RunConflict
from loopwright.core.runtime import engine
from loopwright.store.buffer import Change, Drop, Put, Take, Update
from loopwright.store.postgres.sql import APPLY, Sql, Unreachable
from loopwright.store.postgres.text import escape

if TYPE_CHECKING:
    from loopwright.store.postgres.database import Database

_STATEMENT_CHARACTERS = 2**23
"""How much data one statement carries, unless one record has more. PostgreSQL's JSON holds 256 MB."""

_QUICK_CHARACTERS = 2**16
"""A record with more is not tried in place, where a slow reply would have it sent twice."""

_FIELDS = "\0".join(["%s"] * 12)
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Commit(NamedTuple):
    """Changes to one run, which are made only if `owner` still has it."""

    run: int
    owner: int
    changes_made: int
    """By this owner, these included. It keeps an attempt that was given up on from landing after later ones."""
    written: float
    lease: float
    changes: Sequence[Change]


class Committing(Protocol):
    """What the writer needs of a log."""

    def next_commit(self, wanted: int) -> Commit | None:
        """What it takes to have `wanted` changes committed in all, if anything."""

    def settle(self, commit: Commit, *, is_refused: bool) -> None:
        """Take note of the outcome, and raise if it is a refusal."""


def apply(sql: Sql, commits: Sequence[Commit]) -> set[int]:
    """Make the changes, and return the owners that were refused. Doing it twice is harmless."""
    return {int(owner) for text in _statements(commits) for owner in sql(APPLY, text)[0][0].split()}


def _statements(commits: Sequence[Commit]) -> Iterator[bytes]:
    """The arguments of `apply`. As bytes, since their strings are escaped already."""
    rows: list[Any] = []
    size = 0
    for commit in commits:
        rows.append(fence := ["run", *commit[:-1]])
        for index, change in enumerate(commit.changes):
            if size > _STATEMENT_CHARACTERS:
                fence[3] = commit.changes_made - len(commit.changes) + index  # only those that have come so far
                yield _to_json(rows).encode()
                rows, size = [fence := ["run", *commit[:-1]]], 0
            rows.append(_row(change))
            size += _size(change)
    yield _to_json(rows).encode()


def _size(change: Change) -> int:
    return len(change.record.data) + len(change.record.address) + 100 if isinstance(change, Put) else 100


def _fields(put: Put) -> tuple[Any, ...]:
    position, written, (address, kind, agent, at, seconds, data) = put
    return escape(address), position, written, at, seconds, len(data), escape(kind), escape(agent), escape(data)


def _row(change: Change) -> tuple[Any, ...]:
    match change:
        case Put():
            return "put", *_fields(change)
        case Drop(address, beneath):
            return "drop", escape(address), beneath
        case Take(number):
            return "take", number
    assert isinstance(change, Update)
    return "update", *change[:-1], None if change.wake_at is None else str(change.wake_at)  # JSON has no infinity


@dataclass(slots=True)
class _Request:
    log: Committing
    wanted: int
    is_done: bool = False
    error: Exception | None = None


class Writer(threading.local):
    """Whatever an event loop's runs ask for during one commit goes into the next, to share a round trip and a flush."""

    def __init__(self, database: Database, open_logs: Sized) -> None:
        self._open_logs = open_logs
        self._database = database
        self._requests: list[_Request] = []
        self._is_busy = False
        self._free: engine.Event | None = None

    def put_if_quick(self, run: int, owner: int, changes_made: int, change: Change) -> bool:
        """Whether a lone run's one record was committed in place. If not, `commit` must follow, and may repeat it."""
        if self._requests or len(self._open_logs) > 1 or type(change) is not Put:
            return False
        if len(change.record.data) > _QUICK_CHARACTERS:
            return False
        # No field holds a NUL, once it is escaped.
        return self._database.insert_if_quick(
            (_FIELDS % (run, owner, changes_made, *_fields(change))).encode().split(b"\0")
        )

    async def commit(self, log: Committing, wanted: int) -> None:
        """Return once `wanted` of the log's changes are durable."""
        self._requests.append(request := _Request(log, wanted))
        with engine.CancelScope(shield=True):  # a timeout must not fail a step whose outcome is being saved
            while not request.is_done:
                if self._is_busy:
                    self._free = self._free or engine.Event()
                    await self._free.wait()
                else:
                    await self._serve_all()
        if request.error is not None:
            raise request.error

    async def _serve_all(self) -> None:
        requests = self._requests[:]  # they stay queued, for another task to serve if this one is cancelled
        self._is_busy = True
        try:
            errors = await self._write({request.log: request.wanted for request in requests})
            for request in requests:
                request.is_done, request.error = True, errors.get(request.log)
            del self._requests[: len(requests)]
        finally:
            self._is_busy = False
            if self._free is not None:
                self._free.set()
                self._free = None

    async def _write(self, wanted: dict[Committing, int]) -> dict[Committing, Exception]:
        """Commit, and return what went wrong for whom."""
        errors: dict[Committing, Exception] = {}
        try:
            commits = {log: commit for log, count in wanted.items() if (commit := log.next_commit(count))}
            refused = await self._send(list(commits.values())) if commits else ()
        except Exception as error:
            if len(wanted) == 1 or isinstance(error, Unreachable):
                return dict.fromkeys(wanted, error)
            for log, count in wanted.items():  # one run's fault must not fail the others
                errors |= await self._write({log: count})
            return errors
        for log, commit in commits.items():
            try:
                log.settle(commit, is_refused=commit.owner in refused)
            except RunConflict as error:
                errors[log] = error
        return errors

    async def _send(self, commits: list[Commit]) -> Collection[int]:
        first, *more = itertools.islice(_statements(commits), 2)
        if more:
            return await self._database.in_thread(self._database.transact, lambda sql: apply(sql, commits))
        return [int(owner) for owner in (await self._database.apply(first)).split()]
