"""The shape of a workflow, and whether a run's records still fit it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

from loopwright.core.base.errors import WorkflowChanged
from loopwright.core.journal.records import CHECKPOINT, DECISION, UNFINISHED
from loopwright.core.journal.store import Record

if TYPE_CHECKING:
    from loopwright.core.definitions.callee import Callee


class Node(NamedTuple):
    """One agent of a workflow."""

    path: str
    type: str
    version: str | None
    repeats: bool


def walk(agent: Callee, parent: str = "", in_repeater: bool = False) -> Iterator[tuple[str, Callee, bool]]:
    """Every agent, parents first, in declared order: its path, itself, and whether it adds a name to that path."""
    plan, path = agent._plan, parent
    if not (plan.anonymous and in_repeater):
        path = f"{parent}/{plan.name}" if parent else plan.name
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


def require_unmoved(stored: list[Any], moves: list[tuple[str, str]], records: Iterable[Record], compact: bool) -> None:
    """Raise `WorkflowChanged` if an agent that has moved would read another's records, or be chosen in its place."""
    if not moves:
        return
    records = list(records)
    entered = _entered([Node(*node) for node in stored], records, compact)
    choosers = {record.agent for record in records if record.kind == DECISION}
    for old, new in moves:
        if old in entered or new in entered or _parent(old) in choosers:
            raise _changed(old, f"the unnamed agent that was there is now at {new}", forking=False)


def require_fit(stored: list[Any], agent: Callee, records: Iterable[Record], *, forking: bool, compact: bool) -> None:
    """Raise `WorkflowChanged` unless `records` can be replayed through `agent`. They are read only if it changed.

    Resuming allows changes only inside agents that have no records. A fork also allows new versions, and any change
    that comes after all that it keeps.
    """
    old, new = [Node(*node) for node in stored], list(outline(agent))
    if old == new:
        return
    records = list(records)
    entered = _entered(old, records, compact)
    if not forking:
        versions = {node.path: node.version for node in new}
        for node in old:
            if node.path.rstrip("/") in entered and node.version != versions.get(node.path, node.version):
                raise _changed(node.path, f"its version was {node.version!r} and is {versions[node.path]!r}", forking)
        old, new = ([n for n in nodes if _parent(n.path) in entered or not _parent(n.path)] for nodes in (old, new))
    repeaters = {node.path for node in old if node.repeats and any(_parent(path) == node.path for path in entered)}
    # A recorded choice, such as a branch's, may be a position among the agent's children.
    choosers = {record.agent for record in records if record.kind == DECISION}
    choosers -= {node.path for node in old if node.repeats}
    frontier = max((index for index, node in enumerate(old) if node.path in entered), default=-1)
    for chooser in sorted(choosers) if forking else ():
        before, after = ([node.path for node in nodes if _parent(node.path) == chooser] for nodes in (old, new))
        if after and before != after:
            raise _changed(chooser, "its children differ from those that it chose among", forking)
    for index, (was, now) in enumerate(zip_longest(old, new)):
        if was and now and was.path == now.path and (was.type == now.type or was.path not in entered):
            continue
        repeated = any(node and node.path.startswith(f"{loop}/") for node in (was, now) for loop in repeaters)
        if forking and index > frontier and not repeated:
            return
        if was and now and was.path == now.path:
            raise _changed(was.path, f"it was of type {was.type} and is of type {now.type}", forking)
        if now and all(node.path != now.path for node in old):
            raise _changed(now.path, f"it is new{f', where {was.path} was' if was else ''}", forking)
        raise _changed((was or now).path, "it was moved, renamed or removed", forking)


def _entered(nodes: list[Node], records: Iterable[Record], compact: bool) -> set[str]:
    agents = set()
    for record in records:
        if record.kind != UNFINISHED and record.agent:
            agents.add(record.agent)
        if compact and record.kind == CHECKPOINT:  # it stands for records that are gone
            agents.update(node.path for node in nodes if node.path.startswith(f"{record.agent}/"))
    return {"/".join(parts[: end + 1]) for agent in agents for parts in [agent.split("/")] for end in range(len(parts))}


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _changed(path: str, how: str, forking: bool) -> WorkflowChanged:
    cure = "Fork from an earlier step (for a change inside a loop, a map or a branch's cases, from its start)"
    if not forking:
        cure = "Resume with the workflow as it was, or fork the run from before the change"
    return WorkflowChanged(f"the workflow changed at {path.rstrip('/')}: {how}. {cure}")
