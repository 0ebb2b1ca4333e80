"""Committing the changes of many runs together, in a thread of the store's own."""

from __future__ import annotations

import json
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from loopwright.core.runtime import engine
from loopwright.store.buffer import Change, Drop, Put, Take, Update
from loopwright.store.postgres.sql import Sql, Unreachable
from loopwright.store.postgres.text import escape

if TYPE_CHECKING:
    from loopwright.store.postgres.database import Database

_STATEMENT_CHARACTERS = 2**23
"""How much data one statement carries, unless one record has more. PostgreSQL's JSON holds 256 MB."""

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
    call = "SELECT loopwright.apply(convert_from(%s, 'UTF8')::jsonb)"  # as bytes, since its strings are escaped already
    return {owner for text in _statements(commits) for owner in sql(call, text.encode())[0][0]}


def _statements(commits: Sequence[Commit]) -> Iterator[str]:
    rows: list[Any] = []
    size = 0
    for commit in commits:
        rows.append(fence := ("run", *commit[:-1]))
        for change in commit.changes:
            if size > _STATEMENT_CHARACTERS:
                yield _to_json(rows)
                rows, size = [fence], 0
            rows.append(_row(change))
            size += _size(change)
    yield _to_json(rows)


def _size(change: Change) -> int:
    return len(change.record.data) + len(change.record.address) + 100 if isinstance(change, Put) else 100


def _row(change: Change) -> tuple[Any, ...]:
    match change:
        case Put(position, _, (address, kind, agent, at, seconds, data)):
            return "put", escape(address), position, at, seconds, len(data), escape(kind), escape(agent), escape(data)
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
    call_soon: Callable[[Callable[[], None]], object]
    done: engine.Event
    error: BaseException | None = None


class Writer:
    """Whatever is asked for during one commit goes into the next, so many runs share a round trip and a flush."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._mutex = threading.Lock()
        self._is_running = False

    async def commit(self, log: Committing, wanted: int) -> None:
        """Return once `wanted` of the log's changes are durable."""
        request = _Request(log, wanted, engine.call_soon_from_any_thread(), engine.Event())
        with self._mutex:
            if not self._is_running:
                threading.Thread(target=self._work, name="loopwright commits", daemon=True).start()
                self._is_running = True
            self._requests.put(request)
        with engine.CancelScope(shield=True):  # a timeout must not fail a step whose outcome is being saved
            await request.done.wait()
        if request.error is not None:
            raise request.error

    def close(self) -> None:
        """End the thread once it has nothing to do."""
        self._requests.put(None)

    def _work(self) -> None:
        is_closing = False
        while True:
            taken = [self._requests.get()]
            while not self._requests.empty():
                taken.append(self._requests.get())
            self._serve([request for request in taken if request is not None])
            if is_closing := is_closing or None in taken:
                with self._mutex:
                    if self._requests.empty():
                        self._is_running = False
                        return

    def _serve(self, requests: list[_Request]) -> None:
        wanted: dict[Committing, int] = {}
        for request in requests:
            wanted[request.log] = max(request.wanted, wanted.get(request.log, 0))
        errors = self._write(wanted)
        by_loop: dict[Any, list[engine.Event]] = {}
        for request in requests:
            request.error = errors.get(request.log)
            by_loop.setdefault(request.call_soon, []).append(request.done)
        for call_soon, events in by_loop.items():
            with suppress(RuntimeError):  # that event loop has ended
                call_soon(_setter(events))

    def _write(self, wanted: dict[Committing, int]) -> dict[Committing, Exception]:
        """Commit, and return what went wrong for whom."""
        errors: dict[Committing, Exception] = {}
        try:
            commits = {log: commit for log, count in wanted.items() if (commit := log.next_commit(count))}
            refused = self._send(list(commits.values())) if commits else set()
        except Exception as error:
            if len(wanted) == 1 or isinstance(error, Unreachable):
                return dict.fromkeys(wanted, error)
            for log, count in wanted.items():  # one run's fault must not fail the others
                errors |= self._write({log: count})
            return errors
        for log, commit in commits.items():
            try:
                log.settle(commit, is_refused=commit.owner in refused)
            except Exception as error:
                errors[log] = error
        return errors

    def _send(self, commits: list[Commit]) -> set[int]:
        if sum(_size(change) for commit in commits for change in commit.changes) <= _STATEMENT_CHARACTERS:
            return apply(self._database.query, commits)
        return self._database.transact(lambda sql: apply(sql, commits))


def _setter(events: list[engine.Event]) -> Callable[[], None]:
    def set_all() -> None:
        for event in events:
            event.set()

    return set_all
