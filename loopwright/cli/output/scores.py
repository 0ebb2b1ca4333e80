"""An evaluation and its tuning, as tables and as JSON."""

from __future__ import annotations

import contextlib
import shlex
from typing import Any

from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.output.summary import spent
from loopwright.cli.output.terminal import counted, harmless, one_line, table
from loopwright.core.base.errors import UsageError
from loopwright.core.values.conversion import to_text
from loopwright.evaluation import Advice, CaseResult, Comparison, CurvePoint, EvaluationReport, Rule
from loopwright.evaluation.tuning import default_caps

_CASES_SHOWN = 10


def tables(report: EvaluationReport, compared: list[Comparison]) -> str:
    """The cases that lost score, the curve, and then the scores."""
    parts = []
    if missed := [case for case in report.cases if min(case.scores.values()) < 1]:
        missed.sort(key=lambda case: (case.status == "completed", sum(case.scores.values())))
        rows = [["Case", "Status", *report.scores, "Expected", "Output"], *map(_case_row, missed[:_CASES_SHOWN])]
        more = len(missed) - _CASES_SHOWN
        parts.append(table(rows) + f"\nand {more:,} more below a full score, which --json lists" * (more > 0))
    if len(curve := _curve(report)) > 1:
        shown = default_caps(len(curve), len(curve))
        rows = [["Iteration", *curve[0].scores, "Tokens", "Dollars", "Running"]]
        parts.append(table([*rows, *(_point_row(point) for point in curve if point.iteration in shown)]))
    costs = {"The agent": report.usage, "Scoring": report.scoring_usage}
    lines = [f"{name}: {score}" for name, score in report.scores.items()]
    lines += [f"Against the other, {comparison}" for comparison in compared]
    lines += [
        f"{who} spent {spent(usage) or counted(usage.tokens, 'token')}."
        for who, usage in costs.items()
        if usage.tokens or spent(usage)
    ]
    return "\n\n".join([*parts, harmless("\n".join([report.message, *lines, *report.notes]))])


def _case_row(case: CaseResult) -> list[str]:
    result = one_line(to_text(case.output, None), 60) if case.status == "completed" else one_line(case.message, 300)
    expected = "" if case.expected is None else one_line(to_text(case.expected, None), 30)
    return [one_line(case.name, 30), case.status, *(f"{each:.3g}" for each in case.scores.values()), expected, result]


def _point_row(point: CurvePoint) -> list[str]:
    costs = f"{point.tokens:,.0f}", "unknown" if point.usd is None else f"{point.usd:.4f}"
    return [f"{point.iteration:,}", *map(str, point.scores.values()), *costs, f"{point.running:,}"]


def _curve(report: EvaluationReport) -> list[CurvePoint]:
    with contextlib.suppress(UsageError):  # `tune` says why there is none
        return report.by_iteration
    return []


def whole(report: EvaluationReport, compared: list[Comparison]) -> dict[str, Any]:
    """What `eval --json` prints."""
    names = ("run_id", "complete", "message", "scores", "usage", "scoring_usage", "notes", "cases")
    return {name: getattr(report, name) for name in names} | {"by_iteration": _curve(report), "against": compared}


def next_steps(report: EvaluationReport, store: object) -> str:
    """The commands that lead on from an evaluation."""
    if not report.complete:
        return f"To finish it, remove the cause and repeat the command with --run-id {shlex.quote(report.run_id)}"
    flags = "" if store == DEFAULT_STORE else " (with the same --store)"
    tune = f", and `loopwright tune {shlex.quote(report.run_id)}` looks for a cheaper rule" * bool(report.plan["loop"])
    return f"`loopwright report {shlex.quote(report.run_id)}` shows each case's steps{tune}{flags}."


def frontier(advice: Advice) -> str:
    """The rules that no other beats on both cost and score, beside the current and the advised one."""
    marks = {id(advice.rule): "advised", id(advice.current): "current"}
    rules = {id(rule): rule for rule in (*advice.frontier, advice.rule, advice.current)}
    rows = [
        [marks.get(key, ""), f"{rule.score:.4f}", f"{rule.cost:,.{4 if advice.unit == 'usd' else 1}f}", rule.python]
        for key, rule in sorted(rules.items(), key=lambda item: item[1].cost)
    ]
    return table([["", "Score", advice.unit.replace("_", " ").capitalize().replace("Usd", "Dollars"), "Rule"], *rows])


def advice_data(advice: Advice) -> dict[str, Any]:
    """What `tune --json` prints."""

    def data(rule: Rule) -> dict[str, Any]:
        return {name: getattr(rule, name) for name in ("max_iterations", "score", "cost", "python", "yaml")}

    figures = {name: getattr(advice, name) for name in ("message", "loss", "loss_interval", "saving", "unit", "notes")}
    rules = {"rule": data(advice.rule), "current": data(advice.current), "frontier": list(map(data, advice.frontier))}
    return figures | rules
