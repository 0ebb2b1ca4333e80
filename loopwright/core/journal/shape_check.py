"""The shape of a workflow, and the changes of shape that would give a record to the wrong step.

Whether new work would come before a record depends on the run, and is left to a rehearsal.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import accumulate, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

from loopwright.core.base.errors import WorkflowChanged
from loopwright.core.definitions.definition import built_in_types
from loopwright.core.journal.records import CHECKPOINT, DECISION, QUESTION, RACE
from loopwright.core.journal.store import Record

if TYPE_CHECKING:
    from loopwright.core.definitions.callee import Callee


class Node(NamedTuple):
    """One agent of a workflow."""

    path: str
    type: str
    version: str | None
    repeats: bool


def path_in_definition(agent: Callee, parent: str, in_repeater: bool) -> str:
    """An agent's path, with no keys. An unnamed sequence in a loop or a map adds no name to its parent's."""
    if agent._plan.anonymous and in_repeater:
        return parent
    return f"{parent}/{agent._plan.name}" if parent else agent._plan.name


def walk(agent: Callee, parent: str = "", in_repeater: bool = False) -> Iterator[tuple[str, Callee, bool]]:
    """Every agent, parents first, in declared order: its path, itself, and whether it adds a name to that path."""
    plan, path = agent._plan, path_in_definition(agent, parent, in_repeater)
    yield path, agent, path != parent
    for child in agent._children():
        yield from walk(child, path, plan.repeats)


def outline(root: Callee) -> Iterator[Node]:
    """What a stored run keeps of each agent."""
    for path, agent, is_named in walk(root):
        version = None if agent.version is None else str(agent.version)
        if is_named:
            yield Node(path, agent.type, version, agent._plan.repeats)
        elif version is not None:
            yield Node(f"{path}/", agent.type, version, False)


def changed(path: str, how: str, *, forking: bool) -> WorkflowChanged:
    """The refusal of a workflow, with its cure."""
    cure = "Resume with the workflow as it was, or fork the run from before the change"
    return WorkflowChanged(
        f"the workflow changed at {path.rstrip('/')}: {how}. {'Fork from an earlier step' if forking else cure}"
    )


class Shapes:
    """The outline that a run stored beside that of `root`. `records` are those that a replay rests on."""

    def __init__(self, stored: list[Any], root: Any, records: list[Record], *, forking: bool, compact: bool) -> None:
        self.old = {node.path: node for node in map(Node._make, stored)}
        self.new = {node.path: node for node in outline(root)}
        self._records, self._forking = records, forking
        self._built_in = built_in_types(root._family)
        fallbacks = {
            f"{path}/{substitute.name}"
            for path, agent, _ in walk(root)
            for substitute in (agent.fallback, agent._plan.approval.on_denied)
            if substitute is not None
        }
        self._before, self._after = _children(self.old, fallbacks), _children(self.new, fallbacks)
        self.compacted = {record.agent for record in records if compact and record.kind == CHECKPOINT}
        """The loops whose early records are gone."""
        self._unknown = {path for path in self.old if self.is_compacted(path.rstrip("/")) and not self._in_tool(path)}
        """The agents that may have had such records. A tool's results are all in the conversation."""
        self._entered = _with_parents(record.agent for record in records) | self._unknown

    def is_compacted(self, path: str) -> bool:
        """Whether `path` is at or beneath a loop whose early records are gone."""
        return not self.compacted.isdisjoint(_with_parents([path]))

    def _in_tool(self, path: str) -> bool:
        return any(self.old[above].type == "llm" for above in _with_parents([_parent(path)]) if above)

    def differences(self) -> set[str]:
        """The agents whose children differ."""
        return {path for path in self.old if self._before[path] != self._after[path]}

    def may_end_otherwise(self, path: str) -> bool:
        """Whether this agent could give another result with no new work, as when its branches are in another order."""
        was, now = self._before[path], self._after[path]
        if was == now or path not in self.old or self.old[path].type in ("llm", "branch"):
            return False
        gone = tuple(f"{child}/" for child in was if child not in now)
        # Any of our own agents would have left a record.
        if any(f"{each}/".startswith(gone) and node.type not in self._built_in for each, node in self.old.items()):
            return True
        return [child for child in was if child in now] != [child for child in now if child in was]

    def require_fit(self, decode: Callable[[str], Any]) -> None:
        """Raise `WorkflowChanged` if an agent with records is gone, has moved, or has another type or version."""
        if not self._forking:
            self._require_same(self._before[""], self._after[""])
        choices: defaultdict[str, list[Record]] = defaultdict(list)
        for record in self._records:
            if record.kind in (DECISION, RACE):
                choices[record.agent].append(record)
        for path in {**self.old, **self.new}:
            was, now = self.old.get(path), self.new.get(path)
            if path.rstrip("/") not in self._entered or not (was or path.endswith("/")):
                continue
            if now is None and not path.endswith("/"):
                raise self._changed(path, "it was moved, renamed or removed")
            if was and now and was.type != now.type:
                raise self._changed(path, f"it was of type {was.type} and is of type {now.type}")
            old_version, version = was and was.version, now and now.version
            if old_version != version and not self._forking:
                raise self._changed(path, f"its version was {old_version!r} and is {version!r}")
            if was and self._before[path] != self._after[path]:
                self._require_children(was, choices[path], decode)

    def _require_children(self, parent: Node, choices: list[Record], decode: Callable[[str], Any]) -> None:
        was, now = self._before[parent.path], self._after[parent.path]
        if parent.type == "llm":  # tools are called by name
            return
        if parent.path in self._unknown or (parent.type == "parallel" and choices):  # winners are known by position
            self._require_same(was, now)
        elif parent.type == "branch":
            for position in {decode(record.data) for record in choices}:
                if position is None and (was[-1:] != now[-1:] or set(now) - set(was)):
                    raise self._changed(parent.path, "it chose its default, among other cases than it has now")
                if position is not None and was[position : position + 1] != now[position : position + 1]:
                    how = f"the case that it chose is no longer number {position + 1}: add new cases after that one"
                    raise self._changed(parent.path, how)
        elif parent.type not in self._built_in and (not self._forking or (choices and not parent.repeats)):
            self._require_same(was, now[: len(was)])  # it may choose by position, or call a child under its own name
        elif parent.type != "parallel":
            count = max((index + 1 for index, child in enumerate(was) if child in self._entered), default=0)
            self._require_same(was[:count], now[:count])

    def _require_same(self, before: list[str], after: list[str]) -> None:
        for was, now in zip_longest(before, after, fillvalue=""):
            if now and now not in self.old:
                raise self._changed(now, f"it is new{f', where {was} was' if was else ''}")
            if was != now:
                raise self._changed(was or now, "it was moved, renamed or removed")

    def require_unmoved(self, moves: Iterable[tuple[str, str]], known: Collection[str]) -> None:
        """Raise if an unnamed agent would read another's records. The run has the likenesses of those `known`."""
        choosers = {record.agent for record in self._records if record.kind in (DECISION, RACE)}
        choosers -= {path for path, node in self.old.items() if node.repeats}
        for old, new in moves:
            if old in self._entered or new in self._entered or _parent(old) in choosers:
                raise self._changed(old, f"the unnamed agent that was there is now at {new}")
        for path in _with_parents(record.agent for record in self._records if record.kind != QUESTION):
            twin, siblings = f"{path}_2", self._after[_parent(path)]
            if path not in known and path in siblings and twin in siblings and twin not in self.old:
                between = siblings[siblings.index(path) + 1 : siblings.index(twin)]
                kind = self.new[_parent(path)].type
                if kind != "llm" and (kind in ("parallel", "branch") or self.old.keys().isdisjoint(between)):
                    raise self._changed(path, f"the run cannot tell it from {twin}: give the new one a name")

    def _changed(self, path: str, how: str) -> WorkflowChanged:
        return changed(path, how, forking=self._forking)


def _children(paths: Iterable[str], left_out: Collection[str]) -> defaultdict[str, list[str]]:
    children = defaultdict(list)
    for path in paths:
        if not path.endswith("/") and path not in left_out:
            children[_parent(path)].append(path)
    return children


def _with_parents(paths: Iterable[str]) -> set[str]:
    return {above for path in set(paths) for above in accumulate(path.split("/"), "{}/{}".format)}


def _parent(path: str) -> str:
    return path.rpartition("/")[0]
