"""A run on its way from one store to another."""

from __future__ import annotations

from typing import NamedTuple

from loopwright.core.journal.store import Record


class StoredMail(NamedTuple):
    """Mail as a store keeps it."""

    number: int
    kind: str
    name: str
    key: str | None
    at: float
    data: str | None
    """None once it was taken."""


class WholeRun(NamedTuple):
    """All that a store keeps of a run. Values stay as they were encoded, so copying needs no classes and no keys."""

    id: str
    name: str
    status: str
    """As stored, so a crashed run's is `running`."""
    created: float
    updated: float
    details: str
    due: float | None
    records: list[Record]
    mail: list[StoredMail]
    media: list[tuple[str, str | bytes]]
    """The digest and the stored copy of each content that it holds."""
