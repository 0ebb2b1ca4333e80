"""What an agent has seen of each file, so that it never overwrites what it has not seen."""

from __future__ import annotations

from typing import Any

from loopwright.core.api.context import Context
from loopwright.core.execution.tool_calls import appended_in_turn

KEY = "files_seen"


class Seen:
    """The digests of files, as one execution of an agent last read or wrote them.

    They are appended to the state, so parallel calls do not clash and a resumed run has them.
    """

    def __init__(self, agent: Context) -> None:
        self._agent = agent.path
        self._written: dict[str, str] = {}

    def note(self, ctx: Context, file: str, digest: str, *, written: bool) -> None:
        """Remember that the call `ctx` saw or wrote these contents."""
        # The calls of a turn finish in any order, so they share a rank: the length of the list when they forked.
        rank = len(ctx.state.get(KEY, ()))
        ctx.state.append(KEY, {"agent": self._agent, "file": file, "digest": digest, "rank": rank, "written": written})
        if written:
            self._written[file] = digest

    def digests(self, ctx: Context, file: str) -> set[str]:
        """What the file may hold if nobody else has changed it. Empty if the agent has never seen it."""
        notes = [note for note in ctx.state.get(KEY, ()) if self._is_about(file, note)]
        latest = max((note["rank"] for note in notes), default=0)
        known = {note["digest"] for note in notes if note["rank"] == latest}
        # A call cannot see its siblings' state, and those that ran before a pause are only in the journal.
        siblings = appended_in_turn(ctx, KEY)
        known |= {note["digest"] for note in siblings if self._is_about(file, note) and note["written"]}
        return known | ({self._written[file]} if file in self._written else set())

    def _is_about(self, file: str, note: dict[str, Any]) -> bool:
        return bool(note["agent"] == self._agent and note["file"] == file)
