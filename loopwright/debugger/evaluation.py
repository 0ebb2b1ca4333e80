"""What a report shows of an evaluation, and of one of its cases."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from typing import Any

from loopwright.core.base.errors import UsageError
from loopwright.core.journal.addresses import numbers_in
from loopwright.core.journal.records import usage_in
from loopwright.core.journal.store import Record, Store
from loopwright.core.values.conversion import preview
from loopwright.debugger.history import History, Step
from loopwright.debugger.reading import shown, to_json
from loopwright.debugger.summary import overview, summarize, totals
from loopwright.evaluation import CaseResult, EvaluationReport, Rule, load_report

_ROOM = 3_000_000
"""Bytes for the cases' texts, and as many again for their steps."""
_STEPS_SHOWN = 200


def summarize_evaluation(store: Store, run_id: str) -> dict[str, Any]:
    """The data of the page. The steps of the worst cases are kept first."""
    report, records = load_report(run_id, store=store), _by_case(store, run_id)
    longest, room, cases = max(min(_ROOM // len(report.cases) // 4, 4000), 60), _ROOM, []
    ranked = sorted(enumerate(report.cases), key=lambda it: (it[1].status == "completed", sum(it[1].scores.values())))
    for number, case in ranked:
        steps = History(records[number], compact=False).steps if room > 0 else []
        rows = [_step(step, case) for step in steps[:_STEPS_SHOWN]] if room > 0 else None
        room -= len(to_json(rows))
        texts = {name: preview(getattr(case, name), longest) for name in ("input", "output", "message", "name")}
        facts = {name: getattr(case, name) for name in ("status", "stop_reason", "iterations", "scores", "seconds")}
        expected = None if case.expected is None else preview(case.expected, longest)
        more = {"tokens": case.usage.tokens, "steps": rows, "step_count": len(steps), "expected": expected}
        cases.append({"number": number, **texts, **facts, **more})
    run = overview(store.info(run_id)) | {"name": report.plan["agent"], "message": report.message, "iterations": None}
    scores = {name: dataclasses.asdict(score) for name, score in report.scores.items()}
    about = {"complete": report.complete, "notes": report.notes, "scoring": totals(report.scoring_usage)}
    return {"run": run | {"usage": totals(report.usage)}, "scores": scores, "cases": cases, **about, **_tuning(report)}


def summarize_case(store: Store, run_id: str, number: int) -> dict[str, Any]:
    """The data of an ordinary report, on one case."""
    cases = load_report(run_id, store=store).cases
    if not 0 <= number < len(cases):
        raise UsageError(f"evaluation {run_id} has the cases 0 to {len(cases) - 1:,}, not {number}")
    case, records = cases[number], _by_case(store, run_id)
    data = summarize(store, run_id, [*records[None], *records[number]])
    facts = {name: getattr(case, name) for name in ("status", "stop_reason", "message", "iterations")}
    own = {"name": f"Case {case.name}", "usage": totals(case.usage), "output": preview(case.output, 2000)}
    return data | {"run": data["run"] | facts | own | {"elapsed": case.seconds}, "input": preview(case.input, 20_000)}


def _by_case(store: Store, run_id: str) -> dict[int | None, list[Record]]:
    groups: dict[int | None, list[Record]] = defaultdict(list)
    for record in store.records(run_id):
        groups[next((number for _, number in numbers_in(record.address)), None)].append(record)
    return groups


def _step(step: Step, case: CaseResult) -> dict[str, Any]:
    output = step.value.get("output")
    if isinstance(output, dict) and output.keys() >= {"message", "finish_reason", "usage"}:  # a model's reply
        output = "\n".join(shown(part.get("text", part)) for part in output["message"]["parts"])
    return {
        "path": step.path.removeprefix(f"{case.path}/case/"),
        "seconds": step.record.seconds,
        "tokens": usage_in(step.value).tokens,
        "text": shown(step.error or ("It did not finish." if step.is_leftover else output), 1000),
        "failed": bool(step.error),
    }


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
