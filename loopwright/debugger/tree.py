"""A run's entries as a tree: a step for each path, and a call for each attempt at a step."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from functools import cached_property

from loopwright.core.journal.addresses import AFTER, BEFORE, CHECKPOINT, FORK, is_within
from loopwright.core.journal.records import DECISION, LEAF_KINDS, UNFINISHED
from loopwright.debugger.reader import Entry, RunReader

LOOPS = ("loop", "sample", "llm")
_KEYED = {"loop": "iteration", "sample": "sample", "llm": "turn", "map": "item", "evaluation": "case"}
"""What the numbered children of each type of step are."""
_MARK = re.compile(r"@((?:try|call|fork)\d+|fallback|before)")
_AROUND = re.compile(f"{BEFORE}|/{AFTER}")


class Step:
    """All that was recorded at and beneath one path."""

    def __init__(self, reader: RunReader, path: str, entries: list[Entry], parent: Step | None = None) -> None:
        self.reader, self.path, self.entries, self.parent = reader, path, entries, parent
        self.name = path.rpartition("/")[2]
        self.type: str = parent.type if parent else ""
        self.agent: str = parent.agent if parent else ""
        """The agent's path in the definition. An iteration or an item has its loop's or its map's."""
        self.is_keyed = False
        for name in [self.name] if parent else path.split("/"):
            self._descend(name)
        self.number = int(self.name) if self.is_keyed and self.name.isdecimal() else None

    def _descend(self, name: str) -> None:
        agent, outline = f"{self.agent}/{name}" if self.agent else name, self.reader.outline
        beneath = self.entries[0].agent  # the run's last failure names none
        self.is_keyed = agent not in outline and (name.isdigit() or (beneath != "" and not is_within(beneath, agent)))
        if self.is_keyed:
            self.type = _KEYED.get(self.type, "tool call" if self.type == "turn" else "call")
        else:
            self.agent, self.type = agent, outline.get(agent) or (name if name in ("model", "judge") else "step")

    @cached_property
    def children(self) -> dict[str, Step]:
        """By name: numbered ones in their order, and others in the order that they first left a record."""
        groups: dict[str, list[Entry]] = defaultdict(list)
        start = len(self.path) + 1
        for entry in self.entries:
            if name := entry.path[start:].partition("/")[0]:
                groups[name].append(entry)
        steps = [
            Step(self.reader, f"{self.path}/{name}", entries, self)
            for name, entries in groups.items()
            if any(map(is_substantial, entries))
        ]
        if self.type == "turn" or all(step.number is not None for step in steps):
            steps.sort(key=lambda step: -1 if step.number is None else step.number)
        return {step.name: step for step in steps}

    @cached_property
    def calls(self) -> list[Call]:
        """Its own attempts, and those of the steps above it, oldest first."""
        if len(self.entries) == 1 and "@" not in self.entries[0].place:
            return [Call(self, self.path, self.entries)]
        pattern = _call_pattern(self.path.count("/"))
        groups: dict[str, list[Entry]] = defaultdict(list)
        for entry in self.entries:
            match = pattern.match(entry.place) if "@" in entry.place else None
            groups[match[0] if match else self.path].append(entry)
        found = [pair for pair in groups.items() if any(map(is_substantial, pair[1]))] or groups.items()
        return [Call(self, address, entries) for address, entries in found] or [Call(self, self.path, [])]

    def find(self, path: str) -> Step | None:
        """The step at `path`, which is at or beneath this one."""
        step: Step | None = self
        for name in path.split("/")[self.path.count("/") + 1 :]:
            step = step and step.children.get(name)
        return step

    def link_to(self, entry: Entry) -> str:
        """The path that opens the attempt which one of its entries belongs to."""
        if (step := self.find(entry.path)) is None:
            return entry.path
        calls = step.calls
        return calls[0].link if len(calls) == 1 else next((c.link for c in calls if entry in c.entries), step.path)


class Call:
    """One attempt at a step."""

    __slots__ = ("address", "entries", "leaves", "reader", "span", "step")

    def __init__(self, step: Step, address: str, entries: list[Entry]) -> None:
        self.step, self.reader, self.address, self.entries = step, step.reader, address, entries
        self.leaves = [entry for entry in entries if entry.kind in LEAF_KINDS]
        """The outcomes of the leaves at and beneath it, and its failures."""
        self.span = _span(self.leaves)
        """When it started and how long it took, if its first step was timed."""

    @property
    def link(self) -> str:
        """The path that opens it. That of an attempt before the last ends in its number, as in `fetch@1`."""
        calls = self.step.calls
        return self.step.path if self is calls[-1] else f"{self.step.path}@{calls.index(self) + 1}"

    @property
    def marks(self) -> str:
        """What tells it from the other attempts, such as `try2`."""
        return ", ".join(_MARK.findall(self.address))

    def children(self) -> list[Call]:
        """The last attempt that this call made at each child."""
        steps = self.step.children.values()
        if len(self.step.calls) == 1:
            return [step.calls[-1] for step in steps]
        own = set(self.entries)
        found = ([call for call in step.calls if call.entries[0] in own] for step in steps)
        return [calls[-1] for calls in found if calls]

    def child(self, name: str) -> Call | None:
        """The last attempt that it made at one child."""
        step = self.step.children.get(name)
        calls = reversed(step.calls) if step else ()
        return next((call for call in calls if call.entries[0] in self.entries), None)

    def parts(self) -> list[Call]:
        """Its children, less the judges and the like that a loop ran around an iteration."""
        return [child for child in self.children() if not self.is_around(child.address)]

    def is_around(self, address: str) -> bool:
        """Whether `address` belongs to what its loop ran before or after this iteration."""
        return _AROUND.match(address, len(self.address)) is not None

    def own(self, *kinds: str) -> Entry | None:
        """Its latest entry of one of these kinds, not counting its children's."""
        for entry in reversed(self.entries):
            if entry.kind in kinds and entry.path == self.step.path:
                return entry
        return None


def _span(leaves: list[Entry]) -> tuple[float, float] | None:
    first, end = None, 0.0
    for leaf in leaves:
        if leaf.kind != UNFINISHED or leaf.is_error:
            first, end = leaf if first is None or leaf.start < first.start else first, max(end, leaf.at)
    return (first.start, end - first.start) if first is not None and is_timed(first) else None


def find_step(reader: RunReader, path: str) -> Step | None:
    """The step at `path`, from only the entries beneath it."""
    entries = reader.beneath(path)
    return Step(reader, path, entries) if any(map(is_substantial, entries)) else None


def root_step(reader: RunReader) -> Step:
    """The whole run, which is there even if it has recorded nothing."""
    start = Entry(-1, "", "start", reader.root, 0.0, 0.0, reader.root, reader.root)
    return Step(reader, reader.root, reader.beneath(reader.root) or [start])


def is_substantial(entry: Entry) -> bool:
    """Whether it shows that its call began. A loop also makes notes about iterations that never do."""
    if entry.kind == DECISION:
        return f"{BEFORE}/@" not in entry.place
    return entry.kind not in ("samples", "process") and (entry.kind != "items" or entry.address.endswith("/@items"))


def is_partial(top: Step) -> bool:
    """Whether records that a checkpoint covers have been deleted."""
    return top.reader.is_compact and any(entry.address.endswith(CHECKPOINT) for entry in top.entries)


def is_timed(entry: Entry) -> bool:
    """Whether its `seconds` say how long it took."""
    return entry.kind == "done" or entry.seconds > 0


def loop_address(iteration: Call) -> str:
    """The address of the call that an iteration or an item belongs to."""
    return re.sub(rf"(/{FORK}\d*)?/[^/@]+(/@[^/]*)?$", "", iteration.address)


@functools.cache
def _call_pattern(depth: int) -> re.Pattern[str]:
    """Matches the start of an address that stands for one attempt at its path's first `depth + 1` segments."""
    marks = r"(?:@[^/]*/)*"
    return re.compile(rf"(?:{marks}[^/@]+(?:@[^/]*)?/){{{depth}}}{marks}[^/@]+(?:@call\d+)?(?:/@try\d+|/@fallback)?")
