"""What one execution of a loop holds: its scope, its guards and its outputs so far."""

from __future__ import annotations

import math
from typing import Any

from loopwright.core.base.events import Progress
from loopwright.core.base.interrupts import Reason
from loopwright.core.base.results import LoopResult
from loopwright.core.base.usage import UsageMeter
from loopwright.core.execution import guard_enforcement
from loopwright.core.execution.call import Call
from loopwright.core.execution.items import Items
from loopwright.core.execution.loop_frame import LoopFrame
from loopwright.core.execution.scope import Scope
from loopwright.core.loops.options import IterateOptions
from loopwright.core.loops.rules import Rules
from loopwright.core.runtime.timer import Timer
from loopwright.core.strategies.guard import Guard
from loopwright.core.strategies.max_iterations import MaxIterations
from loopwright.core.values.copying import MISSING, copy_if_possible, copy_value

DEFAULT_LIMIT = 1000


class LoopState:
    """A running loop's data, which its history and its notes read."""

    def __init__(self, caller: Call, input: Any, options: IterateOptions) -> None:
        self.options = options
        self.outer = outer = caller._scope
        self.items = None if (over := options.get("over")) is None else Items.of(over, input, caller)
        self.rules = Rules(options)
        self.memory = options.get("memory", {})
        self.has_output = False
        self.value = input
        """The coming iteration's input, which the body will own."""
        self.without_output = range(0)
        """The latest iterations in a row that failed, were dropped or left the loop with no output."""
        self.stage: str | None = None
        self.final_evidence: dict[str, Any] | None = None
        """Known once the loop has ended. A replay takes it from the record, as it does the reason."""

        journal, guards = outer.run.journal, self._choose_guards()
        self.keeps = caller._plan.agent._looks_back or journal is not None or bool(outer.watches)
        """Whether an output must be copied, since something may read it after the next iteration has changed it."""
        self.keeps = self.keeps or any(not isinstance(guard, MaxIterations) for guard in guards)
        # A checkpoint holds the loop's own effects, so in a stored run they are kept apart until the loop ends.
        own = outer if journal is None else outer.isolated()
        self.scope = own.but(meter=UsageMeter(outer.meter), loop_guards=())
        self.ctx = caller._active = caller._subcall("", self.scope)
        self.ctx._so_far = lambda: copy_if_possible(self.provisional()) if self.has_output else MISSING
        elapsed = guard_enforcement.elapsed_before(self.ctx)
        # With `over` the body never gets the input, which may be a stream that cannot be copied.
        initial = copy_value(input) if self.keeps and self.items is None else input
        self.loop = LoopFrame(self.ctx, initial, Timer(elapsed), self.accumulated)
        self.loop.params, self.loop._unmet = copy_value(dict(options.get("params", {}))), self.unmet
        self.loop._holds_a_vote = self.rules.holds_a_vote
        self.scope.timers += (self.loop._timer,)
        self.scope.loop = outer.loop if options.get("hidden") else self.loop
        self.watches = guard_enforcement.start_watches(self.ctx, guards, elapsed, self.loop)
        self.counters = [watch for watch in self.watches if watch.guard.per_iteration]
        self._held: tuple[Scope, int, Any, bool] | None = None
        """An iteration that a guard may yet cut short: its effects, and what the loop knew before it."""

    def _choose_guards(self) -> list[Guard]:
        guards = self.options.get("guards", list)(list(self.outer.loop_guards))
        if (limit := self.options.get("max_iterations")) is not None:
            guards.insert(0, MaxIterations(limit, action="exit"))
        self.chosen_limits = [*guards[: limit is not None], *self.outer.loop_guards]
        """The guards that a user set. Only their limits say when the loop will end."""
        around = [*guards, *(watch.guard for watch in self.outer.watches)]
        limited = any(guard._iteration_limit() is not None or guard._time_limit() for guard in around)
        if not (limited or self.rules.bound is not None or (self.items is not None and self.items.size is not None)):
            guards.append(MaxIterations(DEFAULT_LIMIT))
        return guards

    def iteration_limit(self, *, only_chosen: bool = False) -> int | None:
        """The most iterations that `until` and the guards allow now."""
        watches = [watch for watch in self.counters if not only_chosen or watch.guard in self.chosen_limits]
        limits = [limit * watch.allowances for watch in watches if (limit := watch.guard._iteration_limit())]
        return min(limits if self.rules.bound is None else [*limits, self.rules.bound], default=None)

    async def take_items(self, items: Items) -> list[Any]:
        """Make the next item or batch the coming iteration's input. Return its items, which are none at the end."""
        loop, batch_size = self.loop, self.options.get("batch_size")
        size = loop.params.get("batch_size", batch_size)
        if batch_size is None:
            if size is not None:
                raise ValueError(
                    "params['batch_size'] resizes the batches of `over`, but this loop takes single items: "
                    "give the loop a `batch_size`, or give the param another name"
                )
        elif size is None or not hasattr(size, "__index__") or size < 1:
            raise ValueError(f"params['batch_size'] must be a whole number from 1, not {size!r}")
        if taken := await items.take(size or 1):
            loop.input = taken if size else taken[0]
            self.value = copy_value(loop.input) if self.keeps else loop.input
        return taken

    def hold_effects(self) -> None:
        """Keep the coming iteration's effects apart, until `settle` takes them or rolls them back."""
        loop = self.loop
        self._held = self.scope.isolated(), loop.iteration, loop.output, self.has_output
        if not loop._is_independent:  # a sample's are apart already
            loop._scope = self._held[0]

    def settle(self, *, roll_back: bool = False) -> None:
        if self._held is None:
            return
        if roll_back:
            _, self.loop.iteration, self.loop.output, self.has_output = self._held
        else:
            self.scope.absorb(self._held[0])
        if self.loop._scope is self._held[0]:
            self.loop._scope = self.scope
        self._held = None

    def finish(self, reason: Reason | None, output: Any) -> Any:
        """Hand the loop's effects on, however it ended, and return its output."""
        self.settle()
        loop, plan = self.loop, self.ctx._plan
        # The output goes on to a step that may change it, so the result keeps a copy.
        last = loop.output
        if self.keeps:
            accumulated = output if self.rules.accumulator is None else copy_if_possible(output)
            output = copy_if_possible(output)
        else:
            is_root = self.ctx._agent_path == plan.name and plan.agent.output_mapping is None
            accumulated = output if is_root else copy_if_possible(output)
            last = accumulated if self.has_output else None
        kind, message = reason or (None, "")
        if (evidence := self.final_evidence) is None:
            evidence = self.final_evidence = self.rules.evidence()
        result = LoopResult(
            loop.iteration, kind, message, last, accumulated, loop._depth, loop.usage, evidence=evidence
        )
        summary = self.options.get("summary")
        self.scope.note_loop(self.ctx._agent_path, result if summary is None else summary(result))
        if self.scope.run.journal is not None:
            self.outer.absorb(self.scope)
        if reason is not None:
            self.scope.run.telemetry.loop_ended(loop.iteration, reason.type, evidence)
        return output

    def accumulated(self) -> Any:
        """What the loop would return if it ended now."""
        if "output" in self.options:
            return self.options["output"]()
        last, rules = self.loop.output if self.has_output else self.loop.initial, self.rules
        return last if rules.accumulator is None else rules.accumulator._result(rules.total, last)

    def note_no_output(self, number: int) -> None:
        streak = self.without_output
        self.without_output = range(streak.start if streak.stop == number else number, number + 1)

    def returned_iteration(self) -> int | None:
        """The iteration that the loop's output was picked from, if it is known to be one iteration's."""
        if not self.has_output or "output" in self.options:
            return None
        last, accumulator = self.loop.iteration - 1, self.rules.accumulator
        last = self.without_output.start - 1 if last in self.without_output else last
        if accumulator is None:
            return last
        methods = type(accumulator).accumulate, type(accumulator).finalize
        is_built_in = all(method.__module__.startswith("loopwright.") for method in methods)
        return accumulator._source_iteration(self.rules.total, last) if is_built_in else None

    def provisional(self) -> Any:
        """The output of an interrupted loop. An error from finalizing early must not hide why it ended."""
        try:
            return self.accumulated()
        except Exception:
            return None

    def unmet(self) -> str:
        """Why the loop's own conditions and items would have gone on."""
        loop, rules, sentences = self.loop, self.rules, []
        if rules.until is not None and self.has_output:
            sentences.append(rules.until.explain(rules.memories["until"], loop, False))
        elif rules.until is not None and loop.iteration:
            sentences.append("No iteration succeeded.")
        if rules.while_ is not None:
            sentences.append(rules.while_.explain(rules.memories["while"], loop, True))
        if self.items is not None and self.items.size is not None:
            sentences.append(f"Some of the {self.items.size:,} items were not reached.")
        return " ".join(sentences)

    def progress(self, *, replayed: bool = False) -> Progress:
        """The event for the iteration that has just finished."""
        loop, done, items, rules = self.loop, self.loop.iteration, self.items, self.rules
        limits = [self.iteration_limit(only_chosen=True)]
        if items is not None and items.size is not None:
            size = loop.params.get("batch_size", self.options.get("batch_size"))
            limits.append(done + math.ceil((items.size - items.taken) / (size if size and size > 0 else 1)))
        total = min((limit for limit in limits if limit is not None), default=None)
        outlooks = [condition.outlook(rules.memories[name]) for name, condition in rules.conditions.items()]
        metric = next((m for m in (loop._metric, *(outlook.metric for outlook in outlooks)) if m is not None), None)
        estimates = [outlook.remaining for outlook in outlooks] + [None if total is None else max(total - done, 0)]
        remaining = min((estimate for estimate in estimates if estimate is not None), default=None)
        elapsed, stage, evidence = loop.elapsed, loop._stage or self.stage, rules.evidence()
        eta = None if remaining is None else remaining * elapsed / done
        return Progress(self.ctx.path, done, total, metric, stage, elapsed, eta, evidence=evidence, replayed=replayed)
