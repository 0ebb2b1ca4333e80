"""Keeps `continue_on_error` from passing over every item when it is the model that cannot be used."""

from __future__ import annotations

from typing import TYPE_CHECKING

from loopwright.core.base.interrupts import StepFailed
from loopwright.core.base.model import ModelError, ModelUnusable
from loopwright.core.execution.idleness import standing_by
from loopwright.core.journal.addresses import numbers_in
from loopwright.core.journal.records import LEAF_KINDS, PASSED_OVER, undo
from loopwright.core.runtime import engine

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call
    from loopwright.core.execution.loop_frame import LoopFrame

_REFUSALS = 10
"""How many items may be refused, with none succeeding, before no more are started."""
_KINDS = {ModelError.__name__, ModelUnusable.__name__}
_NOTE = "\nNo item has succeeded, so continue_on_error does not pass over this. Fix the cause, then resume or rerun."


class Trial:
    """The first items of a loop or a fan-out. One success passes it, and failures of other kinds do not count.

    All executions of the agent in a run share it, so that an inner map over one tenant's rows is not judged alone.
    """

    def __init__(self, *, passed: bool) -> None:
        self.passed = passed
        self.refusals = 0
        self._running = 0
        self._settled: engine.Event | None = None

    @property
    def is_due(self) -> bool:
        """Whether no more items should start before the verdict."""
        return not self.passed and self.refusals >= _REFUSALS

    def start(self) -> None:
        self._running += 1

    def end(self) -> None:
        self._running -= 1
        if not self._running:
            self._settle()

    def succeed(self) -> None:
        self.passed = True
        self._settle()

    async def passes(self, ctx: Call) -> bool:
        """Whether any item has succeeded, once those that are running have had their chance."""
        if self._running and not self.passed:
            settled = self._settled = self._settled or engine.Event()
            with standing_by(ctx):
                await settled.wait()
        return self.passed

    def _settle(self) -> None:
        if self._settled is not None:
            self._settled.set()
            self._settled = None


class Trials:
    """A run's trials, by the place of each agent in the definition."""

    def __init__(self) -> None:
        self._trials: dict[tuple[str, object], Trial] = {}
        self._restored: set[str] = set()

    def of(self, ctx: Call) -> Refusals | None:
        """The part that the loop or fan-out in `ctx` takes in its trial, or None once that is passed."""
        key = ctx._agent_path, ctx._key
        if key not in self._trials:
            self._trials[key] = Trial(passed=ctx._agent_path.startswith(tuple(self._restored)))
        return None if self._trials[key].passed else Refusals(self._trials[key], ctx)

    def pass_beneath(self, loop: Call) -> None:
        """A checkpoint skips the successes that passed the trials in a loop's body."""
        self._restored.add(f"{loop._agent_path}/")


class Refusals:
    """The items of one execution of a loop or a fan-out that found their model unusable."""

    def __init__(self, trial: Trial, ctx: Call) -> None:
        self.trial = trial
        self._ctx = ctx
        self.by_item: dict[int, StepFailed] = {}

    def note(self, index: int, failure: StepFailed) -> None:
        """See an item's failure, before it is passed over."""
        if not self.trial.passed and _KINDS.issubset(failure._kinds):
            self.trial.refusals += 1
            self.by_item[index] = failure

    def first_live(self) -> StepFailed | None:
        """The first that was not replayed. Replayed ones alone decide nothing."""
        return next((refusal for refusal in self.by_item.values() if not refusal._replayed), None)

    async def judge_loop(self, loop: LoopFrame, *, ended: bool) -> None:
        """Raise if the last iteration was refused live, and so were enough others, or all that there were."""
        refusal = self.by_item.get(loop.iteration - ended)
        are_all = ended and len(self.by_item) == loop.iteration
        if refusal is None or refusal._replayed or not (self.trial.is_due or are_all):
            return
        self.trial.end()
        try:
            if await self.trial.passes(self._ctx):
                return
        finally:
            self.trial.start()
        if not loop._cannot_repeat:
            self.take_back(after=min(self.by_item))
        raise self.failure_of_all(refusal)

    def failure_of_all(self, refusal: StepFailed) -> StepFailed:
        """One item's `refusal` as the failure of the loop or fan-out."""
        failure = StepFailed(refusal.path, refusal._kinds, refusal.message.removesuffix(_NOTE) + _NOTE)
        failure.__cause__ = refusal.__cause__
        failure._origins = [(self._ctx, self._ctx._scope.meter.total)]
        return failure

    def take_back(self, *, after: int | None = None) -> None:
        """Undo the records of the refusals, and of a loop's iterations `after` one, so that resuming tries again."""
        if (journal := self._ctx._scope.run.journal) is None:
            return
        paths = {refusal.path for refusal in self.by_item.values()}
        for record in journal.log.beneath(self._ctx._address):
            value = journal.store.decode(record.data) if record.kind in LEAF_KINDS else {}
            iteration = dict(numbers_in(record.address)).get(self._ctx._address)
            is_later = after is not None and iteration is not None and iteration > after
            if is_later or (record.kind == PASSED_OVER and value["error"]["path"] in paths):
                facts = {name: value[name] for name in ("usage", "unknown", "starts") if value.get(name)}
                undo(journal.store, journal.log, record, facts)
