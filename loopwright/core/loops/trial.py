"""A loop's part in the trial of its first iterations."""

from __future__ import annotations

from loopwright.core.base.interrupts import StepFailed
from loopwright.core.execution.call import Call
from loopwright.core.execution.loop_frame import LoopFrame
from loopwright.core.execution.trial import Trial, failure_of_all, take_back


class LoopTrial:
    """Fails a loop under `continue_on_error` whose first iterations all found their model unusable."""

    def __init__(self, trial: Trial, loop: LoopFrame) -> None:
        self.trial = trial
        self._loop = loop
        self._refused: dict[int, StepFailed] = {}

    @property
    def is_open(self) -> bool:
        """Whether iterations may yet be taken back, so that no checkpoint should stand for them."""
        return bool(self._refused) and not self.trial.passed

    def note(self, failure: StepFailed) -> None:
        """See the current iteration's failure, before it is passed over."""
        if self.trial.counts(failure):
            self._refused[self._loop.iteration] = failure

    async def judge(self, ctx: Call, *, ended: bool) -> None:
        """Raise if enough iterations were refused, or all that there were. Replayed refusals alone decide nothing."""
        refusal = self._refused.get(self._loop.iteration - ended)
        are_all = ended and len(self._refused) == self._loop.iteration
        if refusal is None or refusal._replayed or not (self.trial.is_due or are_all):
            return
        self.trial.end()
        try:
            if await self.trial.passes():
                return
        finally:
            self.trial.start()
        if not self._loop._cannot_repeat:
            take_back(ctx, self._refused.values(), after=min(self._refused))
        raise failure_of_all(refusal, ctx)
