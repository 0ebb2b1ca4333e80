"""Finding runs among many."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from loopwright.core.base.errors import UsageError
from loopwright.core.journal.store import RunInfo, Store
from loopwright.store.inbox import Mailing

STATUSES = ("running", "completed", "stopped", "paused", "cancelled", "failed", "crashed")
START_SEARCHED = 2000
"""How many characters of a run's stored input and state are searched."""
_DETAILS_SEARCHED = ("message", "output", "session")
_START_FRAME = re.compile(r'^\{"input":|,"state":(\{\}\}$)?')

Candidate = tuple[int, RunInfo | None, str | None]
"""A run's number, the run unless it has just been deleted, and if text is sought, how its first record starts."""


@dataclass(frozen=True, slots=True)
class RunQuery:
    """Which runs to list, newest first. A run must meet every part that is given."""

    text: str = ""
    """Words, in any case, that are all in its id, name, session, message or output, or at the start of its input."""
    statuses: tuple[str, ...] = ()
    name: str | None = None
    waiting: bool = False
    """Whether it must have a question that waits for a person."""
    limit: int | None = None
    offset: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.statuses, str):
            object.__setattr__(self, "statuses", (self.statuses,))
        if unknown := set(self.statuses).difference(STATUSES):
            raise UsageError(f"no run has the status {min(unknown)!r}. Choose from {', '.join(STATUSES)}")
        if self.offset < 0 or (self.limit is not None and self.limit < 0):
            raise UsageError("a query's limit and offset cannot be negative")


class RunSearch(Protocol):
    """What a `Store` may add, so that a page of runs is found without reading them all.

    It is used only if one class defines both it and `runs`, so a subclass that hides runs is never bypassed.
    """

    def search_runs(self, query: RunQuery) -> list[RunInfo]:
        """Describe the runs that `query` selects, newest first."""


def find_runs(store: Store, query: RunQuery) -> list[RunInfo]:
    """The runs that `query` selects, in any store."""
    owner = next((kind for kind in type(store).__mro__ if vars(kind).keys() & {"runs", "search_runs"}), object)
    if vars(owner).keys() >= {"runs", "search_runs"}:
        searchable: Any = store
        return list(searchable.search_runs(query))

    def has_questions(info: RunInfo) -> bool:
        return isinstance(store, Mailing) and bool(store.pending(info.run_id))

    found = [info for info in store.runs() if matches(query, info, has_questions)]
    return found[query.offset :][: query.limit]


def matches(query: RunQuery, info: RunInfo, has_questions: Callable[[RunInfo], bool], start: str = "") -> bool:
    """Whether the query's filters pass a run. `start` is the stored text of its input and state."""
    if (query.statuses and info.status not in query.statuses) or query.name not in (None, info.name):
        return False
    details = (str(info.details.get(name) or "") for name in _DETAILS_SEARCHED)
    text = " ".join([info.run_id, info.name, *details, _START_FRAME.sub(" ", start)]).lower()
    if not all(word in text for word in query.text.lower().split()):
        return False
    if not query.waiting:
        return True
    if lists_its_questions(info):
        return bool(info.details["pending"])
    return info.status in ("paused", "running", "crashed") and has_questions(info)


def lists_its_questions(info: RunInfo) -> bool:
    """Whether the run's details say what it asks, so that its records need not be read."""
    return info.status == "paused" and "pending" in info.details


def stored_statuses(query: RunQuery) -> list[str]:
    """The statuses, as a table holds them, that a match may have."""
    stored = {"running" if status == "crashed" else status for status in query.statuses or STATUSES}
    return sorted(stored & {"running", "paused"} if query.waiting else stored)


def fragments(query: RunQuery) -> list[str]:
    """Pieces of the words that no escaping changes, and that any database can compare in lower case."""
    return sorted(set(re.findall("[a-z0-9_.:-]+", query.text.lower())), key=lambda piece: (-len(piece), piece))[:4]


def is_settled_by_columns(query: RunQuery) -> bool:
    """Whether every row with the query's name and one of its `stored_statuses` is a match."""
    return not (query.text.strip() or query.waiting) and ("running" in query.statuses) == ("crashed" in query.statuses)
