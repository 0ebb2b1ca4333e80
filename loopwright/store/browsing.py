"""Reading part of a run, without owning it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from loopwright.core.journal.store import Record

SEGMENTS = "replace(address, '@', '/') || '/'"
"""SQL for an address in which a `/` ends every segment."""


class RecordHeader(NamedTuple):
    """A record without its data."""

    position: int
    """It grows in the order written."""
    address: str
    kind: str
    agent: str
    at: float
    seconds: float


@runtime_checkable
class Browsable(Protocol):
    """What a `Store` may add, so that one step of a long run can be shown without reading the others."""

    def record_headers(self, run_id: str, segments: Sequence[str]) -> list[RecordHeader]:
        """The headers of at least those records whose address has these `segments` in this order. Oldest first."""

    def records_at(self, run_id: str, addresses: Sequence[str]) -> list[Record]:
        """The records at these addresses, of which there are at most 500, in any order."""


def like(segments: Sequence[str]) -> str:
    """A pattern for `SEGMENTS`. A wildcard in a segment, or cutting a long one, only makes it match more."""
    return "%" + "".join(f"{segment[-100:]}/%" for segment in segments[:100])
