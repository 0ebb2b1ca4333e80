"""What a report shows of an evaluation, and of one of its cases."""

from __future__ import annotations

import dataclasses
from typing import Any

from loopwright.core.base.errors import UsageError
from loopwright.core.values.conversion import preview
from loopwright.debugger.reading import totals
from loopwright.debugger.summary import summarize
from loopwright.debugger.tree import Step
from loopwright.evaluation import EvaluationReport, Rule, load_report

_ROOM = 2_000_000
"""Bytes for the cases' texts."""


def summarize_evaluation(root: Step) -> dict[str, Any]:
    """The data of an ordinary report, with the scores and the cases, worst first, in place of loops and turns."""
    report = load_report(root.reader.run_id, store=root.reader.store)
    longest, cases = max(min(_ROOM // len(report.cases) // 4, 4000), 60), []
    ranked = sorted(enumerate(report.cases), key=lambda it: (it[1].status == "completed", sum(it[1].scores.values())))
    for number, case in ranked:
        texts = {name: preview(getattr(case, name), longest) for name in ("input", "output", "message", "name")}
        facts = {name: getattr(case, name) for name in ("status", "stop_reason", "iterations", "scores", "seconds")}
        expected = None if case.expected is None else preview(case.expected, longest)
        more = {"tokens": case.usage.tokens, "expected": expected, "at": (own := _run_of(root, case.path)) and own.path}
        cases.append({"number": number, **texts, **facts, **more})
    data = summarize(root)
    run = {"name": report.plan["agent"], "message": report.message, "iterations": None, "usage": totals(report.usage)}
    scores = {name: dataclasses.asdict(score) for name, score in report.scores.items()}
    about = {"complete": report.complete, "notes": report.notes, "scoring": totals(report.scoring_usage)}
    evaluation = {"scores": scores, "cases": cases, **about, **_tuning(report)}
    unshown = {"loops": [], "turns": [], "turn_count": 0, "input": "null", "can_fork": False}
    return data | unshown | {"run": data["run"] | run | {"output": None}, "evaluation": evaluation}


def summarize_case(root: Step, number: int) -> dict[str, Any]:
    """The data of an ordinary report, on one case."""
    run_id = root.reader.run_id
    cases = load_report(run_id, store=root.reader.store).cases
    if not 0 <= number < len(cases):
        raise UsageError(f"evaluation {run_id} has the cases 0 to {len(cases) - 1:,}, not {number}")
    case = cases[number]
    if (top := root.find(case.path)) is None:
        raise UsageError(f"case {number} of evaluation {run_id} has not begun: resume the evaluation")
    data = summarize(top)
    facts = {name: getattr(case, name) for name in ("status", "stop_reason", "message", "iterations")}
    own = {"name": f"Case {case.name}", "usage": totals(case.usage), "output": preview(case.output, 20_000)}
    return data | {"run": data["run"] | facts | own | {"elapsed": case.seconds}, "input": preview(case.input, 20_000)}


def _run_of(root: Step, case: str) -> Step | None:
    """The step of the agent that was evaluated."""
    step = root.find(f"{case}/case")
    return step and next(iter(step.children.values()), step)


def _tuning(report: EvaluationReport) -> dict[str, Any]:
    def point(rule: Rule) -> dict[str, Any]:
        return {"score": rule.score, "cost": rule.cost, "rule": rule.python}

    try:
        curve, advice = report.by_iteration, report.tune()
    except UsageError as refusal:
        return {"curve": None, "why": f"T{str(refusal)[1:]}"}
    facts = {"unit": advice.unit, "message": advice.message, "notes": advice.notes, "yaml": advice.rule.yaml}
    rules = {
        "rule": point(advice.rule),
        "current": point(advice.current),
        "frontier": list(map(point, advice.frontier)),
    }
    return {"curve": list(map(dataclasses.asdict, curve)), "advice": facts | rules}
