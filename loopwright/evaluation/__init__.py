"""Scoring an agent on cases, comparing two agents, and tuning when a loop stops."""

from loopwright.evaluation.intervals import Score
from loopwright.evaluation.report import CaseResult, Comparison, CurvePoint, EvaluationReport, compare
from loopwright.evaluation.running import evaluate, evaluate_sync, load_report
from loopwright.evaluation.scorers import match
from loopwright.evaluation.tuning import Advice, Rule

__all__ = [
    "Advice",
    "CaseResult",
    "Comparison",
    "CurvePoint",
    "EvaluationReport",
    "Rule",
    "Score",
    "compare",
    "evaluate",
    "evaluate_sync",
    "load_report",
    "match",
]
