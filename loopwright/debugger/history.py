"""A run's records, sorted into steps, loops and iterations."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from loopwright.core.base.usage import Usage
from loopwright.core.journal.addresses import (
    AFTER,
    BEFORE,
    CHECKPOINT,
    FORK,
    STARTED,
    is_within,
    numbers_in,
    path_of,
    repeats_in,
)
from loopwright.core.journal.records import FAILURES, LEAF_KINDS, UNFINISHED, usage_in
from loopwright.core.journal.store import Record
from loopwright.debugger import waits
from loopwright.store.codec.plain import read

_READ = {*LEAF_KINDS, "start", "outline", "samples", "process", "turn", "end"}


@dataclass(slots=True)
class Step:
    """A leaf's outcome, or a failure."""

    record: Record
    value: dict[str, Any]
    error: str | None
    before: dict[str, tuple[str, Any]]
    """For each key of the state that it sets, who last set it, and to what."""

    @property
    def path(self) -> str:
        return path_of(self.record.address)

    @property
    def start(self) -> float:
        return max(self.record.at - self.record.seconds, 0.0)

    @property
    def is_timed(self) -> bool:
        return self.record.kind == "done" or self.record.seconds > 0

    @property
    def is_leftover(self) -> bool:
        """Whether it says only that a step began, or what a forgotten one spent."""
        return self.record.kind == UNFINISHED and not self.error


@dataclass(slots=True)
class Iteration:
    """`values` holds whichever of its `input` and `output` are known."""

    number: int
    steps: list[Step] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    stored: dict[str, Any] = field(default_factory=dict)
    """What each `output_key` held at its end, if that was noted."""
    metric: Any = None
    change: Any = None

    @property
    def failed(self) -> bool:
        return any(step.error for step in self.steps)

    @property
    def span(self) -> tuple[float, float] | None:
        """When it started and how long it took, if its first step was timed."""
        steps = [step for step in self.steps if not step.is_leftover]
        first = min(steps, key=lambda step: step.start, default=None)
        if first is None or not first.is_timed:
            return None
        return first.start, max(step.record.at for step in steps) - first.start


@dataclass(slots=True)
class Execution:
    """One execution of a loop."""

    address: str
    agent: str
    by_number: dict[int, Iteration] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)
    """The metric's `name`, and any `tolerance`, `method` and `mode`."""
    message: str = ""
    last_leaf: str | None = None
    """The agent whose output is the body's, if there is one."""
    has_items: bool = False
    output_keys: list[str] = field(default_factory=list)
    evidence: dict[str, Any] = field(default_factory=dict)
    """The latest that was recorded."""
    is_independent: bool = False
    """Whether its iterations are samples of one input."""
    length: int | None = None
    """How many iterations counted, if it has ended."""

    @property
    def label(self) -> str:
        """Its path, with the marks that tell it from another attempt or call there."""
        marks = repeats_in(self.address)
        return path_of(self.address) + (f" ({', '.join(marks)})" if marks else "")

    @property
    def iterations(self) -> list[Iteration]:
        return [self.by_number[number] for number in sorted(self.by_number)]

    def iteration(self, number: int) -> Iteration:
        return self.by_number.get(number) or self.by_number.setdefault(number, Iteration(number))


class History:
    """All that a report needs of a journal."""

    def __init__(self, records: Iterable[Record], *, compact: bool) -> None:
        self.start: dict[str, Any] = {}
        self.outline: list[list[Any]] = []
        self.steps: list[Step] = []
        self.turns: list[tuple[Record, dict[str, Any]]] = []
        self.waits: list[Record] = []
        self.process: list[list[float]] = []
        """Rows of the running time, the process's id, the time of day, seconds of CPU and bytes of memory."""
        self.spending: list[tuple[float, Usage]] = []
        """What was spent, and when."""
        self.is_partial = False
        """Whether records that a checkpoint covers have been deleted."""
        self._loops: dict[str, Execution] = {}
        self._written: dict[str, tuple[str, Any]] = {}
        for record in records:
            if compact and record.address.endswith(CHECKPOINT):
                self.is_partial = True
                self._spend(record, read(record.data)["snapshot"])
            self._take(record, read(record.data) if record.kind in _READ else None)
        self.spending.sort(key=lambda pair: pair[0])
        for step in self.steps:
            self._place(step)
        self._drop_echoes()
        for loop in self._loops.values():
            loop.by_number = {number: it for number, it in loop.by_number.items() if _began(loop, it)}
        self.loops = sorted((loop for loop in self._loops.values() if loop.by_number), key=_importance)
        """The outermost first, and of those the last."""
        for loop in self.loops:
            _infer_values(loop)

    def _take(self, record: Record, value: Any) -> None:
        kind, owner = record.kind, record.address.rpartition("/")[0]
        if kind == "outline":
            self.outline = value
        elif kind == "started" and any(node[:2] == [record.agent, "loop"] for node in self.outline):
            self._loop(record.address.removesuffix(STARTED), record)
        elif kind == "items" and record.address[-7:-6] != "/":
            self._loop(owner, record).has_items = True
        elif kind in waits.KINDS:
            self.waits.append(record)
        elif kind == "process":
            self.process.append([record.at, *value])
        elif not isinstance(value, dict):
            return
        elif kind == "start":
            self.start, self._written = value, {key: ("", held) for key, held in value["state"].items()}
        elif kind == "end":
            loop = self._loop(owner, record)
            loop.message, loop.length = value["reason"][1], value["iterations"]
            loop.evidence = value.get("evidence", {})
            loop.is_independent |= value.get("independent", False)
        elif kind == "turn":
            self.turns.append((record, value))
            turn = self._loop(owner.rpartition("/")[0], record).iteration(value["number"])
            turn.values["output"] = value["answer"] or "\n".join(seen["content"] for seen in value["observations"])
        elif kind == "samples":
            _take_samples(self._loop(owner, record), value)
        else:
            self._spend(record, value)
            before = self._write(record, value["state"]) if "state" in value else {}
            self.steps.append(Step(record, value, _error(value.get("error")), before))

    def _spend(self, record: Record, value: dict[str, Any]) -> None:
        if value.get("usage"):
            self.spending.append((record.at, usage_in(value)))

    def _loop(self, address: str, record: Record) -> Execution:
        return self._loops.get(address) or self._loops.setdefault(address, Execution(address, record.agent))

    def _write(self, record: Record, changes: dict[str, Any]) -> dict[str, tuple[str, Any]]:
        written = changes.get("set", {})
        before = {key: self._written[key] for key in written if key in self._written}
        self._written.update({key: (path_of(record.address), value) for key, value in written.items()})
        for key in (*changes.get("deleted", ()), *changes.get("appended", ())):
            self._written.pop(key, None)
        return before

    def _drop_echoes(self) -> None:
        """A fan-out records the failure of its branch too, and that is one error, not two."""
        failed = {step.path for step in self.steps if step.error}
        for step in self.steps:
            error = step.value.get("error")
            if isinstance(error, dict) and error["path"] != step.path and error["path"] in failed:
                step.error = None
        self.steps = [step for step in self.steps if step.error or step.record.kind not in FAILURES]

    def _place(self, step: Step) -> None:
        for address, number in numbers_in(step.record.address):
            sampler = self._loops.get(address.removesuffix(f"/{FORK}"))
            if loop := sampler if sampler and sampler.is_independent else self._loops.get(address):
                loop.iteration(number).steps.append(step)


def _take_samples(loop: Execution, batch: dict[str, Any]) -> None:
    loop.output_keys, loop.last_leaf = batch["keys"], batch["last_leaf"]
    loop.evidence, loop.is_independent = batch.get("evidence", {}), batch.get("independent", False)
    about, flat = batch.get("about", loop.about), batch.get("metrics", [])
    # A run may be resumed with another measure, and one curve must not join the two.
    has_new_metric, has_new_method = (about.get(key) != loop.about.get(key) for key in ("name", "method"))
    for iteration in loop.by_number.values() if has_new_metric or has_new_method else ():
        iteration.metric, iteration.change = None if has_new_metric else iteration.metric, None
    loop.about = about
    for number, metric, change in zip(flat[::3], flat[1::3], flat[2::3], strict=True):
        iteration = loop.iteration(number)
        iteration.metric, iteration.change = metric, change
    for number, *texts, state in batch["values"]:
        known = {name: read(text) for name, text in zip(("input", "output"), texts, strict=True) if text}
        loop.iteration(number).values.update(known)
        loop.iteration(number).stored = {key: read(text) for key, text in state.items() if text}


def _began(loop: Execution, iteration: Iteration) -> bool:
    """Not so if `while` turned it down, or if `retry_failed` took it back and kept only what it had spent."""
    if loop.is_independent and loop.length is not None and iteration.number >= loop.length:
        return False  # a sample past the stop
    if iteration.values or iteration.metric is not None:
        return True
    test = f"{loop.address}/{iteration.number}{BEFORE}"
    steps = [step for step in iteration.steps if not is_within(step.record.address, test)]
    return any(not step.is_leftover or ("starts" in step.value and not loop.message) for step in steps)


def _importance(loop: Execution) -> tuple[int, float]:
    steps = loop.by_number[max(loop.by_number)].steps
    return len(list(numbers_in(loop.address))), -steps[-1].record.at if steps else 0.0


def _error(error: Any) -> str | None:
    if isinstance(error, dict):
        return ": ".join(filter(None, [*error.get("kinds", ())[:1], error.get("message")])) or "failed"
    return None if error is None else str(error)


def _infer_values(loop: Execution) -> None:
    """Fill in the values that the loop left out because other records hold them."""
    iterations = loop.iterations
    for iteration, following in zip(iterations, [*iterations[1:], None], strict=True):
        after = f"{loop.address}/{iteration.number}/{AFTER}"
        body = [step for step in iteration.steps if not step.is_leftover and not is_within(step.record.address, after)]
        last = body[-1] if body and loop.last_leaf else None
        if last and last.record.kind == "done" and last.record.agent == loop.last_leaf:
            iteration.values.setdefault("output", last.value.get("output"))
        handed_on = "input" if last and last.record.kind == "passed_over" else "output"
        if (
            following
            and following.number == iteration.number + 1
            and not (loop.has_items or loop.is_independent)
            and handed_on in iteration.values
        ):
            following.values.setdefault("input", iteration.values[handed_on])
