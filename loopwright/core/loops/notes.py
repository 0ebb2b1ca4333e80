"""What a stored loop notes for reports alone: its metric, the values that no leaf records, memory and CPU.

No result depends on these notes. They are written in batches, and a replay makes again those that a crash or a fork
lost. So a batch also ends at each checkpoint, since no replay goes further back.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

from loopwright.core.base.errors import UnstorableValue
from loopwright.core.base.interrupts import LoopExit, Reason, StepFailed
from loopwright.core.execution.plan import Plan
from loopwright.core.execution.run import logger
from loopwright.core.journal.addresses import EXIT, PROCESS, SAMPLES
from loopwright.core.journal.journal import Journal
from loopwright.core.journal.shape_check import walk
from loopwright.core.journal.store import Record, encode_entry
from loopwright.core.loops.state import LoopState
from loopwright.core.runtime import engine
from loopwright.core.strategies.condition import Condition
from loopwright.core.strategies.selectors import label, select_number
from loopwright.core.values.copying import MISSING

_PERIOD = 0.05
"""The least seconds between two batches of one loop, and between two looks at the process."""
_VALUES_SHARE = 0.01
"""The share of a loop's time that may go on noting values, after its first iterations."""
_FIRST_ITERATIONS = 20
_LONGEST_VALUE = 20_000
_KEY = re.compile(r"(?!(input|loop)\b)[\w.]+")
"""A selector that gives the same value when it is read again after its iteration."""


class LoopNotes:
    """The notes of one execution of a loop."""

    def __init__(self, state: LoopState, journal: Journal) -> None:
        self._state = state
        self._journal = journal
        self._body: Plan | None = None
        best = state.rules.accumulator
        self._best: Any = (
            best if best and best.type == "best" and _KEY.fullmatch(str(getattr(best, "by", "?"))) else None
        )
        self._metrics: list[float | None] = []
        """Each iteration's number, metric and change, in one flat list because that is quick to encode."""
        self._values: list[list[Any]] = []
        self._first: int | None = None
        self._last = -1
        self._began = engine.now()
        self._due = min(self._began + _PERIOD, journal.process_due)
        self._values_cost = 0.0

    def _prepare_for(self, plan: Plan) -> None:
        state, body = self._state, plan.agent
        self._body = plan
        conditions = state.rules.simple_conditions()
        self._gauge = next((pair for pair in conditions if type(pair[0]).outlook is not Condition.outlook), None)
        is_own = not state.ctx._plan.is_user_composite  # a user's loop may give each iteration any body and input
        self._feeds_back = is_own and state.items is None and not (state.loop._is_independent or state.loop.accelerated)
        self._last_leaf = [*walk(body, state.ctx._agent_path, True)][-1][0] if is_own and _ends_in_leaf(body) else None
        self._keys = sorted(_output_keys(body))
        self._has_values = not plan.internal  # a tool loop's are in its turns
        has_unrecorded = self._has_values and (not self._feeds_back or self._last_leaf is None or self._keys)
        self._notes_each = bool(self._gauge or self._best or has_unrecorded)

    async def observe(self, body: Plan, iteration: Awaitable[object]) -> None:
        """Await one iteration, and take note of it."""
        if body is not self._body:
            self._prepare_for(body)
        loop = self._state.loop
        number, input, reported = loop.iteration, loop.input, loop._metric
        loop._metric = None  # to tell whether this iteration reports one
        try:
            await iteration
            if self._notes_each or not number or loop._metric is not None:
                self._note(number, input, MISSING if self._last_leaf else loop.output, self._figures)
        except LoopExit as leaving:
            # No condition has seen this iteration, and any leaf may have ended it.
            has_output = leaving.output is not None
            figures = self._figures if has_output and self._gauge is None else None
            self._note(number, input, leaving.output if has_output else MISSING, figures)
            raise
        except StepFailed:
            self._note(number, input, MISSING, None)
            raise
        finally:
            if loop._metric is None:
                loop._metric = reported
            if engine.now() >= self._due:
                self._tick(number)

    def _note(self, number: int, input: Any, output: Any, figures: Callable[[], Any] | None) -> None:
        state = self._state
        if state.scope.lane.live is None and self._was_noted(number):
            return
        if self._first is None:
            self._first = number
        self._last = number
        try:
            if figures is not None and (pair := figures()):
                self._metrics += number, *pair
        except Exception:  # a user's `outlook` may fail in any way, and a note is not worth a run
            logger.debug("%s has no metric to note", state.ctx.path, exc_info=True)
        if (number and self._feeds_back) or state.scope.run.inputs is None:
            input = MISSING  # it is the output before it, or is not to be kept
        if self._has_values and (input is not MISSING or output is not MISSING or self._keys):
            now = engine.now()
            if number < _FIRST_ITERATIONS or self._values_cost < (now - self._began) * _VALUES_SHARE:
                written = {key: self._encoded(state.loop.state.get(key, MISSING)) for key in self._keys}
                self._values.append([number, self._encoded(input), self._encoded(output), written])
                self._values_cost += engine.now() - now

    def _was_noted(self, number: int) -> bool:
        """Whether a stored batch covers this replayed iteration."""
        if number > self._last and (batch := self._journal.read(self._state.ctx, f"/{number}{SAMPLES}")):
            self.flush()
            self._last = batch.value["last"]
        return number <= self._last

    def _figures(self) -> tuple[float | None, float | None] | None:
        """The metric, and the change that a tolerance applies to."""
        loop = self._state.loop
        if self._gauge is None:
            metric = loop._metric if self._best is None else select_number(self._best.by, loop)
            return None if metric is None else (float(metric), None)
        condition, memory = self._gauge
        return condition._figures(memory, loop)

    def _encoded(self, value: Any) -> str | None:
        with contextlib.suppress(UnstorableValue):
            if value is not MISSING and len(text := encode_entry(self._journal.store, value)) <= _LONGEST_VALUE:
                return str(text)  # a sample only describes media, and does not hold them
        return None

    def _tick(self, number: int) -> None:
        """End the batch, and look at the process if no loop has lately. A long run needs fewer looks."""
        journal, scope, now = self._journal, self._state.scope, engine.now()
        self.flush()
        if now >= journal.process_due and scope.lane.live is not None:
            self._put(f"/{number}{PROCESS}", "process", _process_figures())
            journal.process_due = now + max(_PERIOD, min(scope.run.clock.elapsed / 4, 1))
        self._due = now + _PERIOD

    def flush(self) -> None:
        """Write what has been noted. The address is beside its first iteration's, not beneath it."""
        if self._metrics or self._values:
            batch: dict[str, Any] = {"last": self._last, "last_leaf": self._last_leaf}
            batch |= {"keys": self._keys, "values": self._values}
            if self._state.loop._is_independent:
                batch["independent"] = True
            if evidence := self._state.rules.evidence():
                batch["evidence"] = evidence
            measured = {"metrics": self._metrics, "about": self._about} if self._metrics else {}
            self._put(f"/{self._first}{SAMPLES}", "samples", batch | measured)
            self._metrics, self._values = [], []
        self._first = None

    def note_exit(self, reason: Reason) -> None:
        """Note how a step ended the loop, which then has no record of its end."""
        state = self._state
        if state.scope.lane.live is not None or not self._journal.has(state.ctx, EXIT):
            ending = {"iterations": state.loop.iteration, "reason": list(reason)}
            self._put(EXIT, "exit", ending | {"returned": state.returned_iteration()})

    def _put(self, suffix: str, kind: str, value: Any) -> None:
        # Not by `Journal.write`, whose counts space the checkpoints: where those fall must not depend on the clock.
        ctx, data = self._state.ctx, self._journal.store.encode(value)
        self._journal.log.put(
            Record(ctx._address + suffix, kind, ctx._agent_path, ctx._scope.run.clock.elapsed, 0, data)
        )

    @functools.cached_property
    def _about(self) -> dict[str, Any]:
        source = self._best if self._gauge is None else self._gauge[0]
        if getattr(source, "type", None) == "llm":
            return {"name": "judge's score", "mode": "max"}
        if isinstance(source, Condition) and source._voted_on() is not None:
            return {"name": "confidence", "mode": "max"}
        name = label(getattr(source, "metric", None) or getattr(source, "by", "metric"))
        settings = {key: getattr(source, key, None) for key in ("tolerance", "method", "mode")}
        if settings["mode"] is None and self._best is not None and self._best.by == name:
            settings["mode"] = self._best.mode
        return {"name": name} | {key: value for key, value in settings.items() if isinstance(value, str | float)}


def _ends_in_leaf(agent: Any) -> bool:
    """Whether the agent's output is always that of the last leaf that it ran."""
    if agent.output_mapping is not None or agent.fallback is not None:
        return False
    return bool(agent.leaf if (last := agent._last_step()) is None else _ends_in_leaf(last))


def _output_keys(agent: Any) -> set[str]:
    """The keys of the state that are written by `output_key`, and so are in no leaf's record."""
    keys, waiting = set(), [agent]
    while waiting:
        waiting += (agent := waiting.pop())._children()
        keys.add(agent.output_key)
    return keys - {None}


def _process_figures() -> list[float]:
    """The process's id, the time, its seconds of CPU, and its bytes of memory."""
    pid = os.getpid()
    return [pid, round(time.time(), 4), round(time.process_time(), 4), _process(pid).memory_info().rss]


@functools.cache
def _process(pid: int) -> Any:
    import psutil

    return psutil.Process(pid)
