"""What an evaluation found, and the comparison of two."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy

from loopwright.core.base.errors import UsageError, hint
from loopwright.core.base.usage import NO_USAGE, Usage
from loopwright.core.values.conversion import to_text
from loopwright.core.values.copying import MISSING
from loopwright.evaluation import tuning
from loopwright.evaluation.intervals import Score, mean_difference, mean_score
from loopwright.evaluation.scorers import kind_of
from loopwright.evaluation.tunable import TunableLoop

_LISTED = 10
_GAP = re.compile(r"|null|nan|#?n/a|#[\w/]+[!?]")


@dataclass(frozen=True, slots=True)
class CaseResult:
    """One run of a case. `index` and `repeat` count from 0, and `path` is where its steps lie in the evaluation's run.

    `status` is `completed`, or says why it scored 0: `failed`, `stopped` or `paused`, `unscored` if a scorer failed,
    or `unfinished` if the evaluation ended first.
    """

    index: int
    repeat: int
    name: str
    path: str
    input: Any
    expected: Any
    output: Any
    status: str
    stop_reason: str | None
    message: str
    iterations: int
    scores: dict[str, float]
    usage: Usage
    seconds: float


@dataclass(frozen=True, slots=True)
class CurvePoint:
    """The scores, and a case's mean cost, had the loop been capped at `iteration`. `running` runs got that far."""

    iteration: int
    scores: dict[str, Score]
    tokens: float
    usd: float | None
    running: int


@dataclass(frozen=True, slots=True)
class Comparison:
    """One report's mean score less another's, case by case, with its 95% interval."""

    scorer: str
    difference: float
    interval: tuple[float, float]
    verdict: Literal["better", "worse", "unclear"]

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.scorer}: {self.verdict}, by {self.difference:+.3f} (95% interval {low:+.3f} to {high:+.3f})"


@dataclass(frozen=True)
class EvaluationReport:
    """An agent's scores on some cases. Print it for a summary.

    Unless `complete`, some cases were not run or not scored. They count as 0, and `message` says how to finish.
    `usage` is what the agent spent, and `scoring_usage` what judges spent on scoring it.
    """

    run_id: str
    complete: bool
    message: str
    scores: dict[str, Score]
    usage: Usage
    scoring_usage: Usage
    notes: list[str]
    cases: list[CaseResult] = field(repr=False)
    plan: dict[str, Any] = field(repr=False)
    """What was evaluated, as plain data. Its keys are internal."""
    _rows: list[dict[str, Any]] = field(repr=False)
    _loop: TunableLoop | None = field(repr=False)

    @property
    def failures(self) -> list[CaseResult]:
        """The cases whose status is not `completed`."""
        return [case for case in self.cases if case.status != "completed"]

    @cached_property
    def by_iteration(self) -> list[CurvePoint]:
        """The score and the cost had the loop stopped at each iteration, with its accumulator applied."""
        names, caps = self._require_traces()["scorers"], range(1, self._longest() + 1)
        own = [[row["trace"]["orders"][0]["stops"][:1]] for row in self._rows]
        tables = {name: self._outcomes(own, caps, name, "tokens") for name in names}
        tokens, usd = (t[1].mean(axis=0)[0] for t in (tables[names[0]], self._outcomes(own, caps, names[0], "usd")))
        return [
            CurvePoint(
                cap,
                {name: mean_score(scores[:, 0, cap - 1]) for name, (scores, _) in tables.items()},
                float(tokens[cap - 1]),
                None if self.usage.usd is None else float(usd[cap - 1]),
                sum(row["iterations"] >= cap for row in self._rows),
            )
            for cap in caps
        ]

    def tune(
        self,
        max_loss: float = 0.01,
        *,
        until: Sequence[Any] | None = None,
        max_iterations: Iterable[int] | None = None,
        scorer: str | None = None,
        cost: Literal["usd", "tokens", "model_calls", "iterations"] | None = None,
        shuffle: bool = True,
    ) -> tuning.Advice:
        """The cheapest stopping rule that loses at most `max_loss` of the first `scorer`. No step or model is called.

        `until` and `max_iterations` list what to try, by default looser settings and lower caps. `cost` is by default
        the first unit that was measured. With `shuffle`, a full set of samples is replayed in several orders.
        """
        loop = self._require_traces()
        scorer, unit = _chosen(scorer, loop["scorers"]), self._unit(cost)
        if isinstance(max_loss, bool) or not isinstance(max_loss, int | float) or not 0 <= max_loss < 1:
            raise UsageError(f"max_loss is a share of the score from 0 to below 1, such as 0.01, not {max_loss!r}")
        caps = tuning.default_caps(loop["cap"], self._longest())
        if max_iterations is not None:
            caps = [loop["cap"], *sorted(_caps(max_iterations) - {loop["cap"]}, reverse=True)]
        orders = [row["trace"]["orders"][: None if shuffle else 1] for row in self._rows]
        untils, stops = self._rules(loop, until, orders)
        scores, costs = self._outcomes(stops, caps, scorer, unit)
        notes = list(loop["notes"])
        for index, (_, text) in enumerate(untils):
            if (past := numpy.isnan(scores[:, index])).any():
                problem = next((own[index][3] for case in stops for own in case if own[index][3]), None)
                limit = max((cap or 0 for cap, out in zip(caps, past.any(axis=0), strict=True) if not out), default=0)
                notes.append(
                    f"{text['python'].removeprefix('until=').removesuffix(', ') or 'The current rule'} would have run "
                    f"past the recording in {past.any(axis=1).sum():,} of {len(past):,} cases"
                    f"{f' ({problem})' if problem else ''}, so it was "
                    + (f"tried only with caps up to {limit:,}." if limit else "not tried.")
                )
        return tuning.advise(untils, caps, scores, costs, max_loss=max_loss, unit=unit, notes=notes)

    def __str__(self) -> str:
        scores = [f"{name}: {score}" for name, score in self.scores.items()]
        failures = [f"Case {case.name} {case.status}: {case.message[:200]}" for case in self.failures]
        more = [f"and {len(failures) - _LISTED:,} more"] * (len(failures) > _LISTED)
        return "\n".join([self.message, *scores, *failures[:_LISTED], *more, *self.notes])

    def _require_traces(self) -> dict[str, Any]:
        problem = self.plan["no_loop"] or (not self.complete and f"the evaluation is not complete. {self.message}")
        problem = problem or next((row["trace_error"] for row in self._rows if row.get("trace_error")), None)
        if problem or not self._longest():
            raise UsageError(f"there is no curve, and nothing to tune: {problem or 'no case finished an iteration'}")
        return self.plan["loop"]  # type: ignore[no-any-return]

    def _longest(self) -> int:
        return max(row["iterations"] if row["recording"] else 0 for row in self._rows)

    def _unit(self, cost: str | None) -> str:
        measured = [unit for unit in tuning.UNITS if getattr(self.usage, unit, True)]
        if cost is not None and cost not in measured:
            raise UsageError(f"this evaluation has no cost in {cost!r}.{hint(str(cost), measured)}")
        return cost or measured[0]

    def _rules(self, loop: dict[str, Any], listed: Any, orders: list[Any]) -> tuple[list[Any], list[Any]]:
        """Each `until` with its text, and their stops by case and order."""
        described = {} if self._loop is None else self._loop.describe()
        objects = self._loop.untils if self._loop and described["untils"] == loop["untils"] else None
        untils = [(objects[index] if objects else MISSING, text) for index, text in enumerate(loop["untils"])]
        if listed is None:
            return untils, [[order["stops"] for order in own] for own in orders]
        if self._loop is None or described["accumulator"] != loop["accumulator"]:
            raise UsageError(
                "to try your own conditions, give load_report the `agent`, with the accumulator that it had"
            )
        tried = [self._loop.listed(each) for each in (listed if isinstance(listed, list | tuple) else [listed])]
        stops = [
            [[o["stops"][0], *(self._loop.stop(replay, row, o["frames"]) for *_, replay in tried)] for o in own]
            for row, own in zip(self._rows, orders, strict=True)
        ]
        return [untils[0], *(each[:2] for each in tried)], stops

    def _outcomes(self, stops: list[Any], caps: Sequence[int | None], scorer: str, unit: str) -> Any:
        each = [tuning.outcomes(row, own, caps, scorer, unit) for row, own in zip(self._rows, stops, strict=True)]
        return tuple(_by_case(table, self.plan) for table in zip(*each, strict=True))


def build_report(
    run_id: str, ending: str, start: dict[str, Any], rows: dict[int, dict[str, Any]], loop: TunableLoop | None
) -> EvaluationReport:
    """The report on a run that began with `start` and has these `rows`. `ending` is the run's last message."""
    plan, cases, results = start["evaluation"], start["cases"], []
    blank: dict[str, Any] = {"output": None, "stop_reason": None, "iterations": 0, "seconds": 0.0, "usage": NO_USAGE}
    zeros: dict[str, Any] = {
        "status": "unfinished",
        "message": "The evaluation ended first.",
        "scores": dict.fromkeys(plan["scorers"], 0.0),
    }
    whole = [blank | rows.get(slot, {}) for slot in range(len(cases) * plan["repeat"])]
    # Scoring again by a changed scorer goes from the first case on, and may have been cut short.
    plan = plan | {"versions": next((row["versions"] for row in whole if "versions" in row), plan["versions"])}
    whole = [row if row.get("versions") == plan["versions"] else row | zeros for row in whole]
    for slot, row in enumerate(whole):
        repeat, index = divmod(slot, len(cases))
        case, path = cases[index], f"{plan['name']}/{slot}"
        name = str(case.get("name", index)) + f" (repeat {repeat})" * bool(repeat)
        facts = {key: row[key] for key in (*blank, *zeros)}
        results.append(CaseResult(index, repeat, name, path, case["input"], case.get("expected"), **facts))
    counts = Counter(case.status for case in results)
    times = f", {plan['repeat']} times each" * (plan["repeat"] > 1)
    message = f"{len(cases):,} case{'s' * (len(cases) != 1)}{times}: "
    message += ", ".join(f"{count:,} {status}" for status, count in counts.most_common()) + "."
    if counts["unfinished"]:
        message += f" The evaluation was cut short, and what it did not finish counts as 0. {ending}".rstrip()
    elif counts["unscored"]:
        message += " A scorer failed, so the scores are too low. Mend it."
    return EvaluationReport(
        run_id,
        not counts["unfinished"] and not counts["unscored"],
        message,
        {name: mean_score(_by_case([case.scores[name] for case in results], plan)) for name in plan["scorers"]},
        sum((case.usage for case in results), NO_USAGE),
        sum((row.get("scoring_usage", NO_USAGE) for row in whole), NO_USAGE),
        _doubts(results),
        results,
        plan,
        whole,
        loop,
    )


def compare(report: EvaluationReport, other: EvaluationReport, scorer: str | None = None) -> Comparison:
    """Whether `report` is better than `other` on the same cases, by `scorer` or else the first that they share."""
    _require_complete(report)
    name = _chosen(scorer, comparable_scorers(report.plan, other))
    ours, theirs = (
        _by_case([case.scores[name] for case in each.cases], each.plan)[
            numpy.argsort(each.plan["cases"], kind="stable")
        ]
        for each in (report, other)
    )
    found = mean_difference(ours - theirs)
    low, high = found.interval
    return Comparison(name, found.mean, found.interval, "better" if low > 0 else "worse" if high < 0 else "unclear")


def comparable_scorers(plan: dict[str, Any], other: EvaluationReport) -> list[str]:
    """The scorers that the two share. Raises `UsageError` if there is none, or if the cases do not pair up."""
    _require_complete(other)
    if not (named := [name for name in plan["scorers"] if name in other.scores]):
        raise UsageError(f"evaluation {other.run_id} has none of these scorers: it has {', '.join(other.scores)}")
    if not (shared := [name for name in named if plan["versions"][name] == other.plan["versions"][name]]):
        raise UsageError(
            f"the scorer {named[0]!r} of evaluation {other.run_id} had other code, or another question or model. Score "
            "both alike, and give a judge a `model` of its own. Repeating an evaluation with its id scores it again"
        )
    ours, theirs = Counter(plan["cases"]), Counter(other.plan["cases"])
    if ours != theirs:
        raise UsageError(
            f"a comparison is case by case, but only {(ours & theirs).total():,} of these {ours.total():,} cases are "
            f"among the {theirs.total():,} of evaluation {other.run_id}. Evaluate both on the same cases"
        )
    return shared


def _require_complete(report: EvaluationReport) -> None:
    if not report.complete:
        raise UsageError(f"evaluation {report.run_id} is not complete, so it cannot be compared. {report.message}")


def _by_case(values: Any, plan: dict[str, Any]) -> Any:
    """Values for each run, averaged over each case's repeats."""
    array = numpy.array(values)
    return array.reshape(plan["repeat"], -1, *array.shape[1:]).mean(axis=0)


def _chosen(scorer: str | None, names: list[str]) -> str:
    if scorer is not None and scorer not in names:
        raise UsageError(f"there are no such scores by {scorer!r}.{hint(str(scorer), names)}")
    return scorer or names[0]


def _caps(given: Any) -> set[int]:
    caps = list(given) if isinstance(given, Iterable) else [given]
    if not all(type(cap) is int and cap > 0 for cap in caps):
        raise UsageError(f"max_iterations lists the caps to try, as whole numbers from 1, not {given!r}")
    return set(caps)


def _doubts(cases: list[CaseResult]) -> list[str]:
    """Signs that a score of 0 is the cases' fault, or the scorer's."""
    has_answers = any(case.expected is not None for case in cases)
    judged = [case for case in cases if case.status == "completed" and has_answers]
    missed = [case for case in judged if not all(case.scores.values())]
    alike = [case for case in missed if _loosely(case.output) == _loosely(case.expected)]
    if odd := [case for case in alike if repr(case.output) != repr(case.expected)]:
        problem = f"In {len(odd):,} of the cases that scored 0, only type, spacing or capitals differ"
    elif odd := [case for case in missed if _GAP.fullmatch(_loosely(case.expected))]:
        problem = f"In {len(odd):,} of the cases that scored 0, `expected` looks like a gap in the data"
    elif len(odd := [case for case in missed if kind_of(case.output) != kind_of(case.expected)]) == len(judged) > 0:
        problem = "Every case scored 0, and no output is the same kind of value as `expected`"
    else:
        return []
    return [f"{problem}: case {odd[0].name} gave {odd[0].output!r:.80} for {odd[0].expected!r:.80}."]


def _loosely(value: Any) -> str:
    return " ".join(to_text(value, None).casefold().split()).removesuffix(".0")
