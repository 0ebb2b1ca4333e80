"""How a call ended, what it gave and what it spent. Only leaves record these, so a composite's are worked out."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterator
from typing import Any

from loopwright.core.base.usage import NO_USAGE, Usage, UsageMeter
from loopwright.core.journal.addresses import CHECKPOINT
from loopwright.core.journal.records import DONE, FAILURES, LEAF_KINDS, PASSED_OVER, UNFINISHED, usage_in
from loopwright.core.journal.wiring import GATE
from loopwright.core.values.copying import MISSING
from loopwright.debugger import waits
from loopwright.debugger.reader import Entry, RunReader
from loopwright.debugger.replies import reply_in, said
from loopwright.debugger.tree import LOOPS, Call, Step, loop_address

ENDINGS = ("end", "exit")
_OUTCOMES = {*LEAF_KINDS, *ENDINGS, *waits.KINDS, "failure", "turn", "race"}
_IN_A_BRANCH = re.compile(r"/@fork\d*/[^@]")
_MOST_GATHERED = 200
_ONE_AFTER_ANOTHER = ("sequential", "iteration", "sample", "item")
_WITH_STEPS = ("sequential", "loop", "sample", "map")
"""The members of all but the first are those of an unnamed sequence that is its body."""
_WRAPPERS = ("branch", "llm", "judge", "tool call")
"""They give the output of the last child that they call."""


def status_of(call: Call) -> str:
    """`done`, `failed`, `passed_over`, `waiting` or `unfinished`."""
    if failure := failure_of(call):
        return PASSED_OVER if failure.kind == PASSED_OVER else "failed"
    if call.own(DONE, *ENDINGS, "turn", "race", "waited"):
        return DONE
    is_open = call.reader.info.status != "completed"
    if is_open and any(entry.kind in ("question", "wait") for entry in call.entries):
        return "waiting"
    return DONE if _has_ended(call, is_open) else UNFINISHED


def failure_of(call: Call) -> Entry | None:
    """The failure that ended the call."""
    for entry in reversed(call.entries):
        if entry.kind == "failure":
            return entry
        if entry.kind not in _OUTCOMES:
            continue
        if not (entry.is_error or entry.kind in FAILURES):
            if call.is_around(entry.place):
                continue
            return None
        if entry.kind == PASSED_OVER and entry.path != call.step.path and _repeats(call):
            return entry if call.reader.info.status == "completed" and call.step.path != call.reader.root else None
        # Had a branch's failure gone further, its fan-out would have recorded that.
        return None if _IN_A_BRANCH.search(entry.place, len(call.address)) else entry
    return None


def _repeats(call: Call) -> bool:
    return not call.step.is_keyed and call.step.type in LOOPS and call.own("started") is not None


def _has_ended(call: Call, is_open: bool) -> bool:
    reader, step, leaves = call.reader, call.step, call.leaves
    if leaves and leaves[-1].kind == UNFINISHED and not leaves[-1].is_error:
        return False
    if not is_open and "/@agent" not in call.address:  # an evaluation completes even if a case is cut short
        return True
    if _repeats(call):
        return bool(leaves) and "exit" in reader.facts(leaves[-1].address)
    parts = call.parts()
    if call.own("evidence", "answer") and not parts:
        return True
    if step.type == "map" and (items := call.own("items")):
        is_whole = len(parts) >= len(reader.value(items.address) or ())
    elif step.type in (*_ONE_AFTER_ANOTHER, "parallel") and not call.address.endswith("/@fallback"):
        is_whole = len(parts) >= len(reader.members[step.agent])
    else:
        is_whole = bool(parts) and (
            step.type in (*_WRAPPERS, "case")
            or call.address.endswith("/@fallback")
            or any(entry.address == f"{call.address}/@made" for entry in call.entries)
        )
    if is_whole:
        return all(status_of(part) not in (UNFINISHED, "waiting") for part in parts)
    return bool(leaves) and "exit" in reader.facts(leaves[-1].address)


def ending_of(loop: Call) -> dict[str, Any]:
    """What a loop recorded as it ended."""
    return loop.reader.facts(entry.address) if (entry := loop.own(*ENDINGS)) else {}


def output_of(call: Call) -> Any:
    """What the call gave before any `output_mapping` of its own, or `MISSING`."""
    reader, step = call.reader, call.step
    if entry := call.own(DONE):
        output = _output_at(reader, entry.address)
        return said(reply, "text") if step.type == "model" and (reply := reply_in(output)) else output
    if entry := call.own("turn"):
        turn = reader.in_full(entry.address)
        return turn.get("answer") or "\n".join(seen["content"] for seen in turn.get("observations", ()))
    if entry := call.own("waited"):
        return reader.in_full(entry.address).get("value", MISSING)
    batch, noted = noted_of(call)
    if "output" in noted:
        return noted["output"]
    failure = failure_of(call)
    has_failed_its_test = failure and failure.kind == "failure" and failure.path == step.path and step.is_keyed
    if not (_has_ended(call, is_open=True) if has_failed_its_test else status_of(call) == DONE):
        return MISSING
    if (returned := ending_of(call).get("returned")) is not None and step.type != "llm":
        iteration = call.child(str(returned))
        return output_of(iteration) if iteration else MISSING
    parts, body = call.parts(), [leaf for leaf in call.leaves if not call.is_around(leaf.place)]
    if body and body[-1].kind == DONE and body[-1].agent == batch.get("last_leaf"):
        return _output_at(reader, body[-1].address)
    if not parts or (step.is_keyed and is_mapped(call)):
        return MISSING
    if step.type in (*_WRAPPERS, *_ONE_AFTER_ANOTHER) and (step.is_keyed or step.type != "sample"):
        return result_of(parts[-1])
    if call.address.endswith("/@fallback"):
        return result_of(parts[-1])
    if step.type in ("map", "parallel") and len(parts) <= _MOST_GATHERED and not call.own("race"):
        reader.prefetch(leaf for part in parts for leaf in part.leaves[-1:])
        results = {part.step.name: result_of(part) for part in parts}
        if not any(result is MISSING for result in results.values()):
            order = [name for name in reader.members[step.agent] if name in results]
            return [*results.values()] if step.type == "map" else {name: results[name] for name in order}
    return MISSING


def _output_at(reader: RunReader, address: str) -> Any:
    output = reader.facts(address).get("output", MISSING)
    return reader.in_full(address).get("output", MISSING) if isinstance(output, str | list | dict) else output


def result_of(call: Call) -> Any:
    """What the call handed on, or `MISSING`."""
    return MISSING if not call.step.is_keyed and is_mapped(call) else output_of(call)


def is_mapped(call: Call) -> bool:
    """Whether an `output_mapping` may have changed its output. An unnamed body's is that of its iteration or item."""
    step, wiring = call.step, call.reader.wiring
    if step.type in ("model", "turn", "tool call"):
        return False
    return wiring is None or "output_mapping" in wiring.get(step.agent + "/" * step.is_keyed, ())


def next_in_sequence(step: Step) -> str | None:
    """The name of the step that is given this one's result just as it is."""
    reader, (parent, _, name) = step.reader, step.agent.rpartition("/")
    if step.is_keyed or reader.wiring is None or reader.outline.get(parent) not in _WITH_STEPS:
        return None
    after = dict(itertools.pairwise(reader.members[parent])).get(name)
    is_own_class = "fields" in reader.wiring.get(parent, ())
    return None if is_own_class or {"input_mapping", GATE} & {*reader.wiring.get(f"{parent}/{after}", ())} else after


def noted_of(call: Call) -> tuple[dict[str, Any], dict[str, Any]]:
    """The batch of notes nearest an iteration, and what it holds of its `input`, `output` and `state`."""
    reader, number = call.reader, call.step.number
    if number is None or call.step.type in ("item", "case", "turn", "tool call"):
        return {}, {}
    batches = reader.notes(call.step.path.rpartition("/")[0]).get(loop_address(call), [])
    if not (index := bisect.bisect_right(batches, number, key=lambda pair: pair[0])):
        return {}, {}
    batch = reader.facts(batches[index - 1][1])
    rows = batch.get("values", ())
    index = bisect.bisect_left(rows, number, key=lambda row: row[0])
    if index == len(rows) or rows[index][0] != number:
        return batch, {}
    _, *texts, state = rows[index]
    noted = {name: reader.read(text) for name, text in zip(("input", "output"), texts, strict=True) if text}
    return batch, noted | {"state": {key: reader.read(text) for key, text in state.items() if text}}


def usage_of(call: Call) -> Usage:
    """All that was spent at and beneath the call."""
    details = call.reader.info.details
    if "usage" in details and call.reader.info.status not in ("running", "crashed"):
        whole = Usage(**details["usage"])
        if whole == NO_USAGE or (call.step.path == call.reader.root and len(call.step.calls) == 1):
            return whole
    meter = UsageMeter()
    for facts in call.reader.scan(list(_spending(call))):
        if (spender := facts.get("snapshot", facts)).get("usage"):
            meter.add(usage_in(spender))
    return meter.total


def _spending(call: Call) -> Iterator[Entry]:
    """The fewest entries that hold the call's usage: a loop's end or checkpoint stands for what came before it."""
    totals = [entry for entry in call.entries if entry.kind == "end" or entry.address.endswith(CHECKPOINT)]
    if own := [entry for entry in totals if entry.path == call.step.path]:
        yield own[-1]
        yield from (leaf for leaf in call.leaves if leaf.position > own[-1].position)
    elif not totals:
        yield from call.leaves
    else:
        entries = set(call.entries)
        yield from (leaf for leaf in call.leaves if leaf.path == call.step.path)
        for child in call.step.children.values():
            for attempt in child.calls:
                yield from _spending(attempt) if attempt.entries[0] in entries else ()


def origin_of(reader: RunReader, failure: Entry) -> str:
    """The path of the step that raised a failure. It has no record of its own if it failed before it began."""
    error = reader.facts(failure.address).get("error")
    return str(error["path"]) if isinstance(error, dict) else failure.path


def error_text(error: Any) -> str:
    """A recorded error as its type and its message."""
    if isinstance(error, dict):
        return ": ".join(filter(None, [*error.get("kinds", ())[:1], error.get("message")])) or "failed"
    return str(error)
