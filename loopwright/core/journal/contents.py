"""Contents: the pieces of prompts and inputs, which a run keeps once each, under their digests.

No replay reads them. Their addresses lie outside the tree of calls, so they never make a call look begun, and
going back cannot take away a piece that a later record shares.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from loopwright.core.journal.addresses import CONTENTS
from loopwright.core.journal.place import Place
from loopwright.core.journal.records import CONTENT, LEAF_KINDS
from loopwright.core.journal.store import Record, RunLog, Store, encode_entry

_DIGITS = 20
_GROUP = "+"
"""Begins the digest of a list of other digests."""
_MOST_KNOWN = 50_000
_LARGEST_GROUP = 32


class Contents:
    """Writes one run's contents. They share the commit of the record that refers to them."""

    def __init__(self, store: Store, log: RunLog) -> None:
        self._store, self._log = store, log
        self._known: set[str] = set()
        """What this stretch has written. To write a content again only replaces it."""

    def keep(self, place: Place, digest: str, value: Any) -> str:
        """Keep `value` under `digest`, and return that."""
        if digest not in self._known:
            self._put(place, digest, encode_entry(self._store, value))
        return digest

    def keep_encoded(self, place: Place, data: str) -> str:
        """Keep a value that the store has encoded, and return its digest."""
        if (digest := digest_of(data)) not in self._known:
            self._put(place, digest, data)
        return digest

    def group(self, place: Place, digests: list[str]) -> str:
        """Keep a list of contents, and return its digest."""
        return self.keep(place, _GROUP + digest_of(" ".join(digests)), digests)

    def _put(self, place: Place, digest: str, data: str) -> None:
        if len(self._known) >= _MOST_KNOWN:
            self._known.clear()
        self._known.add(digest)
        self._log.put(Record(CONTENTS + digest, CONTENT, "", place._running_time, 0.0, data))


class Tree:
    """A list of contents as a tree of groups. Two lists that share a stretch share most of its groups.

    A group ends where a digest says so, not at a fixed length, so a change in one place moves no other boundary.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._open: list[list[str]] = []
        """The unfinished group at each height, the lowest first."""

    def extend(self, place: Place, digests: Iterable[str]) -> None:
        for digest in digests:
            for group in self._open:
                group.append(digest)
                if len(group) < 3 or (digest[-1] > "3" and len(group) < _LARGEST_GROUP):
                    break
                digest = self._contents.group(place, group[:])
                group.clear()
            else:
                self._open.append([digest])

    @property
    def digests(self) -> list[str]:
        """A few digests that stand for the whole list."""
        return [digest for group in reversed(self._open) for digest in group]


def flattened(digests: Iterable[str], read: Callable[[str], Any]) -> Iterator[Any]:
    """The values that `digests` stand for, in order. `read` gives the value at an address."""
    for digest in digests:
        value = read(CONTENTS + digest)
        yield from flattened(value, read) if digest.startswith(_GROUP) else [value]


def used_by(store: Store, kept: Iterable[Record], records: Sequence[Record]) -> list[Record]:
    """The contents among `records` that the `kept` ones refer to."""
    contents = {record.address.removeprefix(CONTENTS): record for record in records if record.kind == CONTENT}
    used: set[str] = set()
    try:
        leaves = [store.decode(record.data) for record in kept if record.kind in LEAF_KINDS] if contents else []
        waiting = [digest for value in leaves for digest in _digests_in(value)]
        while waiting:
            if (digest := waiting.pop()) not in used and digest in contents:
                used.add(digest)
                waiting += store.decode(contents[digest].data) if digest.startswith(_GROUP) else ()
    except Exception:  # a replay may never need the record that cannot be decoded
        return list(contents.values())
    return [record for digest, record in contents.items() if digest in used]


def _digests_in(value: dict[str, Any]) -> Iterator[str]:
    yield from value.get("prompt", ())
    for source in (value.get("input"), *value.get("inputs", {}).values()):
        if isinstance(source, dict) and "content" in source:
            yield source["content"]


def digest_of(text: str) -> str:
    """The digest for a content that `text` tells from all others."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:_DIGITS]
