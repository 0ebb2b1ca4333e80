"""Keeps `continue_on_error` from passing over every item when it is the model that cannot be used."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from loopwright.core.base.interrupts import StepFailed
from loopwright.core.base.model import ModelError, ModelUnusable
from loopwright.core.journal.addresses import numbers_in
from loopwright.core.journal.records import LEAF_KINDS, PASSED_OVER, undo
from loopwright.core.runtime import engine

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call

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
        self._refusals = 0
        self._running = 0
        self._settled: engine.Event | None = None

    @property
    def is_due(self) -> bool:
        """Whether no more items should start before the verdict."""
        return not self.passed and self._refusals >= _REFUSALS

    def start(self) -> None:
        self._running += 1

    def end(self) -> None:
        self._running -= 1
        if not self._running:
            self._settle()

    def succeed(self) -> None:
        self.passed = True
        self._settle()

    def counts(self, failure: StepFailed) -> bool:
        """Note an item's failure, and say whether it is a refusal that tells against the model."""
        is_refusal = not self.passed and _KINDS.issubset(failure._kinds)
        self._refusals += is_refusal
        return is_refusal

    async def passes(self) -> bool:
        """Whether any item has succeeded, once those that are running have had their chance."""
        if self._running and not self.passed:
            self._settled = self._settled or engine.Event()
            await self._settled.wait()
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

    def of(self, ctx: Call) -> Trial | None:
        """The trial of the loop or fan-out that runs in `ctx`, or None once that is passed."""
        key = ctx._agent_path, ctx._key
        if key not in self._trials:
            self._trials[key] = Trial(passed=ctx._agent_path.startswith(tuple(self._restored)))
        return None if self._trials[key].passed else self._trials[key]

    def pass_beneath(self, loop: Call) -> None:
        """A checkpoint skips the successes that passed the trials in a loop's body."""
        self._restored.add(f"{loop._agent_path}/")


def failure_of_all(refusal: StepFailed, ctx: Call) -> StepFailed:
    """One item's `refusal` as the failure of the loop or fan-out that runs in `ctx`."""
    failure = StepFailed(refusal.path, refusal._kinds, refusal.message.removesuffix(_NOTE) + _NOTE)
    failure.__cause__ = refusal.__cause__
    failure._origins = [(ctx, ctx._scope.meter.total)]
    return failure


def take_back(ctx: Call, refusals: Collection[StepFailed], *, after: int | None = None) -> None:
    """Undo the records of `refusals`, and of a loop's iterations `after` one, so that resuming tries them again."""
    if (journal := ctx._scope.run.journal) is None:
        return
    paths = {refusal.path for refusal in refusals}
    for record in journal.log.beneath(ctx._address):
        value = journal.store.decode(record.data) if record.kind in LEAF_KINDS else {}
        iteration = dict(numbers_in(record.address)).get(ctx._address)
        is_later = after is not None and iteration is not None and iteration > after
        if is_later or (record.kind == PASSED_OVER and value["error"]["path"] in paths):
            facts = {name: value[name] for name in ("usage", "unknown", "starts") if value.get(name)}
            undo(journal.store, journal.log, record, facts)
