"""A loop's part in the trial of its first iterations."""

from __future__ import annotations

import re

from loopwright.core.context import Context
from loopwright.core.journal import LEAF_KINDS, UNFINISHED, Journal
from loopwright.core.loop import Loop
from loopwright.core.signals import StepFailed
from loopwright.core.trial import Trial, failure_of_all


class LoopTrial:
    """Fails a loop under `continue_on_error` whose first iterations all found their model unusable."""

    def __init__(self, trial: Trial, loop: Loop) -> None:
        self.trial = trial
        self._loop = loop
        self._refusals = 0
        self._first: tuple[int, StepFailed, set[str]] | None = None
        """The first refused iteration, its failure, and the addresses where that is recorded."""

    @property
    def is_open(self) -> bool:
        """Whether iterations may yet be taken back, so that no checkpoint should stand for them."""
        return self._first is not None and not self.trial.passed

    def note(self, failure: StepFailed) -> None:
        """See the current iteration's failure, before it is passed over."""
        if self.trial.counts(failure):
            self._refusals += 1
            origins = {origin._address for origin, _ in failure._origins}
            self._first = self._first or (self._loop.iteration, failure, origins)

    async def judge(self, ctx: Context, *, ended: bool) -> None:
        """Raise if enough iterations were refused, or all that there were."""
        if self._first is None or not (self.trial.is_due or (ended and self._refusals == self._loop.iteration)):
            return
        self.trial.end()
        try:
            if await self.trial.passes():
                return
        finally:
            self.trial.start()
        iteration, refusal, origins = self._first
        if (journal := ctx._scope.run.journal) is not None and not self._loop._cannot_repeat:
            _take_back(journal, ctx._address, iteration, origins)
        raise failure_of_all(refusal, ctx)


def _take_back(journal: Journal, loop: str, iteration: int, failed: set[str]) -> None:
    """Undo an iteration's failure and the iterations after it, so that resuming goes on from the step that failed."""
    for record in journal.log.beneath(loop):
        number = re.match(r"/(\d+)(?=[/@]|$)", record.address.removeprefix(loop))
        if record.address in failed or (number and int(number[1]) > iteration):
            value = journal.store.decode(record.data) if record.kind in LEAF_KINDS else {}
            if facts := {name: value[name] for name in ("usage", "unknown", "starts") if value.get(name)}:
                journal.log.put(record._replace(kind=UNFINISHED, data=journal.store.encode({**facts, "undone": True})))
            else:
                journal.log.drop(record.address)
