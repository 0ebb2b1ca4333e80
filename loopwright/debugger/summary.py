"""Everything that a report shows of a run, as plain JSON."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections import defaultdict
from datetime import datetime
from itertools import accumulate, pairwise
from typing import Any

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.usage import NO_USAGE, Usage
from loopwright.core.journal.addresses import path_of
from loopwright.core.journal.records import usage_in
from loopwright.core.journal.sessions import Exchange
from loopwright.core.journal.store import Record, RunInfo, Store
from loopwright.debugger.history import History, Step
from loopwright.debugger.loops import describe_loop
from loopwright.debugger.reading import shown, to_json
from loopwright.debugger.thinning import extremes, fitting
from loopwright.debugger.waits import describe_wait

_LOOPS_SHOWN = 40
_BARS = 1200
_WAITS_SHOWN = 200
_ROOM = 3_600_000
"""Bytes for the text of errors, turns and iterations."""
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


def totals(usage: Usage) -> dict[str, Any]:
    """Usage as plain JSON, without its split by agent."""
    return {field.name: getattr(usage, field.name) for field in dataclasses.fields(usage) if field.compare}


def summarize(store: Store, run_id: str, records: list[Record] | None = None) -> dict[str, Any]:
    """The data of a report, on the run or on only these of its `records`."""
    info = store.info(run_id)
    compact = bool(info.details.get("compact"))
    run, history = overview(info), History(records or store.records(run_id), compact=compact)
    steps, loops = history.steps, history.loops[:_LOOPS_SHOWN]
    run["usage"] = run["usage"] or totals(sum((usage for _, usage in history.spending), NO_USAGE))
    run["elapsed"] = run["elapsed"] or max((step.record.at for step in steps), default=0.0)
    total = sum(len(loop.by_number) for loop in loops)
    turns, errors = _turns(history), _errors(steps)
    room = max(_ROOM - len(to_json(errors)), _ROOM // 20)
    kept_turns = fitting(turns, lambda turn: _turn(*turn), room // 2)
    room -= len(to_json(kept_turns))
    tokens = [(at, usage.tokens) for at, usage in history.spending if usage.tokens]
    return {
        "run": run,
        "can_fork": not compact,
        "partial": history.is_partial,
        "input": shown(history.start.get("input")),
        "conversation": _conversation(history.start.get("input"), _said_before(store, info)),
        "tree": [{"path": path, "type": kind} for path, kind, *_ in history.outline if not path.endswith("/")],
        "loops": [describe_loop(loop, (len(loop.by_number) / total + 1 / len(loops)) / 2, room) for loop in loops],
        "loop_count": len(history.loops),
        "timeline": _timeline(history),
        "profile": _profile(steps),
        "errors": errors,
        "waits": [[path_of(each.address), shown(describe_wait(each), 300)] for each in history.waits[-_WAITS_SHOWN:]],
        "wait_count": len(history.waits),
        "tokens": _series([at for at, _ in tokens], list(accumulate(count for _, count in tokens))),
        **_resources(history.process),
        "turns": kept_turns,
        "turn_count": len(turns),
    }


def _errors(steps: list[Step]) -> list[list[Any]]:
    """Rows of a path, a time and a text. Every error has one, so with many the texts are shortened."""
    failures = sorted((step for step in steps if step.error), key=lambda step: step.record.at)
    for longest in (4000, 500, 120, 40):
        rows = [[step.path, round(step.record.at, 4), shown(step.error, longest)] for step in failures]
        if len(to_json(rows)) < _ROOM // 2:
            break
    return rows


def _spent(steps: list[Step]) -> Usage:
    return sum((usage_in(step.value) for step in steps if step.value.get("usage")), NO_USAGE)


def _series(times: list[float], values: list[Any]) -> list[list[float]]:
    kept = sorted(extremes(values, 300))
    return [[round(times[index], 4) for index in kept], [round(values[index], 2) for index in kept]]


def _resources(rows: list[list[float]]) -> dict[str, Any]:
    # Between two stretches the running time stands still, and what the process did then was not this run's doing.
    pairs = [(a, b) for a, b in pairwise(rows) if a[1] == b[1] and 0 < b[2] - a[2] < 2 * (b[0] - a[0])]
    busy = [(b[0], 100 * (b[3] - a[3]) / (b[2] - a[2])) for a, b in pairs]
    return {
        "memory": _series([row[0] for row in rows], [row[4] / 1e6 for row in rows]),
        "cpu": _series([at for at, _ in busy], [percent for _, percent in busy]),
    }


def _timeline(history: History) -> dict[str, Any]:
    """Bars of `[agent, path, start, seconds, outcome]`. Of too many, the longest and shortest of each stretch stay."""
    lanes: dict[str, list[list[Any]]] = defaultdict(list)
    for loop in history.loops:
        path = path_of(loop.address)
        lanes[loop.agent] += [
            [f"{path}/{it.number}", *span, "iteration"] for it in loop.iterations if (span := it.span)
        ]
    for step in history.steps:
        outcome = "failed" if step.error else step.record.kind
        lanes[step.record.agent].append([step.path, step.start, step.record.seconds, outcome])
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


def _profile(steps: list[Step]) -> list[dict[str, Any]]:
    groups: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        groups[step.record.agent].append(step)
    rows: list[dict[str, Any]] = []
    for agent, group in groups.items():
        times, spent = sorted(step.record.seconds for step in group if step.is_timed), _spent(group)
        ranks = {f"p{rank}": times[math.ceil(len(times) * rank / 100) - 1] if times else None for rank in (50, 95)}
        counts = {"calls": len(group), "errors": sum(bool(step.error) for step in group)}
        rows.append({"step": agent, **counts, "total": sum(times), **ranks, "tokens": spent.tokens, "usd": spent.usd})
    return sorted(rows, key=lambda row: -row["total"])


def _turns(history: History) -> list[tuple[Record, dict[str, Any]]]:
    """Tool loops' turns, and the model calls that are in no finished turn."""
    turns = list(history.turns)
    covered = {record.address.rpartition("/")[0] for record, _ in turns}
    for step in history.steps:
        output: Any = step.value.get("output")
        is_reply = isinstance(output, dict) and output.keys() >= {"message", "finish_reason", "usage"}
        if is_reply and step.record.address.rpartition("/")[0] not in covered and _parts(output["message"]):
            turns.append((step.record, {"reply": output["message"], "usage": step.value.get("usage", {})}))
    return sorted(turns, key=lambda turn: turn[0].at)


def _parts(message: Any) -> list[dict[str, Any]]:
    parts = message.get("parts") if isinstance(message, dict) else None
    return [part for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []


def _said(message: Any, kind: str) -> str:
    parts = message.get("parts") if isinstance(message, dict) else None
    # A part that was read as text is the label of an image or a PDF.
    fields = [{"text": part} if isinstance(part, str) else part for part in (parts if isinstance(parts, list) else ())]
    return shown("".join(str(part.get(kind, "")) for part in fields if isinstance(part, dict)))


def _turn(record: Record, turn: dict[str, Any]) -> dict[str, Any]:
    unanswered: list[Any] = [
        {"call": part, "outcome": "requested"} for part in _parts(turn["reply"]) if "arguments" in part
    ]
    return {
        "path": path_of(record.address),
        "seconds": record.seconds,
        "tokens": turn["usage"].get("input_tokens", 0) + turn["usage"].get("output_tokens", 0),
        "reasoning": _said(turn["reply"], "thinking"),
        "text": _said(turn["reply"], "text"),
        "feedback": turn.get("feedback"),
        "calls": [
            {
                "name": seen["call"]["name"],
                "arguments": shown(seen["call"]["arguments"]),
                "state": seen["outcome"],
                "result": shown(seen.get("content", "")),
            }
            for seen in turn.get("observations") or unanswered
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
    said = [{"role": shown(m["role"]), "text": _said(m, "text") or shown(m.get("content", ""))} for m in input[-50:]]
    return [message for message in said if message["text"]]
