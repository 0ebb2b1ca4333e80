"""The loop whose output is the agent's, the other rules that it could have, and their replay on one case."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from typing import Any

from loopwright.accumulators import Best, Vote
from loopwright.conditions import AllOf, AnyOf, Condition, Conditional, Consensus, Convergence, Fixed, LlmJudge, Plateau
from loopwright.core.api.agent import BaseAgent, source_of
from loopwright.core.base.errors import UsageError
from loopwright.core.definitions.definition import may_read
from loopwright.core.expressions.templates import render
from loopwright.core.loops.recording import Recording, Replay, Stop
from loopwright.core.strategies.condition import as_condition, parts_of
from loopwright.core.values.copying import MISSING, copy_value
from loopwright.core.values.fingerprint import fingerprint
from loopwright.evaluation.spelling import GAP, as_python, spell
from loopwright.workflows.loop import LoopAgent
from loopwright.workflows.sample import SampleAgent
from loopwright.workflows.sequential import SequentialAgent

_CONFIDENCES = (0.99, 0.98, 0.95, 0.9, 0.85, 0.8, 0.7)
_PATIENCES = (20, 12, 8, 5, 4, 3, 2, 1)
_LOOSENINGS = (3, 10, 30, 100, 1e3, 1e4)
_THRESHOLDS = (95, 90, 85, 80, 70, 60, 50)
_SHUFFLES = 8


class TunableLoop:
    """Raises `UsageError` unless `agent` is a loop, or a sequence that ends in one."""

    def __init__(self, agent: BaseAgent) -> None:
        spine: list[Any] = [agent]
        while type(spine[-1]).execute is SequentialAgent.execute:
            spine.append(spine[-1].steps[-1])
        self._loop, self._source = spine[-1], source_of(agent)
        self.path = "/".join(each.name for each in spine)
        self._mappings = [each.output_mapping for each in reversed(spine) if each.output_mapping is not None]
        if type(self._loop).execute not in (LoopAgent.execute, SampleAgent.execute):
            raise UsageError(
                f"the output comes from {self.path}, which is not a LoopAgent or a SampleAgent. Evaluate the loop "
                "itself, and let the scorer do what the later steps do"
            )
        if may_read(self._mappings, "state") or may_read(self._mappings, "input"):
            raise UsageError(f"an `output_mapping` of {self.path} reads more than `output`: let the scorer do its work")
        self._are_samples = isinstance(self._loop, SampleAgent)
        until, self.cap = self._loop.until, self._loop.max_iterations
        if isinstance(until, Fixed):
            self.cap, until = until.iterations if self.cap is None else min(self.cap, until.iterations), None
        self._own = self._replay(until)
        self._has_code = any(map(_is_code, parts_of(until)))
        others = () if self._has_code else self._first_rules() if until is None else _loosened(until)
        self.untils: list[Condition | None] = [until, *others]
        """Its own, and then the others that are tried by default."""
        self._replays = [self._replay(each) for each in self.untils[1:]]

    def describe(self) -> dict[str, Any]:
        """What tuning needs to know of the loop, as plain data."""
        untils, notes = [spell(until, self._source) for until in self.untils], []
        if self._has_code or GAP in untils[0]["yaml"]:
            untils[0] = spell(None, self._source)  # it is to stay as it is
        if self._has_code:
            notes.append("Only caps were tried, since `until` runs your own code. List conditions to try others.")
        if self._are_samples and (ahead := self._loop.concurrency - 1):
            notes.append(f"The costs leave out samples that start ahead of the stop: up to {ahead} in each run.")
        accumulator = as_python(self._own.accumulator, self._source)
        return {"untils": untils, "cap": self.cap, "accumulator": accumulator, "notes": notes}

    def listed(self, until: Any) -> tuple[Condition, dict[str, str], Replay]:
        """A condition that the user wants tried, checked as the loop would check it."""
        try:
            condition = self._loop.model_copy(update={"until": as_condition(until)}).until
        except ValueError as error:
            raise UsageError(f"{self.path} cannot take this `until`: {problem_in(error)}") from None
        if (replay := self._replay(condition)).accumulator != self._own.accumulator:
            raise UsageError(
                f"with {as_python(condition, self._source)} the loop would pick its output in another way than it did "
                "when it was scored. Give the loop an `accumulator`, such as Vote(answer), and evaluate it again"
            )
        return condition, spell(condition, self._source), replay

    def trace(self, outcome: dict[str, Any], seed: int) -> tuple[dict[str, Any], list[Any]]:
        """A case replayed under each rule, as plain data, and the distinct outputs that its `picks` point to.

        A pick of None is a failure, and -1 is the outcome that the case really had.
        """
        recording = outcome["recording"] or {"frames": [], "spent": {}, "went_on": True}
        frames, reason, outputs = recording["frames"], outcome["stop_reason"], _Outputs(self._mappings)
        own_reasons = {"max_iterations", "fixed", *(part.type for part in parts_of(self.untils[0]))}
        was_ended = not recording["went_on"] and outcome["status"] == "completed" and reason in own_reasons
        calls = [(index, spent) for index, frame in enumerate(frames) for _, spent in frame["calls"].values()]
        own = Stop(len(frames), was_ended and reason != "max_iterations", calls)
        # Samples that stopped on what they showed are not a fair draw, so only a full set is shuffled.
        may_shuffle = self._are_samples and was_ended and self.untils[0] is None
        orders, shuffler = [], random.Random(seed)
        for number in range(1 + _SHUFFLES * may_shuffle):
            order = shuffler.sample(range(len(frames)), len(frames)) if number else list(range(len(frames)))
            picks = [outputs.add(*result) for result in self._own.results(recording, order)] if frames else []
            stops = [own, *(self.stop(replay, outcome, order) for replay in self._replays)]
            if not number and frames and not recording["went_on"]:
                picks[-1] = -1
            orders.append({"frames": order, "picks": picks, "stops": list(map(list, stops))})
            if outputs.are_combined:  # every order would give new outputs to score
                break
        spending = {"before": recording["spent"], "usage": [frame["usage"] for frame in frames]}
        return {**spending, "could_go_on": was_ended, "orders": orders}, outputs.values

    @staticmethod
    def stop(replay: Replay, outcome: dict[str, Any], order: Sequence[int]) -> Stop:
        """Where a rule would have ended a case."""
        recording: Recording = outcome["recording"]
        return replay.stop(recording, order) if order else Stop(0, False, [])

    def _replay(self, until: Condition | None) -> Replay:
        independence: Any = {"concurrency": 1} if self._are_samples else {"over": self._loop.over}
        return Replay({"until": until, "accumulator": self._loop.accumulator, **independence})  # type: ignore[typeddict-item]

    def _first_rules(self) -> list[Condition]:
        """For a loop with no `until`, those that its accumulator suggests."""
        kept = self._own.accumulator
        if isinstance(kept, Vote) and (self._are_samples or self._loop.over is not None):
            return [Consensus(kept.answer, confidence=level) for level in _CONFIDENCES]
        if isinstance(kept, Best) and not (isinstance(kept.by, str) and "verdict" in kept.by):
            return [Plateau(kept.by, patience=count, mode=kept.mode) for count in _PATIENCES]
        return []


class _Outputs:
    """The distinct outputs that a case's loop could have given."""

    def __init__(self, mappings: list[Any]) -> None:
        self.values: list[Any] = []
        self.are_combined = False
        self._mappings = mappings
        self._by_frame: dict[int | None, int] = {}
        self._by_content: dict[str, int] = {}

    def add(self, frame: int | None, value: Any) -> int | None:
        if value is MISSING:
            return None
        self.are_combined |= frame is None
        if frame is None or frame not in self._by_frame:
            try:
                for mapping in self._mappings:
                    value = render(mapping, {"output": value})
            except Exception:  # as it would have failed the case
                return None
            self._by_frame[frame] = self._by_content.setdefault(fingerprint(value), len(self.values))
            if self._by_frame[frame] == len(self.values):
                self.values.append(copy_value(value))
        return self._by_frame[frame]


def problem_in(error: ValueError) -> str:
    """What is wrong with a definition, on one line."""
    found = [
        (*each["loc"][-1:], each["msg"].removeprefix("Value error, ")) for each in getattr(error, "errors", list)()
    ]
    return "; ".join(": ".join(map(str, each)) for each in found) or str(error)


def _is_code(part: Condition) -> bool:
    """Whether testing it might do anything at all, such as run a test suite."""
    is_function = isinstance(part, Conditional) and callable(part.test)
    return is_function or not type(part).__module__.startswith("loopwright.")


def _loosened(until: Any) -> Iterator[Condition]:
    """`until` with one setting changed so that it holds sooner. A stricter one would run past the recording."""
    changes: list[dict[str, Any]] = []
    if isinstance(until, AnyOf | AllOf):
        for index, member in enumerate(members := list(until.conditions)):
            changes += [{"conditions": [*members[:index], each, *members[index + 1 :]]} for each in _loosened(member)]
    elif isinstance(until, Consensus):
        changes = [{"confidence": level} for level in _CONFIDENCES if level < until.confidence]
    elif isinstance(until, Plateau):
        changes = [{"patience": count} for count in _PATIENCES if count < until.patience]
    elif isinstance(until, Convergence) and until.tolerance:
        changes = [{"tolerance": float(f"{until.tolerance * factor:.3g}")} for factor in _LOOSENINGS]
    elif isinstance(until, LlmJudge) and until.threshold:
        changes = [{"threshold": level} for level in (*_THRESHOLDS, None) if (level or 0) < until.threshold]
    return (until.model_copy(update=change) for change in changes)
