"""Everything that a report shows of a run, as plain JSON."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict
from datetime import datetime
from typing import Any

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.usage import NO_USAGE, Usage
from loopwright.core.journal.addresses import CHECKPOINT, ERROR
from loopwright.core.journal.records import DONE, FAILURES, LEAF_KINDS, usage_in
from loopwright.core.journal.sessions import Exchange
from loopwright.core.journal.store import RunInfo, Store
from loopwright.debugger import waits
from loopwright.debugger.loops import Loop, describe_loop, loops_in
from loopwright.debugger.outcomes import error_text, origin_of
from loopwright.debugger.reader import Entry, RunReader
from loopwright.debugger.reading import shown, to_json, totals
from loopwright.debugger.replies import is_judge, parts_of, reply_in, said, verdict_in
from loopwright.debugger.thinning import extremes, fitting
from loopwright.debugger.tool_calls import tool_calls_of
from loopwright.debugger.tree import Step, is_partial, is_timed

_LOOPS_SHOWN = 40
_BARS = 1200
_WAITS_SHOWN = 200
_ROOM = 1_800_000
"""Bytes for the text of errors and turns."""
_UNENDED = {
    "running": "It is still running.",
    "crashed": "Its process ended before the run did. It can be resumed.",
    "cancelled": "Cancelled.",
}


def overview(info: RunInfo) -> dict[str, Any]:
    """What is known of a run without reading its journal. Its figures are None unless its last stretch gave them."""
    details = info.details
    ending = details if details.get("message") and info.status not in ("running", "crashed") else {}
    pause = ending if info.status == "paused" else {}
    return {
        **{name: getattr(info, name) for name in ("run_id", "name", "status", "created", "updated")},
        **{name: ending.get(name) for name in ("stop_reason", "iterations", "elapsed", "output")},
        "usage": totals(Usage(**ending["usage"])) if "usage" in ending else None,
        "message": _UNENDED.get(info.status) or ending.get("message", ""),
        "pending": [question_facts(question) for question in pause.get("pending", ())],
        "waits": [
            {name: wait[name] for name in ("path", "signal", "deadline", "refused")} for wait in pause.get("waits", ())
        ],
        "wake_at": pause.get("wake_at"),
        "forked_from": dict(zip(("run_id", "at"), details.get("forked_from", ()), strict=False)) or None,
    }


def question_facts(summary: dict[str, Any]) -> dict[str, Any]:
    """A question's summary with every field, and its expiry as a Unix time like the run's other times."""
    expiry = summary.get("expires_at")
    absent = {"refused": None, "answer_schema": None}
    return {**absent, **summary, "expires_at": expiry and datetime.fromisoformat(expiry).timestamp()}


def summarize(top: Step) -> dict[str, Any]:
    """The figures and lists of a report on the whole run, or on one step of it."""
    reader = top.reader
    run, steps = overview(reader.info), [entry for entry in top.entries if _is_step(entry)]
    spending = _spending(top)
    run["usage"] = run["usage"] or totals(sum((usage for _, usage in spending), NO_USAGE))
    run["elapsed"] = run["elapsed"] or max((step.at for step in steps), default=0.0)
    all_loops = [loop for loop in map(Loop, loops_in(top)) if loop.iterations]
    loops = all_loops[:_LOOPS_SHOWN]
    total = sum(len(loop.iterations) for loop in loops)
    turns, errors = _turns(top), _errors(top)
    waited = [entry for entry in top.entries if entry.kind in waits.KINDS]
    tokens = [(at, usage.tokens) for at, usage in spending if usage.tokens]
    process = [[entry.at, *reader.value(entry.address)] for entry in top.entries if entry.kind == "process"]
    return {
        "run": run,
        "root": top.path,
        "opens_at": _opening(top, loops),
        "can_fork": not reader.is_compact,
        "partial": is_partial(top),
        "input": shown(reader.start.get("input")),
        "conversation": _conversation(reader.start.get("input"), _said_before(reader.store, reader.info)),
        "tree": _tree(top),
        "loops": [describe_loop(loop, (len(loop.iterations) / total + 1 / len(loops)) / 2) for loop in loops],
        "loop_count": len(all_loops),
        "timeline": _timeline(all_loops, steps),
        "profile": _profile(reader, steps),
        "errors": errors,
        "waits": [
            [entry.path, shown(waits.describe_wait(entry.kind, reader.facts(entry.address)), 300)]
            for entry in waited[-_WAITS_SHOWN:]
        ],
        "wait_count": len(waited),
        "tokens": _series([at for at, _ in tokens], list(itertools.accumulate(count for _, count in tokens))),
        **_resources(process),
        "turns": fitting(turns, lambda turn: _turn(top, turn), max(_ROOM - len(to_json(errors)), _ROOM // 10)),
        "turn_count": len(turns),
    }


def _is_step(entry: Entry) -> bool:
    """Whether it is a leaf's outcome, or a failure that no other entry tells of."""
    return (
        entry.kind in LEAF_KINDS
        and not entry.address.endswith(ERROR)
        and (entry.is_error or entry.kind not in FAILURES)
    )


def _spending(top: Step) -> list[tuple[float, Usage]]:
    """What was spent, and when. In a compact run, a checkpoint stands for the records that were deleted."""
    reader = top.reader
    spenders = [(entry.at, reader.facts(entry.address)) for entry in top.entries if entry.kind in LEAF_KINDS]
    if reader.is_compact:
        checkpoints = (entry for entry in top.entries if entry.address.endswith(CHECKPOINT))
        spenders += [(entry.at, reader.facts(entry.address).get("snapshot", {})) for entry in checkpoints]
    return sorted(((at, usage_in(facts)) for at, facts in spenders if facts.get("usage")), key=lambda pair: pair[0])


def _opening(top: Step, loops: list[Loop]) -> str:
    """The step to show first: where the run failed, or else the main loop's last iteration."""
    if top.entries[-1].kind == "failure":
        return top.entries[-1].path
    last = next(filter(None, reversed(loops[0].iterations.values())), None) if loops else None
    return last.link if last and last.step.type != "turn" else top.path


def _tree(top: Step) -> list[dict[str, Any]]:
    """Each agent, with the path of its last call."""
    latest = {entry.agent: entry for entry in top.entries if entry.kind != "process"}
    paths: dict[str, str] = {}
    for entry in sorted(latest.values(), key=lambda entry: entry.position):
        step = top.find(entry.path)
        while step is not None:
            paths |= {} if step.is_keyed else {step.agent: step.path}
            step = step.parent
    return [{"path": agent, "type": kind, "at": paths.get(agent)} for agent, kind in top.reader.outline.items()]


def _errors(top: Step) -> list[list[Any]]:
    """Rows of a path, a time, a text and a link. Every error has one, so with many the texts are shortened."""
    found = []
    for entry in sorted((entry for entry in top.entries if entry.is_error), key=lambda entry: entry.at):
        text = error_text(top.reader.facts(entry.address).get("error"))
        found.append((origin_of(top.reader, entry), round(entry.at, 4), text, top.link_to(entry)))
    for longest in (4000, 500, 120, 40):
        rows = [[path, at, shown(text, longest), link] for path, at, text, link in found]
        if len(to_json(rows)) < _ROOM:
            break
    return rows


def _series(times: list[float], values: list[Any]) -> list[list[float]]:
    kept = sorted(extremes(values, 300))
    return [[round(times[index], 4) for index in kept], [round(values[index], 2) for index in kept]]


def _resources(rows: list[list[float]]) -> dict[str, Any]:
    # Between two stretches the running time stands still, and what the process did then was not this run's doing.
    pairs = [(a, b) for a, b in itertools.pairwise(rows) if a[1] == b[1] and 0 < b[2] - a[2] < 2 * (b[0] - a[0])]
    busy = [(b[0], 100 * (b[3] - a[3]) / (b[2] - a[2])) for a, b in pairs]
    return {
        "memory": _series([row[0] for row in rows], [row[4] / 1e6 for row in rows]),
        "cpu": _series([at for at, _ in busy], [percent for _, percent in busy]),
    }


def _timeline(loops: list[Loop], steps: list[Entry]) -> dict[str, Any]:
    """Bars of `[agent, path, start, seconds, outcome]`. Of too many, the longest and shortest of each stretch stay."""
    lanes: dict[str, list[list[Any]]] = defaultdict(list)
    for loop in loops:
        spans = ((call, call.span) for call in loop.iterations.values() if call)
        lanes[loop.call.step.agent] += [[call.link, *span, "iteration"] for call, span in spans if span]
    for step in steps:
        lanes[step.agent].append([step.path, step.start, step.seconds, "failed" if step.is_error else step.kind])
    bars = []
    for agent, lane in lanes.items():
        lane.sort(key=lambda bar: bar[1])
        kept = extremes([bar[2] for bar in lane], max(_BARS // len(lanes) // 2, 1))
        kept.update([index for index, bar in enumerate(lane) if bar[3] == "failed"][: _BARS // len(lanes)])
        bars += [
            [agent, path, round(at, 6), round(took, 6), how]
            for path, at, took, how in map(lane.__getitem__, sorted(kept))
        ]
    return {"bars": bars, "count": sum(map(len, lanes.values()))}


def _profile(reader: RunReader, steps: list[Entry]) -> list[dict[str, Any]]:
    groups: dict[str, list[Entry]] = defaultdict(list)
    for step in steps:
        groups[step.agent].append(step)
    rows: list[dict[str, Any]] = []
    for agent, group in groups.items():
        times = sorted(step.seconds for step in group if is_timed(step))
        spent = sum((usage_in(facts) for facts in reader.scan(group) if facts.get("usage")), NO_USAGE)
        ranks = {f"p{rank}": times[math.ceil(len(times) * rank / 100) - 1] if times else None for rank in (50, 95)}
        counts = {"calls": len(group), "errors": sum(step.is_error for step in group)}
        rows.append({"step": agent, **counts, "total": sum(times), **ranks, "tokens": spent.tokens, "usd": spent.usd})
    return sorted(rows, key=lambda row: -row["total"])


def _turns(top: Step) -> list[Entry]:
    """Tool loops' turns, and the model calls that are in no finished turn."""
    turns = [entry for entry in top.entries if entry.kind == "turn"]
    covered = {entry.address.rpartition("/")[0] for entry in turns}
    others = (entry for entry in top.entries if entry.kind == DONE and entry.address.rpartition("/")[0] not in covered)
    replies = (entry for entry in others if entry.agent.endswith("/model"))
    turns += [entry for entry in replies if parts_of(reply_in(top.reader.in_full(entry.address).get("output")))]
    return sorted(turns, key=lambda entry: entry.at)


def _turn(top: Step, entry: Entry) -> dict[str, Any]:
    reader, address = top.reader, entry.address.rpartition("/")[0]
    facts = reader.in_full(entry.address)
    reply, usage = facts.get("reply") or reply_in(facts["output"]), facts.get("usage", {})
    around = top.find(entry.path if entry.kind == "turn" else entry.path.rpartition("/")[0])
    has_calls = around and any("arguments" in part for part in parts_of(reply))
    calls = (
        tool_calls_of(address, reader.records(around.entries), reader.read, run=reader.info)
        if around and has_calls
        else []
    )
    return {
        "path": entry.path,
        "seconds": entry.seconds,
        "tokens": usage.get("input_tokens", 0) + usage.get("output_tokens", 0),
        "reasoning": shown(said(reply, "thinking")),
        "text": shown(said(reply, "text")),
        "verdict": verdict_in(said(reply, "text")) if is_judge(entry.agent) else None,
        "feedback": facts.get("feedback"),
        "calls": [
            {"name": call.name, "arguments": shown(call.arguments), "state": call.state, "result": shown(call.text)}
            for call in calls
        ],
    }


def _said_before(store: Store, info: RunInfo) -> list[dict[str, str]]:
    """The messages of the run's session, if it has one that can be read here."""
    with contextlib.suppress(LoopwrightError):
        if exchange := Exchange.at(store, info.details.get("follows")):
            return [{"role": message.role, "content": message.text} for message in exchange.past.messages]
    return []


def _conversation(input: Any, earlier: list[dict[str, str]]) -> list[dict[str, str]]:
    """What was said before the run, in its session or in an input that is a list of messages."""
    if not isinstance(input, list) or not all(isinstance(item, dict) and "role" in item for item in input):
        input = [{"role": "user", "content": input}] if earlier else []
    input = [*earlier, *input]
    texts = [{"role": shown(m["role"]), "text": shown(said(m, "text") or m.get("content", ""))} for m in input[-50:]]
    return [message for message in texts if message["text"]]
