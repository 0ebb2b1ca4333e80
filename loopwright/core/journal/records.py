"""The kinds of record, whose values docs/journal.md describes. Stored runs depend on how each is spelled."""

from __future__ import annotations

from typing import Any

from loopwright.core.base.usage import NO_USAGE, Usage
from loopwright.core.journal.addresses import PASSED, is_of_a_key
from loopwright.core.journal.store import Record, RunLog, Store

DONE = "done"
UNFINISHED = "unfinished"
"""What a leaf leaves when it has no outcome to replay."""
FAILED = "failed"
PASSED_OVER = "passed_over"
DECISION = "decision"
RACE = "race"
QUESTION = "question"
ANSWER = "answer"
WAIT = "wait"
WAITED = "waited"
CHECKPOINT = "checkpoint"
END = "end"
TURN = "turn"
EVIDENCE = "evidence"
CONTENT = "content"

FAILURES = (FAILED, PASSED_OVER)
LEAF_KINDS = (DONE, UNFINISHED, *FAILURES)
"""Their `usage` is one leaf's own. A composite's failure has `usage_beneath` instead."""
BY_CHANCE = frozenset({RACE, WAITED, *FAILURES})
"""They may go otherwise another time."""
CONCLUSIONS = frozenset({DECISION, RACE, END})
"""They rest on the steps before them, and are no steps themselves."""
NOTES = ("samples", "process", "exit", "observed", CONTENT)
"""They are for reports, and their place in the log says nothing."""
GROWING = frozenset({DONE, DECISION, CHECKPOINT})
"""A store may keep their long values as edits of earlier ones."""


def usage_in(value: dict[str, Any]) -> Usage:
    """The usage that a record's value holds."""
    figures = value.get("usage") or value.get("usage_beneath")
    return Usage._unpack(figures) if figures else NO_USAGE


def is_replayed(record: Record) -> bool:
    """Whether a replay rests on the record."""
    return bool(record.agent) and record.kind != UNFINISHED and record.kind not in NOTES


def is_step(record: Record) -> bool:
    """Whether a record that is replayed also rests on what came before it, as the note of a start does not."""
    if record.kind == DECISION:
        return not is_of_a_key(record.address)
    is_note = record.kind in ("started", "clock", "items", "cleared", EVIDENCE)
    return not is_note and not record.address.endswith(PASSED)


def undo(store: Store, log: RunLog, record: Record, facts: dict[str, Any]) -> None:
    """Delete a record, or replace it with those `facts` of its leaf that stay true when the leaf runs again."""
    if facts:
        log.put(record._replace(kind=UNFINISHED, data=store.encode({**facts, "undone": True})))
    else:
        log.drop(record.address)
