"""How far each tool call of a turn got, also in a turn that never ended."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from loopwright.core.journal.addresses import (
    APPROVAL,
    ERROR,
    FORK,
    OBSERVED,
    TRY,
    attempt_of,
    escape,
    is_within,
    path_of,
)
from loopwright.core.journal.records import ANSWER, DONE, FAILURES, LEAF_KINDS, QUESTION, TURN
from loopwright.core.journal.store import Record, RunInfo
from loopwright.llm.dispatch import INVALID
from loopwright.store.codec import plain

State = Literal[
    "requested",
    "may_have_run",
    "awaiting_approval",
    "denied",
    "invalid",
    "blocked",
    "not_run",
    "unfinished",
    "failed",
    "done",
]
_ATTEMPT = re.compile(rf"(/{TRY}\d+)?")
Entries = dict[str, tuple[str, Any]]
"""Kinds and values, by what their addresses add to the call's."""


class ToolCallState(NamedTuple):
    """One call that a model made. `text` is its result or its error.

    A `repeatable` tool leaves no record until it ends, so after a crash a call with no record `may_have_run`.
    """

    index: int  # type: ignore[assignment]
    name: str
    arguments: str
    state: State
    path: str
    text: str


def tool_calls_of(
    turn: str, records: Iterable[Record], read: Callable[[str], Any] = plain.read, *, run: RunInfo | None = None
) -> list[ToolCallState]:
    """The calls of the turn at the address `turn`, from the records beneath it. `read` gives their plain data."""
    by_call: defaultdict[int, Entries] = defaultdict(dict)
    calls, observations = [], []
    of_a_call = re.compile(rf"{re.escape(turn)}(?:/{FORK})?/(\d+)(/.*)")
    for record in records:
        if record.address == f"{turn}/model" and record.kind == DONE:
            calls = [part for part in read(record.data)["output"]["message"]["parts"] if "arguments" in part]
        elif record.kind == TURN and record.address.rpartition("/")[0] == turn:
            observations = read(record.data)["observations"]
        elif (found := of_a_call.fullmatch(record.address)) and record.kind in (
            *LEAF_KINDS,
            QUESTION,
            ANSWER,
            "observed",
        ):
            by_call[int(found[1])][found[2]] = record.kind, read(record.data)
    states = []
    was_cut_off = run is not None and (run.status in ("crashed", "cancelled", "failed") or "put_off" in run.details)
    for index, call in enumerate([seen["call"] for seen in observations] or calls):
        name = escape(call["name"])
        state, text = _state(f"/{name}", by_call[index])
        if observations:
            text, outcome = observations[index]["content"], observations[index]["outcome"]
            state = state if outcome == "failed" and state in ("invalid", "blocked", "done") else outcome
        elif state == "requested" and was_cut_off:
            state, text = "may_have_run", "The run was cut off before this call left a record. Resuming makes the call."
        states.append(
            ToolCallState(index, call["name"], call["arguments"], state, f"{path_of(turn)}/{index}/{name}", text)
        )
    return states


def _state(tool: str, entries: Entries) -> tuple[State, str]:
    own = {mark: entry for mark, entry in entries.items() if is_within(mark, tool)}
    unasked: tuple[str, Any] = "", {}
    kind, asked = own.pop(tool + APPROVAL, unasked)
    if kind == ANSWER and (asked.get("expired") or asked.get("answer") is False):
        return "denied", ""
    if tool + OBSERVED in own:
        return own[tool + OBSERVED][1], ""
    attempts = [mark for mark in own if _ATTEMPT.fullmatch(mark, len(tool)) and own[mark][0] in LEAF_KINDS]
    if attempts:  # whatever a later check made of its result, a tool that ran has had its effect
        last, value = own[max(attempts, key=attempt_of)]
        if last == DONE:
            return "done", value["output"] if isinstance(value["output"], str) else plain.compact_json(value["output"])
        if value.get("undone") and not value.get("unknown"):
            return "requested", ""
        if (last in FAILURES or "error" in value) and not value.get("unknown"):
            return "failed", _text(value["error"])
    if ERROR in entries:
        error = entries[ERROR][1]["error"]
        return "done" if own else "invalid" if INVALID in error["kinds"] else "blocked", error["message"]
    if own:
        return "unfinished", ""
    return "awaiting_approval" if kind == QUESTION else "requested", ""


def _text(error: Any) -> str:
    return f"{error['kinds'][0]}: {error['message']}" if isinstance(error, dict) else str(error)
