"""A run's records, sorted into steps, loops and iterations."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from loopwright.core.context import path_of
from loopwright.core.journal import FAILURES, LEAF_KINDS
from loopwright.core.store import Record
from loopwright.debugger.reading import read

_NUMBER = re.compile(r"/(\d+)(?=[/@]|$)")
_READ = {*LEAF_KINDS, "start", "outline", "samples", "turn", "end"}


@dataclass(slots=True)
class Step:
    """A leaf's outcome, or a failure."""

    record: Record
    value: dict[str, Any]
    error: str | None
    before: dict[str, Any]
    """What was last written to each key of the state that it sets."""

    @property
    def path(self) -> str:
        return path_of(self.record.address)

    @property
    def start(self) -> float:
        return max(self.record.at - self.record.seconds, 0.0)

    @property
    def tokens(self) -> int:
        usage = self.value.get("usage") or {}
        return int(usage.get("input_tokens", 0) + usage.get("output_tokens", 0))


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
    def span(self) -> tuple[float, float]:
        """When it started, and how long it took."""
        start = min((step.start for step in self.steps), default=0.0)
        return start, max((step.record.at for step in self.steps), default=0.0) - start


@dataclass(slots=True)
class Execution:
    """One execution of a loop."""

    address: str
    agent: str
    by_number: dict[int, Iteration] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)
    """The metric's `name`, and any `tolerance`, `method` and `mode`."""
    message: str = ""
    ends_in_leaf: bool = False
    has_items: bool = False
    output_keys: list[str] = field(default_factory=list)
    last_noted: int = -1
    """The last iteration that the loop itself saw to its end."""

    @property
    def iterations(self) -> list[Iteration]:
        return [self.by_number[number] for number in sorted(self.by_number)]

    def iteration(self, number: int) -> Iteration:
        return self.by_number.get(number) or self.by_number.setdefault(number, Iteration(number))


class History:
    """All that a report needs of a journal."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.start: dict[str, Any] = {}
        self.outline: list[list[Any]] = []
        self.steps: list[Step] = []
        self.turns: list[tuple[Record, dict[str, Any]]] = []
        self.process: list[list[float]] = []
        """Rows of the running time, the process's id, the time of day, seconds of CPU and bytes of memory."""
        self._loops: dict[str, Execution] = {}
        self._written: dict[str, Any] = {}
        for record in records:
            self._take(record, read(record.data) if record.kind in _READ else None)
        for step in self.steps:
            self._place(step)
        self._drop_echoes()
        self.loops = sorted((loop for loop in self._loops.values() if loop.by_number), key=_importance)
        """The outermost first, and of those the last."""
        for loop in self.loops:
            _infer_values(loop)

    def _take(self, record: Record, value: Any) -> None:
        kind, owner = record.kind, record.address.rpartition("/")[0]
        if kind == "outline":
            self.outline = value
        elif kind == "started" and any(node[:2] == [record.agent, "loop"] for node in self.outline):
            self._loop(record.address.removesuffix("@started"), record)
        elif kind == "items" and record.address[-7:-6] != "/":
            self._loop(owner, record).has_items = True
        elif not isinstance(value, dict):
            return
        elif kind == "start":
            self.start, self._written = value, dict(value["state"])
        elif kind == "end":
            self._loop(owner, record).message = value["reason"][1]
        elif kind == "turn":
            self.turns.append((record, value))
            turn = self._loop(owner.rpartition("/")[0], record).iteration(value["number"])
            turn.values["output"] = value["answer"] or "\n".join(seen["content"] for seen in value["observations"])
        elif kind == "samples":
            self._take_samples(self._loop(owner, record), record, value)
        else:
            self.steps.append(Step(record, value, _error(value.get("error")), self._write(value.get("state", {}))))

    def _loop(self, address: str, record: Record) -> Execution:
        return self._loops.get(address) or self._loops.setdefault(address, Execution(address, record.agent))

    def _take_samples(self, loop: Execution, record: Record, batch: dict[str, Any]) -> None:
        loop.last_noted = int(record.address.rpartition("/")[2].removesuffix("@samples"))
        loop.output_keys = batch["keys"]
        loop.about = batch.get("about", loop.about)
        loop.ends_in_leaf = loop.ends_in_leaf or batch.get("ends_in_leaf", False)
        for number, metric, *change in batch.get("metrics", ()):
            iteration = loop.iteration(number)
            iteration.metric, iteration.change = metric, change[0] if change else None
        for number, *texts, state in batch.get("values", ()):
            known = {name: read(text) for name, text in zip(("input", "output"), texts, strict=True) if text}
            loop.iteration(number).values.update(known)
            loop.iteration(number).stored = {key: read(text) for key, text in state.items() if text}
        if "process" in batch:
            self.process.append([record.at, *batch["process"]])

    def _write(self, changes: dict[str, Any]) -> dict[str, Any]:
        written = changes.get("set", {})
        before = {key: self._written[key] for key in written if key in self._written}
        self._written.update(written)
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
        address = step.record.address
        for match in _NUMBER.finditer(address):
            if loop := self._loops.get(address[: match.start()]):
                loop.iteration(int(match[1])).steps.append(step)


def _importance(loop: Execution) -> tuple[int, float]:
    steps = loop.by_number[max(loop.by_number)].steps
    return len(_NUMBER.findall(loop.address)), -steps[-1].record.at if steps else 0.0


def _error(error: Any) -> str | None:
    if isinstance(error, dict):
        return ": ".join(filter(None, [*error.get("kinds", ())[:1], error.get("message")])) or "failed"
    return None if error is None else str(error)


def _infer_values(loop: Execution) -> None:
    """Fill in the values that the loop left out because other records hold them."""
    iterations = loop.iterations
    for iteration, following in zip(iterations, [*iterations[1:], None], strict=True):
        own = f"{loop.address}/{iteration.number}/"
        body = [
            s for s in iteration.steps if s.record.address.startswith(own) and own + "@after" not in s.record.address
        ]
        was_passed_over = bool(body) and body[-1].record.kind == "passed_over"
        is_whole = following is not None or bool(loop.message) or iteration.number <= loop.last_noted
        if loop.ends_in_leaf and body and body[-1].record.kind == "done" and is_whole:
            iteration.values.setdefault("output", body[-1].value.get("output"))
        handed_on = "input" if was_passed_over and loop.ends_in_leaf else "output"
        if (
            following
            and following.number == iteration.number + 1
            and not loop.has_items
            and handed_on in iteration.values
        ):
            following.values.setdefault("input", iteration.values[handed_on])
