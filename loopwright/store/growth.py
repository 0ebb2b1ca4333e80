"""Storing a value that a run records again and again, a little changed each time, as what changed.

Values are compared as their JSON, so an edit gives back exactly what would have been stored whole. It refers to a
version among the store's contents and never to another record, so any record may be read, copied or dropped alone.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from loopwright.core.journal.addresses import numbers_in
from loopwright.core.journal.records import DECISION, GROWING
from loopwright.core.journal.store import Record, RunCodec, Store
from loopwright.store.codec import LONG, edits
from loopwright.store.codec.contents import Apart, Block
from loopwright.store.codec.packer import TAG, to_json
from loopwright.store.codec.versions import Recent, Version, next_version
from loopwright.store.references import References

Way = tuple[str, ...]
"""The keys that lead to a part of a record."""

# A new version costs a row, so it waits until edits have repeated about as much, and whole values would have far more.
_WORTH_REPEATING = 640
_WORTH_SAVING = 8192
_PATIENCE = 8
"""After this many long records of one agent that resemble nothing, only one in so many is compared."""
_COMPACT_SHARE = 8
"""Compacting frees no contents, so a compact run keeps apart at most this many times its largest value."""


@dataclass(slots=True)
class _Baseline:
    """A text that later ones may edit, once it has a `version`."""

    text: str
    version: Version | None = None
    repeated: float = math.inf
    """The total size of the edits of it."""
    saved: int = 0
    """The total size of what later texts had in common with it."""


class GrowthCodec(RunCodec):
    """Encodes one run's records. If it `makes_edits`, it remembers their long values."""

    def __init__(self, store: Store, references: References, *, compact: bool, makes_edits: bool) -> None:
        super().__init__(store)
        self._references = references
        self._compact = compact
        self.growing = GROWING if makes_edits else frozenset()
        """The kinds of record that may hold edits."""
        self._baselines: Recent[_Baseline] = Recent(2**26)
        self._replayed: dict[str, Record] = {}
        """Each agent's last, so that a resumed run goes on from the versions that it has."""
        self._misses: dict[str, int] = {}
        self._kept: dict[str, int] = {}
        self._largest = 0

    def encode(self, value: Any, kind: str, address: str, agent: str) -> str:
        entry = _Entry()
        entry.codec, entry.kind, entry.address, entry.agent = self, kind, address, agent
        return self._references.encode(value, entry)

    def decode(self, record: Record) -> Any:
        if record.kind in self.growing:
            self._replayed[record.agent] = record
        return self._store.decode(record.data)

    def admits(self, blocks: list[Block], size: int) -> bool:
        """Whether the run may keep these apart, for a value of this size."""
        if self._compact:
            kept = self._kept | {block.digest: len(block.data) for block in blocks}
            self._largest = max(self._largest, size)
            if sum(kept.values()) > _COMPACT_SHARE * self._largest:
                return False
            self._kept = kept
        return True

    def shorten(self, packed: Any, entry: _Entry) -> Any:
        """`packed` with edits in place of the values that resemble earlier ones."""
        kind, address, agent = entry.kind, entry.address, entry.agent
        misses = self._misses[agent] = self._misses.get(agent, 0) + 1
        if misses > _PATIENCE and misses % _PATIENCE:
            return packed
        if (replayed := self._replayed.pop(agent, None)) is not None:
            self._learn(replayed)
        return _with_values(kind, packed, lambda part, way: self._edited(part, _keys(address, agent, way), entry))

    def _edited(self, part: Any, keys: list[list[Hashable]], entry: _Entry) -> Any:
        if len(text := to_json(part)) < LONG:
            return part
        baseline, edit = self._closest(text, keys)
        if (cost := edits.cost_of(edit)) < len(text):
            self._misses[entry.agent] = 0
        baseline.repeated += cost
        baseline.saved += len(text) - cost
        if baseline.repeated > _WORTH_REPEATING and baseline.saved > _WORTH_SAVING:
            version = next_version(baseline.version, edit, text)
            is_kept = self.admits([version.block], len(text))
            baseline, edit = _Baseline(text, version, 0) if is_kept else _Baseline(text), [[0, len(text)]]
        elif baseline.version is None:
            baseline = _Baseline(text, saved=baseline.saved)
        self._remember(baseline, keys)
        if baseline.version is None:
            return part
        entry.update({block.digest: block for block in baseline.version.blocks})
        return {TAG: ["edit", len(text), baseline.version.block.digest, *edit]}

    def _closest(self, text: str, keys: list[list[Hashable]]) -> tuple[_Baseline, edits.Edit]:
        latest = [next(filter(None, map(self._baselines.get, group)), None) for group in keys]
        tried = {id(each): each for each in latest if each is not None}.values()
        found = [(each, edit) for each in tried if (edit := edits.between(each.text, text)) is not None]
        unlike: tuple[_Baseline, edits.Edit] = _Baseline(text), [text]
        return min(found, key=lambda pair: (pair[0].version is None, edits.cost_of(pair[1])), default=unlike)

    def _remember(self, baseline: _Baseline, keys: list[list[Hashable]]) -> None:
        for group in keys:
            for key in group:
                self._baselines.put(key, baseline, len(baseline.text))

    def _learn(self, record: Record) -> None:
        def note(part: Any, way: Way) -> Any:
            keys = _keys(record.address, record.agent, way)
            match part:
                case {"$": ["edit", _, digest, *_]}:
                    version, text = self._references.versions.load(digest)
                    self._remember(_Baseline(text, version, 0, _WORTH_SAVING), keys)
                case _ if len(text := to_json(part)) >= LONG:
                    self._remember(_Baseline(text, saved=len(text)), keys)
            return part

        _with_values(record.kind, json.loads(record.data), note)


class _Entry(Apart):
    """One record while it is encoded. It has no `__init__`, which every record would pay for."""

    __slots__ = ("address", "agent", "codec", "kind")
    codec: GrowthCodec
    kind: str
    address: str
    agent: str

    def take(self, blocks: list[Block], size: int) -> bool:
        return self.codec.admits(blocks, size) and super().take(blocks, size)

    def shorten(self, packed: Any, text: str) -> str:
        shorter = self.codec.shorten(packed, self) if self.kind in self.codec.growing else packed
        return text if shorter is packed else to_json(shorter)


def _keys(address: str, agent: str, way: Way) -> list[list[Hashable]]:
    """Where to look for a value's forerunner: what this agent last put there, and what any did under that name.

    Each list goes from the innermost loop outwards, since the items of a map grow their values side by side.
    """
    loops = [*reversed([above for above, _ in numbers_in(address)]), ""]
    return [[(loop, agent, way) for loop in loops], [(loop, way[-1]) for loop in loops]]


def _with_values(kind: str, packed: Any, change: Callable[[Any, Way], Any]) -> Any:
    """A record with each of the user's values changed. The rest stays in it, for those who read many records."""

    def visit(part: Any, way: Way) -> Any:
        match way[1:] if way[:2] == ("snapshot", "state") else way:
            case () | ("snapshot",) | ("state",) | ("state", "set") if type(part) is dict and TAG not in part:
                changed = {key: visit(item, (*way, key)) for key, item in part.items()}
                return part if all(changed[key] is item for key, item in part.items()) else changed
            case ("output",) | ("state", "set", _):
                return change(part, way)
            case ("snapshot", name) if name != "usage":
                return change(part, way)
        return part

    return visit(packed, ("output",) if kind == DECISION else ())
