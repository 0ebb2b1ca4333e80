"""What each stopping rule would have scored and cost, and the choice among them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy

from loopwright.conditions import Condition
from loopwright.core.base.errors import UsageError
from loopwright.core.values.copying import MISSING
from loopwright.evaluation.intervals import mean_difference
from loopwright.evaluation.spelling import GAP

UNITS = ("usd", "tokens", "model_calls", "iterations")
_FOLDS = 10
_CAUTION = 1.282
"""Standard errors added to a rule's loss, for 90% confidence. The cheapest of many that pass is often lucky."""
_FEW_CASES = 30


@dataclass(frozen=True)
class Rule:
    """A way to stop, with its mean `score` and `cost` for a case. `python` and `yaml` are the loop's options."""

    max_iterations: int | None
    score: float
    cost: float
    python: str
    yaml: str
    _until: Any = field(repr=False, compare=False)

    @property
    def until(self) -> Condition | None:
        """The condition itself."""
        if self._until is MISSING:
            raise UsageError("a stored report has rules only as text: give load_report the `agent` as it was evaluated")
        return self._until  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Advice:
    """The cheapest `rule` within `max_loss` of the `current` one. Print it for the options to paste.

    `loss` (in score) and `saving` (a share of the cost, in `unit`) are measured on cases that took no part in the
    choice. `frontier` has the rules that no other beats on both cost and score, cheapest first.
    """

    rule: Rule
    current: Rule
    loss: float
    loss_interval: tuple[float, float]
    saving: float
    unit: str
    frontier: list[Rule]
    notes: list[str]

    @property
    def until(self) -> Condition | None:
        """The advised `until`."""
        return self.rule.until

    @property
    def max_iterations(self) -> int | None:
        """The advised `max_iterations`."""
        return self.rule.max_iterations

    @property
    def message(self) -> str:
        """A sentence with the figures."""
        if self.rule is self.current:
            return "Keep the rule as it is: no cheaper one stays within the allowed loss."
        unit, (least, most) = self.unit.replace("usd", "dollars").replace("_", " "), self.loss_interval
        return (
            f"On held-out cases, tuning saves {self.saving:.0%} of the {unit} and changes the score by "
            f"{0 - self.loss:+.4f} (95% interval {-most:+.4f} to {-least:+.4f})."
        )

    def __str__(self) -> str:
        python, yaml = self.rule.python, self.rule.yaml.replace("\n", "\n  ")
        return "\n".join([self.message, "In Python:", f"  {python}", "In YAML:", f"  {yaml}", *self.notes])


def outcomes(row: dict[str, Any], stops: Any, caps: Sequence[int | None], scorer: str, unit: str) -> tuple[Any, Any]:
    """One case's score and cost under each `until` and cap, averaged over orders. They are NaN past the recording.

    `stops` has, for each order to use, each `until`'s stop.
    """
    trace, count = row["trace"], len(row["trace"]["usage"])
    orders = trace["orders"][: len(stops)]
    # The columns are for a stop after 0 to `count` iterations, and then for the end that the case came to by itself.
    scores = dict(enumerate(trace["scores"][scorer])) | {None: 0.0, -1: row["scores"][scorer]}
    score = numpy.array([[scores[pick] for pick in (None, *order["picks"], -1)] for order in orders])
    each = [1.0 if unit == "iterations" else _amount(usage, unit) for usage in trace["usage"]]
    cost = numpy.cumsum([[_amount(trace["before"], unit), *(each[i] for i in o["frames"]), 0] for o in orders], axis=1)
    asked = sum(_amount(usage, unit) for _, usage in orders[0]["stops"][0][2])
    cost[:, -1] = row["iterations"] if unit == "iterations" else (getattr(row["usage"], unit) or 0) - asked
    at, held, broke = (
        numpy.array([[[bool(s[3]) if i == 3 else s[i]] for s in own] for own in stops]) for i in (0, 1, 3)
    )
    limits = numpy.array([math.inf if cap is None else cap for cap in caps])
    goes_on = ~held & (limits > at)
    ends = numpy.where(goes_on, count + 1, numpy.minimum(at, limits)).astype(int)
    rows = numpy.arange(len(orders))[:, None, None]
    score, cost = score[rows, ends], cost[rows, ends]
    for order, own in enumerate(stops):
        for until, stop in enumerate(own):
            for iteration, usage in stop[2]:
                cost[order, until] += _amount(usage, unit) * (ends[order, until] > iteration)
    score[goes_on & (trace["could_go_on"] | (at + broke < count))] = math.nan
    return score.mean(axis=0), cost.mean(axis=0)


def _amount(usage: dict[str, Any], unit: str) -> float:
    if unit == "tokens":
        return float(usage.get("input_tokens", 0) + usage.get("output_tokens", 0))
    return math.nan if (amount := usage.get(unit, 0)) is None else float(amount)


def default_caps(own: int | None, longest: int) -> list[int | None]:
    """The loop's own cap, and then lower ones: every count to 6, and then in steps of about a quarter."""
    rounded = (round(step * 10**power) for power in range(7) for step in (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8))
    return [own, *sorted({cap for cap in rounded if cap < longest}, reverse=True)]


def advise(
    untils: list[tuple[Any, dict[str, str]]],
    caps: list[int | None],
    scores: Any,
    costs: Any,
    *,
    max_loss: float,
    unit: str,
    notes: list[str],
) -> Advice:
    """Choose among rules. `scores` and `costs` are by case, `until` and cap, and the first rule is the current one."""
    count = len(scores)
    scores, costs = scores.reshape(count, -1), costs.reshape(count, -1)
    known = numpy.flatnonzero(~numpy.isnan(scores).any(axis=0))
    scores, costs = scores[:, known], costs[:, known]
    rules = []
    for index, score, cost in zip(known, scores.mean(axis=0), costs.mean(axis=0), strict=True):
        (until, text), cap = untils[index // len(caps)], caps[index % len(caps)]
        python, yaml = f"{text['python']}max_iterations={cap}", f"{text['yaml']}max_iterations: {cap or 'null'}"
        rules.append(Rule(cap, float(score), float(cost), python, yaml, until))
    losses = scores[:, :1] - scores
    # Cross-fitting: each case is measured under the rule that the other folds chose.
    folds, chosen = numpy.random.default_rng(0).permutation(count) % _FOLDS, numpy.zeros(count, int)
    for fold in range(min(_FOLDS, count)):
        chosen[folds == fold] = _cheapest(losses[folds != fold], costs[folds != fold], max_loss)
    # A change that most folds would not make has hardly been measured.
    rule = rules[best := _cheapest(losses, costs, max_loss) if numpy.mean(chosen > 0) >= 0.5 else 0]
    chosen *= bool(best)  # to keep the current rule loses nothing
    loss = mean_difference(losses[range(count), chosen])
    saving = float(1 - costs[range(count), chosen].sum() / costs[:, 0].sum()) if best else 0.0
    if count < (enough := max(_FEW_CASES, math.ceil(1 / max_loss) if max_loss else 0)):
        notes = [
            *notes,
            f"Too few cases: {count:,} cannot show a loss as small as {max_loss:g}. Use {enough:,} or more.",
        ]
    if loss.mean > max_loss + 1e-12:
        notes = [*notes, f"The held-out loss is above {max_loss:g}, so this rule may have been lucky. Add cases."]
    if f"={GAP}" in rule.python or f"({GAP}" in rule.python:
        notes = [*notes, f"In place of {GAP}, keep what the loop has now."]
    interval = loss.interval if best else (0.0, 0.0)
    return Advice(rule, rules[0], loss.mean, interval, saving, unit, _frontier(rules), notes)


def _cheapest(losses: Any, costs: Any, max_loss: float) -> int:
    """Of equally cheap rules the earliest, which is the nearest to the current one."""
    if len(losses) < 2:
        return 0
    bound = losses.mean(axis=0) + _CAUTION * losses.std(axis=0, ddof=1) / math.sqrt(len(losses))
    return int(numpy.argmin(numpy.where(bound <= max_loss + 1e-12, costs.mean(axis=0).round(12), math.inf)))


def _frontier(rules: list[Rule]) -> list[Rule]:
    frontier: list[Rule] = []
    for rule in sorted(rules, key=lambda rule: (rule.cost, -rule.score)):
        if not frontier or rule.score > frontier[-1].score + 1e-12:
            frontier.append(rule)
    return frontier
