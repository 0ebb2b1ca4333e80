"""What a call changed in the state, each change beside the value that it replaced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from posixpath import commonpath
from typing import Any

from loopwright.core.journal.addresses import is_fan_out
from loopwright.core.journal.records import DONE
from loopwright.core.values.copying import MISSING, same
from loopwright.debugger.outcomes import noted_of, result_of
from loopwright.debugger.reader import Entry, RunReader
from loopwright.debugger.tree import Call, Step

MOST_LEAVES = 200
"""A call with more is not searched for its writes: its children are."""
Find = Callable[[str], Step | None]


def writes_of(call: Call, find: Find) -> list[dict[str, Any]]:
    """Each has the `step`, the `key`, `how` it changed, and any `value`, value `before` and step that wrote that."""
    reader, writes = call.reader, []
    reader.prefetch(leaves := [leaf for leaf in call.leaves if leaf.kind == DONE])
    leaves = [leaf for leaf in leaves if "state" in reader.facts(leaf.address)]
    earlier, start = _earlier_writers(call, find) if leaves else ([], {})
    for leaf in leaves:
        changes = reader.in_full(leaf.address)["state"]
        for how in ("set", "appended"):
            for key, value in changes.get(how, {}).items():
                before = _replaced(reader, leaf, key, earlier, start) if how == "set" else {}
                writes.append({"step": leaf.path, "key": key, "how": how, "value": value, **before})
        writes += [{"step": leaf.path, "key": key, "how": "deleted"} for key in changes.get("deleted", ())]
        earlier.append(leaf)
    return [*writes, *_output_keys(call, find)]


def _replaced(reader: RunReader, leaf: Entry, key: str, earlier: list[Entry], start: dict[str, Any]) -> dict[str, Any]:
    """The last value that the key was set to, other than in a branch that ran beside the leaf."""
    for other in reversed(earlier):
        changes = reader.facts(other.address)["state"]
        is_touched = any(key in changes.get(how, ()) for how in ("set", "appended", "deleted"))
        if is_touched and not is_fan_out(commonpath([leaf.address, other.address])):
            written = reader.in_full(other.address)["state"].get("set", {})
            return {"since": other.path, "before": written[key]} if key in written else {}
    return {"since": None, "before": start[key]} if key in start else {}


def _earlier_writers(call: Call, find: Find) -> tuple[list[Entry], dict[str, Any]]:
    """Those since the previous iteration began, and the run's first state if they go back that far."""
    reader, names = call.reader, call.step.path.split("/")
    depth = max((index for index, name in enumerate(names) if index and name.isdecimal()), default=0)
    around = find("/".join(names[: depth + 1]))
    previous, first = around and _previous(around, find), call.entries[0].position
    entries = [entry for step in (previous, around) if step for entry in step.entries]
    leaves = [entry for entry in entries if entry.kind == DONE and entry.position < first]
    start = reader.start.get("state", {}) if len(leaves) <= MOST_LEAVES and previous is None else {}
    reader.prefetch(leaves := leaves[-MOST_LEAVES:])
    return [leaf for leaf in leaves if "state" in reader.facts(leaf.address)], start


def _previous(step: Step, find: Find) -> Step | None:
    is_later = step.type == "iteration" and step.number
    return find(f"{step.path.rpartition('/')[0]}/{(step.number or 0) - 1}") if is_later else None


def _output_keys(call: Call, find: Find) -> Iterator[dict[str, Any]]:
    """These writes are in no leaf's record. An iteration notes them, and a step's is its result."""
    step, write = call.step, {"step": call.step.path, "how": "set"}
    if state := noted_of(call)[1].get("state"):
        previous = _previous(step, find)
        earlier = noted_of(previous.calls[-1])[1].get("state", {}) if previous else {}
        for key, value in state.items():
            if key not in earlier or previous is None:
                yield {**write, "key": key, "value": value}
            elif not same(earlier[key], value):
                yield {**write, "key": key, "value": value, "since": previous.path, "before": earlier[key]}
        return
    key = (call.reader.wiring or {}).get(step.agent + "/" * step.is_keyed, {}).get("output_key")
    if key is not None and step.type not in ("turn", "tool call") and (value := result_of(call)) is not MISSING:
        yield {**write, "key": key, "value": value}
    for part in call.parts():
        yield from _output_keys(part, find)
