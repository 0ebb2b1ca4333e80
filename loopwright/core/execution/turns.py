"""What the engine keeps of a tool loop's turn, so that a replay gives the turn as it first went."""

from __future__ import annotations

from typing import TypeVar

from loopwright.core.execution.call import Call
from loopwright.core.execution.inspection import start_meter
from loopwright.core.execution.records import Records
from loopwright.core.journal.addresses import mark_of_key
from loopwright.core.journal.records import TURN

T = TypeVar("T")


class TurnRecord:
    """Make it as the turn of `ctx` begins."""

    def __init__(self, ctx: Call) -> None:
        self._ctx, self._records, self._journal = ctx, Records(ctx), ctx._scope.run.journal
        self.meter = start_meter(ctx)
        self._recorded = self._records.get(TURN)
        self.is_replay = self._recorded is not None
        """Whether the turn had ended before the run resumed."""

    def is_closing(self, model_call: str, *, is_due: bool) -> bool:
        """Whether the turn forbids tools. Once the model has replied, that stands, whatever the limits are now."""
        if self._journal is None:
            return is_due
        was_closing = bool(self._records.get("closing"))
        if self._records.has_run(model_call):
            return was_closing
        if is_due != was_closing:
            self._records.put("closing", is_due)
        return is_due

    def keep(self, turn: T, seconds: float) -> T:
        """Record `turn` as a kind of its own, which reports list. A replay gets the one with the real timings."""
        if self.is_replay:
            return self._recorded  # type: ignore[no-any-return]
        if self._journal is not None:
            self._journal.write(self._ctx, mark_of_key(TURN), TURN, turn, seconds)
        return turn
