"""The records of waits and questions, in words."""

from __future__ import annotations

from typing import Any

from loopwright.core.base.results import moment_text
from loopwright.core.journal.records import ANSWER, QUESTION, WAIT, WAITED

KINDS = (WAIT, WAITED, QUESTION, ANSWER)


def describe_wait(kind: str, facts: dict[str, Any]) -> str:
    """What a record of one of `KINDS` waited for, and how that ended."""
    if not facts:
        return ""
    deadline, signal = facts.get("deadline") and moment_text(facts["deadline"]), facts.get("signal")
    wanted = "answer" if kind in (QUESTION, ANSWER) else signal and f"signal {signal!r}"
    if not wanted:
        return f"until {deadline}"
    if "value" in facts or "answer" in facts or facts.get("closed") == "denied":
        is_denied = "closed" in facts or (facts.get("kind") == "approval" and facts.get("answer") is False)
        return "denied" if is_denied else f"got the {wanted}"
    if kind in (WAITED, ANSWER) or "closed" in facts:
        return f"expired at {deadline} with no {wanted}"
    return f"for the {wanted}" + (f" until {deadline}" if deadline else "")
