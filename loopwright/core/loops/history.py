"""What a loop in a stored run records of itself: the items that it took, its checkpoints, and its end."""

from __future__ import annotations

from typing import Any

from loopwright.core.base.interrupts import Reason
from loopwright.core.execution import evidence
from loopwright.core.execution.items import changed_item
from loopwright.core.execution.replay import apply_patch, settle_usage
from loopwright.core.journal.addresses import BEFORE, END, ITEMS
from loopwright.core.journal.checkpoints import Checkpoints
from loopwright.core.journal.format_1_names import names_in
from loopwright.core.journal.journal import Journal
from loopwright.core.journal.records import usage_in
from loopwright.core.loops.notes import LoopNotes
from loopwright.core.loops.state import LoopState
from loopwright.core.values import format_1_digests
from loopwright.core.values.copying import copy_value, same
from loopwright.core.values.fingerprint import fingerprint


class LoopHistory:
    """The journal's side of one execution of a loop."""

    def __init__(self, state: LoopState, journal: Journal) -> None:
        self._state = state
        self._ctx = state.ctx
        self._journal = journal
        self._checkpoints = Checkpoints(state.ctx, journal, state.options.get("checkpoint_interval"))
        self._end = entry.value if (entry := journal.read(state.ctx, END)) else None
        self._first_params = state.loop.params
        self._memory_keys = sorted(state.memory)
        self._items_digest = ""
        self._recorded_digest = ""
        """The last one in the journal, which may be in format 1."""
        self._old_names = names_in(journal.log)
        self._approached = -1
        """The last iteration that the loop set out to begin."""

    def is_replaying(self, iteration: int) -> bool:
        """Whether this iteration had begun before the run resumed."""
        ctx, rehearsal = self._ctx, self._ctx._scope.run.rehearsal
        if self._end is not None:
            had_begun = bool(iteration < self._end["iterations"])
        else:
            had_begun = ctx._scope.lane.live is None and self._journal.has(ctx, f"/{iteration}")
        # A rehearsal asks only where the loop would now end.
        if had_begun and rehearsal and self._state.loop._total_read_at == iteration and rehearsal.is_recoded(ctx):
            rehearsal.require_unused(ctx, "`loop.accumulated`", f"{ctx.path}/{iteration}")
        return had_begun

    @property
    def recorded_length(self) -> int | None:
        """How many iterations the loop had, if it had ended before the run resumed."""
        return None if self._end is None else int(self._end["iterations"])

    def count_unreplayed_usage(self) -> None:
        """Count what samples past the loop's end had spent before the run resumed."""
        settle_usage(self._journal, self._ctx, self._state.scope.meter.total)

    def ends_here(self) -> bool:
        return self._end is not None and self._end["iterations"] == self._state.loop.iteration

    def before_iteration(self) -> Reason | None:
        """The recorded end, if it is here. What followed it rests on it, so it holds whatever the limits are now."""
        end = self._end if self.ends_here() else None
        if self._journal.patches and (end is None or end.get("approached", True)):
            self._approached = self._state.loop.iteration
            apply_patch(self._journal, self._ctx, f"/{self._approached}")
        if end is not None:
            evidence.compare(self._ctx, None, end, self._state.loop)
            self._state.scope.meter.raise_to(usage_in(end))
            self._state.final_evidence = end.get("evidence", {})
            return Reason(*end["reason"])
        return None

    def record_end(self, reason: Reason) -> None:
        if self._end is None:
            spent = self._state.scope.meter.total
            was_cut = any(watch._exit is not None and not watch.guard.per_iteration for watch in self._state.watches)
            usage = settle_usage(self._journal, self._ctx, spent) if was_cut else spent._pack()
            end = {"iterations": self._state.loop.iteration, "reason": list(reason), "usage": usage}
            end["returned"] = self._state.returned_iteration()
            if self._state.loop._is_independent:
                end["independent"] = True
            if self._state.final_evidence:
                end["evidence"] = self._state.final_evidence
            if self._journal.keeps_evidence:
                end |= evidence.totals_read(self._state.loop)
            if self._journal.patches:  # a fork's change at the next iteration is replayed only if it was made
                end["approached"] = self._approached == self._state.loop.iteration
            self._journal.write(self._ctx, END, "end", end)

    def note_items(self, items: list[Any]) -> None:
        """Record an iteration's items, or check them against the record. Untouched items may change."""
        iteration = self._state.loop.iteration
        self._digest(items)
        entry = self._journal.read(self._ctx, f"/{iteration}{ITEMS}")
        stored = entry.value if entry else ""
        if stored and stored in format_1_digests.chain(stored, self._recorded_digest, self._old_names).add(items):
            self._recorded_digest = stored
        elif entry is None or entry.value != self._items_digest:
            was_tested = entry is not None and self._journal.has(self._ctx, f"/{iteration}{BEFORE}")
            if was_tested or (entry is not None and self.is_replaying(iteration)):
                raise changed_item(self._ctx, iteration)
            self._journal.write(self._ctx, f"/{iteration}{ITEMS}", "items", self._items_digest)

    def _digest(self, items: list[Any]) -> None:
        for item in items:
            self._items_digest = fingerprint((self._items_digest, item))

    def offer_checkpoint(self, notes: LoopNotes | None) -> None:
        # A user's loop that gave no `memory` may carry anything in its own variables, which only a replay restores.
        if "memory" in self._state.options or not self._ctx._plan.is_user_composite:
            self._checkpoints.offer(self._state.loop.iteration, lambda: self._snapshot(notes))

    def _snapshot(self, notes: LoopNotes | None) -> dict[str, Any]:
        state, loop, scope = self._state, self._state.loop, self._state.scope
        if notes is not None:
            notes.flush()  # no replay goes further back, so a batch that spanned this point could be lost
        return {
            "iteration": loop.iteration,
            "shape": fingerprint(self._shape()),
            "output": [loop.output] if state.has_output else [],
            "verdict": loop.verdict,
            "params": loop.params,
            "adapted": loop.params is not self._first_params,
            "total": state.rules.total,
            "conditions": state.rules.memories,
            **({"memory": state.memory} if state.memory else {}),
            **({"without_output": [streak.start, streak.stop]} if (streak := state.without_output) else {}),
            "guards": {watch._mark: [watch.allowances, watch.memory] for watch in state.counters},
            "items": state.items and [state.items.taken, self._items_digest],
            "state": scope.state.changes(),
            "errors": scope.errors,
            "loops": scope.loops,
            "usage": scope.meter.total._pack(),
        }

    def _shape(self) -> Any:
        """What the memories in a checkpoint were made by. Limits are left out, since they may change."""
        state = self._state
        parts = [part for condition in state.rules.conditions.values() for part in condition._parts()]
        makers = [(part.type, None if part.initialize() is None else _settings(part)) for part in parts]
        shape = makers, _settings(state.rules.accumulator), [watch._mark for watch in state.counters]
        return (*shape, self._memory_keys) if self._memory_keys else shape

    async def restore(self, *, must_replay: bool) -> None:
        """Skip to the last checkpoint, if it fits this definition. Without it, the same state is reached by replay."""
        state, loop, scope = self._state, self._state.loop, self._state.scope
        saved = await self._checkpoints.load(None if must_replay else self._shape) if self._journal.resuming else None
        if saved is None:
            return
        if state.items is not None:
            self._recorded_digest = saved["items"][1]
            old = format_1_digests.chain(self._recorded_digest, "", self._old_names)
            while state.items.taken < saved["items"][0] and (items := await state.items.take(1)):
                self._digest(items)
                old.add(items)
            if self._items_digest != self._recorded_digest and self._recorded_digest not in old:
                raise changed_item(self._ctx, saved["iteration"] - 1)
        loop.iteration, loop.verdict = saved["iteration"], saved["verdict"]
        if saved.get("adapted", getattr(self._ctx._plan.agent, "adapt", None) is not None):  # else they may be edited
            loop.params = saved["params"]
        if saved["output"]:
            state.has_output, loop.input, loop.output = True, saved["output"][0], saved["output"][0]
            state.value = copy_value(loop.output)
        state.rules.total, state.rules.memories = saved["total"], saved["conditions"]
        state.without_output = range(*saved.get("without_output", [0]))
        state.memory.clear()
        state.memory.update(saved.get("memory", {}))
        for watch in state.counters:
            watch.allowances, watch.memory = saved["guards"][watch._mark]
        scope.state.restore(saved["state"])
        scope.errors = saved["errors"]
        scope.loops.update(saved["loops"])
        scope.meter.raise_to(usage_in(saved))


def _settings(value: Any) -> Any:
    """A definition's fields, less its functions and the conditions inside it.

    Defaults are left out too, so that a release may add a field without voiding stored checkpoints.
    """
    if isinstance(value, dict):
        return {key: _settings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_settings(item) for item in value]
    if hasattr(value, "_parts") and len(list(value._parts())) > 1:
        return None
    if hasattr(type(value), "model_fields"):
        fields = type(value).model_fields.items()
        given = {name: own for name, field in fields if not same(own := getattr(value, name), field.default)}
        return type(value).__name__, _settings(given)
    return value if isinstance(value, str | int | float) else None
