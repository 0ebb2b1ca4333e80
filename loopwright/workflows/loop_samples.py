"""What a stored loop notes for reports alone: its metric, the values that no leaf records, memory and CPU.

No result depends on these notes. They are written in batches, so a crash or a fork may lose the last moment's.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

from loopwright.accumulators import Best
from loopwright.conditions import Condition, Convergence, LlmJudge
from loopwright.core import engine
from loopwright.core.errors import UnstorableValue
from loopwright.core.journal import Journal
from loopwright.core.run import logger
from loopwright.core.selectors import label, select_number
from loopwright.core.signals import LoopExit, Reason, StepFailed
from loopwright.core.values import MISSING
from loopwright.workflows.sequential import SequentialAgent

if TYPE_CHECKING:
    from loopwright.workflows.loop_run import LoopRun

Iterate = Callable[[], Awaitable[Reason | None]]

_PERIOD = 0.05
"""The least seconds between two batches of one loop, and between two looks at the process."""
_VALUES_SHARE = 0.01
"""The share of a loop's time that may go on noting values, after its first iterations."""
_FIRST_ITERATIONS = 20
_LONGEST_VALUE = 20_000
_KEY = re.compile(r"(?!(input|loop)\b)[\w.]+")
"""A selector that gives the same value when it is read again after its iteration."""


class LoopSamples:
    """The notes of one execution of a loop."""

    def __init__(self, run: LoopRun, journal: Journal, iterate: Iterate) -> None:
        self._run = run
        self._journal = journal
        self._iterate = iterate
        self._gauge = next((pair for pair in _conditions(run) if type(pair[0]).outlook is not Condition.outlook), None)
        best = run.accumulator
        self._best = best if isinstance(best, Best) and isinstance(best.by, str) and _KEY.fullmatch(best.by) else None
        self._has_values = not run._body.internal  # a tool loop's are in its turns
        self._ends_in_leaf = _ends_in_leaf(run.agent.body)
        self._keys = sorted(_output_keys(run.agent.body))
        self._converges = self._gauge is not None and isinstance(self._gauge[0], Convergence)
        self._metrics: list[list[Any]] = []
        self._values: list[list[Any]] = []
        self._last: int | None = None
        self._began = engine.now()
        self._due = self._began + _PERIOD
        self._values_cost = 0.0

    async def iterate(self) -> Reason | None:
        """Run one iteration, and take note of it."""
        loop = self._run.loop
        number, input = loop.iteration, loop.input
        try:
            reason = await self._iterate()
        except (StepFailed, LoopExit) as ending:
            output = ending.output if isinstance(ending, LoopExit) else MISSING
            self._note(number, input, output, whole=False)
            raise
        self._note(number, input, loop.output, whole=True)
        return reason

    def _note(self, number: int, input: Any, output: Any, *, whole: bool) -> None:
        run, now = self._run, engine.now()
        if run.scope.lane.live is None:  # it was replayed, and noted when it ran
            return
        self._last = number
        try:
            if whole and (figures := self._figures()):
                self._metrics.append([number, *figures])
        except Exception:  # a user's `outlook` may fail in any way, and a note is not worth a run
            logger.debug("%s has no metric to note", run.ctx.path, exc_info=True)
        # Any other input is the output before it, and any other output is in its leaf's record.
        input = input if number == 0 or run.items is not None else MISSING
        output = MISSING if self._ends_in_leaf else output
        is_news = self._has_values and (input is not MISSING or output is not MISSING or self._keys)
        if is_news and (number < _FIRST_ITERATIONS or self._values_cost < (now - self._began) * _VALUES_SHARE):
            state = {key: self._encoded(run.loop.state.get(key, MISSING)) for key in self._keys}
            self._values.append([number, self._encoded(input), self._encoded(output), state])
            self._values_cost += engine.now() - now
        if now >= self._due:
            self.flush()

    def _figures(self) -> list[float | None]:
        """The metric, and the change that a tolerance applies to."""
        loop = self._run.loop
        if self._gauge is None:
            metric = loop._metric if self._best is None else select_number(self._best.by, loop)
            return [] if metric is None else [float(metric)]
        condition, memory = self._gauge
        if self._converges:
            last, changes = memory["values"] and memory["values"][-1], memory["changes"]
            return [float(last) if isinstance(last, int | float) else None, float(changes[-1]) if changes else None]
        if condition.type == LlmJudge.type and memory["at"] != loop.iteration:
            return []
        metric = condition.outlook(memory).metric
        return [] if metric is None else [float(metric)]

    def _encoded(self, value: Any) -> str | None:
        with contextlib.suppress(UnstorableValue):
            if value is not MISSING and len(text := self._journal.store.encode(value)) <= _LONGEST_VALUE:
                return text
        return None

    def flush(self) -> None:
        """Write what has been noted. The address is beside its last iteration's, not beneath it."""
        if self._last is None:
            return
        journal, now = self._journal, engine.now()
        batch: dict[str, Any] = {"values": self._values} if self._values else {}
        if self._metrics:
            batch |= {"metrics": self._metrics, "about": self._about()}
        if now >= journal.process_due:
            batch["process"], journal.process_due = _process(), now + _PERIOD
        if batch:
            journal.write(
                self._run.ctx,
                f"/{self._last}@samples",
                "samples",
                batch | {"ends_in_leaf": self._ends_in_leaf, "keys": self._keys},
            )
        self._metrics, self._values, self._last, self._due = [], [], None, now + _PERIOD

    def _about(self) -> dict[str, Any]:
        source = self._best if self._gauge is None else self._gauge[0]
        if isinstance(source, LlmJudge):
            return {"name": "the judge's score", "mode": "max"}
        about = {"name": label(getattr(source, "metric", None) or getattr(source, "by", "metric"))}
        settings = {name: getattr(source, name, None) for name in ("tolerance", "method", "mode")}
        return about | {name: value for name, value in settings.items() if isinstance(value, str | float)}


def _conditions(run: LoopRun) -> Iterator[tuple[Condition, Any]]:
    """The loop's simple conditions, each with its memory."""
    waiting: list[tuple[Any, Any]] = [(run.until, run.memory.get("until")), (run.while_, run.memory.get("while"))]
    while waiting:
        condition, memory = waiting.pop(0)
        if hasattr(condition, "_inner"):
            waiting[:0] = zip(condition._inner, memory["members"], strict=True)
        elif condition is not None:
            yield condition, memory


def _ends_in_leaf(agent: Any) -> bool:
    """Whether the agent's output is always that of the last leaf that it ran."""
    if agent.output_mapping is not None or agent.fallback is not None:
        return False
    return bool(agent.steps and _ends_in_leaf(agent.steps[-1]) if type(agent) is SequentialAgent else agent.leaf)


def _output_keys(agent: Any) -> set[str]:
    """The keys of the state that are written by `output_key`, and so are in no leaf's record."""
    keys, waiting = set(), [agent]
    while waiting:
        waiting += (agent := waiting.pop())._children()
        keys.add(agent.output_key)
    return keys - {None}


def _process() -> list[float]:
    """The process's id, the time, its seconds of CPU, and its bytes of memory."""
    import psutil

    process = psutil.Process()
    return [process.pid, round(time.time(), 4), round(time.process_time(), 4), process.memory_info().rss]
