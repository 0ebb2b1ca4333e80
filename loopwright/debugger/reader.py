"""A stored run's records as plain values, read as they are needed."""

from __future__ import annotations

import contextlib
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.journal.addresses import FAILURE, FORK, OUTLINE, SAMPLES, START, WIRING, is_fan_out, path_of
from loopwright.core.journal.records import FAILURES, UNFINISHED
from loopwright.core.journal.store import Record, Store
from loopwright.debugger.lookup import Lookup
from loopwright.store import BaseStore
from loopwright.store.browsing import Browsable, RecordHeader
from loopwright.store.codec import Codec, plain

_BETWEEN_SAMPLES = re.compile(r"/@(after|before)(\d+)")
_RECENT = 16
_BATCH_BYTES = 2_000_000


@dataclass(slots=True, eq=False)
class Entry:
    """A record without its data, and where it belongs in the tree of steps."""

    position: int
    address: str
    kind: str
    agent: str
    at: float
    seconds: float
    place: str
    """Its address, unless that lies outside the call that it is about."""
    path: str
    is_error: bool = False
    """Whether it is the record of a failure. Another that tells of the same one is not."""

    @property
    def start(self) -> float:
        return max(self.at - self.seconds, 0.0)


class RunReader:
    """Reads only the records that are asked for. With `whole`, or a store that cannot, it reads them all at once."""

    def __init__(self, store: Store, run_id: str, *, whole: bool = False) -> None:
        self.store, self.run_id, self.info = store, run_id, store.info(run_id)
        self.is_compact = bool(self.info.details.get("compact"))
        self._is_plain = getattr(type(store), "decode", None) is BaseStore.decode
        self._browsable = store if isinstance(store, Browsable) else None
        self.is_whole = whole or self._browsable is None
        self.lookup = Lookup(store, run_id, self.record)
        self._records: dict[str, Record | None] = {}
        self._values: dict[str, Any] = {}
        self.read: Callable[[str], Any] = lru_cache(_RECENT)(lambda data: self._parse(data, store))
        """Gives the whole of a stored value."""
        self._contents: dict[str, str | None] = {}
        self._notes: dict[str, dict[str, list[tuple[int, str]]]] = defaultdict(dict)
        self._headers: list[RecordHeader] = []
        if self._browsable is None:
            for position, record in enumerate(store.records(run_id)):
                self._headers.append(RecordHeader(position, *record[:-1]))
                self._records[record.address] = record
        elif whole:
            self._headers = self._browsable.record_headers(run_id, ())
            own = [header.address for header in self._headers if header.agent]
            self._records = {record.address: record for record in self._fetch(own)}
        self._index_notes(self._headers)

    @cached_property
    def start(self) -> dict[str, Any]:
        """The run's `input` and `state`."""
        return self.in_full(START)

    @cached_property
    def outline(self) -> dict[str, str]:
        """Each agent's type by its path, parents first."""
        nodes = self.value(OUTLINE)
        return {path: kind for path, kind, *_ in nodes if not path.endswith("/")} if isinstance(nodes, list) else {}

    @cached_property
    def members(self) -> dict[str, list[str]]:
        """The names of each agent's children."""
        members: dict[str, list[str]] = defaultdict(list)
        for parent, _, name in (path.rpartition("/") for path in self.outline):
            members[parent].append(name)
        return members

    @cached_property
    def wiring(self) -> dict[str, dict[str, Any]] | None:
        """Each agent's mappings and `output_key`. A run that format 1 began has none."""
        return wiring if isinstance(wiring := self.value(WIRING), dict) else None

    @property
    def root(self) -> str:
        """The path of the whole run."""
        return next(iter(self.outline), self.info.name)

    def beneath(self, path: str) -> list[Entry]:
        """The entries at and beneath `path`, oldest first."""
        if self.is_whole or self._browsable is None:
            headers = self._headers
        else:
            headers = self._browsable.record_headers(self.run_id, path.split("/")[1:])
        entries = [entry for entry in map(_entry, headers) if entry.agent and _is_under(entry.path, path)]
        self._mark_errors(entries)
        if (failure := self._failure(entries)) and _is_under(failure.path, path):
            entries.append(failure)
        return entries

    def notes(self, loop: str) -> dict[str, list[tuple[int, str]]]:
        """By the address of each call of the loop at this path, its batches' first iterations and addresses."""
        if self._browsable is not None and not self.is_whole and loop not in self._notes:
            self._index_notes(self._browsable.record_headers(self.run_id, [*loop.split("/"), "samples"]), loop)
        return self._notes[loop]

    def _index_notes(self, headers: list[RecordHeader], only: str | None = None) -> None:
        batches = (header.address for header in headers if header.kind == "samples")
        parts = ((address, *address.removesuffix(SAMPLES).rpartition("/")) for address in batches)
        for first, call, address in sorted((int(first), call, address) for address, call, _, first in parts):
            if only in (None, path := path_of(call)):
                self._notes[path].setdefault(call, []).append((first, address))

    def record(self, address: str) -> Record | None:
        """The record at `address`."""
        if address not in self._records:
            self._records[address] = next(self._fetch([address]), None)
        return self._records[address]

    def records(self, entries: Iterable[Entry]) -> Iterator[Record]:
        """The records of `entries`, each read when it is reached."""
        return (record for entry in entries if (record := self.record(entry.address)) is not None)

    def value(self, address: str) -> Any:
        """What the record at `address` holds, or None."""
        if address not in self._values:
            self._values[address] = None if (record := self.record(address)) is None else self._parse(record.data)
        return self._values[address]

    def facts(self, address: str) -> dict[str, Any]:
        """The same for a record that holds a dict. A running run may have deleted it since it was listed."""
        return value if isinstance(value := self.value(address), dict) else {}

    def prefetch(self, entries: Iterable[Entry]) -> None:
        """Read in few queries the records that are about to be asked for one by one."""
        wanted = [entry.address for entry in entries if entry.address not in self._records]
        self._records.update((record.address, record) for record in self._fetch(wanted))

    def scan(self, entries: Sequence[Entry]) -> Iterator[dict[str, Any]]:
        """The facts of any number of entries, in any order, without keeping them in memory."""
        yield from (self.facts(entry.address) for entry in entries if entry.address in self._records)
        unread = [entry.address for entry in entries if entry.address not in self._records]
        yield from (value for record in self._fetch(unread) if isinstance(value := self._parse(record.data), dict))

    def in_full(self, address: str) -> dict[str, Any]:
        """Its facts, with the values that the store keeps apart from the record. `facts` has only labels for those."""
        record = self.record(address)
        return value if record and isinstance(value := self.read(record.data), dict) else {}

    def _parse(self, data: str, store: Store | None = None) -> Any:
        """Stored text as a plain value. Only a store with a `decode` of its own needs the run's classes."""
        if not self._is_plain:
            with contextlib.suppress(LoopwrightError):
                data = Codec().encode(self.store.decode(data))
        return plain.read(data, store)

    def content(self, media: plain.MediaLabel) -> str | None:
        """The content of an image or a PDF in base64, if the store has it."""
        if media.digest not in self._contents:
            self._contents[media.digest] = None
            with contextlib.suppress(LoopwrightError):
                self._contents[media.digest] = media.base64 or self.store.decode(media.reference).base64
        return self._contents[media.digest]

    def _fetch(self, addresses: Sequence[str]) -> Iterator[Record]:
        done, count = 0, 4
        while self._browsable is not None and done < len(addresses):
            batch = self._browsable.records_at(self.run_id, addresses[done : done + count])
            done += count
            yield from batch
            size = sum(len(record.data) for record in batch) + 1
            count = max(min(count * _BATCH_BYTES // size, count * 8, 500), 1)

    def _mark_errors(self, entries: list[Entry]) -> None:
        doubtful = []
        for entry in entries:
            if entry.kind == UNFINISHED or (entry.kind in FAILURES and is_fan_out(entry.address)):
                doubtful.append(entry)
            else:
                entry.is_error = entry.kind in FAILURES
        self.prefetch(doubtful)
        failed = {entry.path for entry in entries if entry.is_error}
        for entry in doubtful:  # a fan-out records the failure of its branch too, and that is one error, not two
            if error := self.facts(entry.address).get("error"):
                origin = error["path"] if isinstance(error, dict) else entry.path
                entry.is_error = entry.kind == UNFINISHED or origin == entry.path or origin not in failed
                failed.add(origin)

    def _failure(self, entries: list[Entry]) -> Entry | None:
        """The failure that ended the run, placed in the call that raised it."""
        if self.info.status != "failed":
            return None
        if self.record(FAILURE) is None:  # it is not recorded in every run
            if not (told := re.fullmatch(r"Failed at (.*?): (.*)", self.info.details.get("message", ""), re.DOTALL)):
                return None
            self._values[FAILURE] = {"error": {"path": told[1], "kinds": [], "message": told[2]}}
        facts = self.facts(FAILURE)
        path = facts.get("error", {}).get("path", self.root)
        same = [entry for entry in entries if entry.is_error and entry.kind == UNFINISHED and entry.path == path]
        place = same[-1].place if same else _in_its_sample(facts.get("failed_at") or path)
        at = self.info.details.get("elapsed") or 0.0
        return Entry(sys.maxsize, FAILURE, "failure", "", at, 0.0, place, path_of(place), is_error=not same)


def _entry(header: RecordHeader) -> Entry:
    address = header.address
    if "@" not in address:
        return Entry(*header, address, address)
    place = address.rpartition("/")[0] if header.kind == "samples" else _in_its_sample(address)
    return Entry(*header, place, path_of(place))


def _in_its_sample(address: str) -> str:
    is_between = "/@after" in address or "/@before" in address
    return _BETWEEN_SAMPLES.sub(rf"/{FORK}/\2/@\1", address) if is_between else address


def _is_under(path: str, top: str) -> bool:
    return path.startswith(top) and path[len(top) : len(top) + 1] in ("", "/")
