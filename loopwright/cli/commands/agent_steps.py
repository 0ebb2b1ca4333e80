"""The Python part of `loopwright agent`. Each run has a copy, `steps.py`, beside its workflow."""

import re
import sys

from loopwright import Context
from loopwright.llm import Blocked, Turn
from loopwright.tools import Todos

HAND_OVER = "NEEDS_TOOLS"
_PLANNING = ("note", "add_todo", "complete_todo", "list_todos")
# This errs towards suspicion, since a false alarm only sends the task to the tool loop.
_CLAIM = re.compile(
    r"\b(I|we)('ve|'ll| have| will| just| now| \w+ed| ran| wrote| made| read| found| took| did| set| put| built)\b"
    r"|\b(has|have) (now )?been \w+|\b(is|are) now\b|\bsuccessfully\b|\blet me (?!know)"
    r"|^\W*((all )?(done|set|finished)|created|fixed|updated|changed|added|removed|deleted|renamed|moved|saved)\b",
    re.IGNORECASE | re.MULTILINE,
)


def check_direct_answer(answer: str) -> None:
    """Refuse an answer given without tools if it asks for them, or tells of work that cannot have been done."""
    if HAND_OVER in answer.upper() or _CLAIM.search(answer.replace("\u2019", "'")):
        raise Blocked("the task needs tools")
    print("Answered directly: nothing was read, run or changed. To use tools, add --use-tools.", file=sys.stderr)


def track_work(turn: Turn, _: object, ctx: Context) -> None:
    """Note when a tool has read or changed something."""
    if any(seen.outcome == "done" and seen.call.name not in _PLANNING for seen in turn.observations):
        ctx.state["has_worked"] = True


def report_doubts(answer: str, ctx: Context) -> None:
    """Say what speaks against the tool loop's answer, whatever that claims."""
    if not ctx.state.get("has_worked"):
        print("The answer rests on no file, command or page: no such tool call succeeded.", file=sys.stderr)
    if left := [item.text for item in Todos().items(ctx.state) if not item.done]:
        print(f"Still open on the agent's to-do list: {', '.join(map(repr, left))}", file=sys.stderr)
