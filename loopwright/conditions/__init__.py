"""Conditions: facts about a loop, for `until` and `while_`."""

from loopwright.conditions.base import Condition, Outlook
from loopwright.conditions.composite import AllOf, AnyOf, Not
from loopwright.conditions.conditional import Conditional
from loopwright.conditions.convergence import Convergence
from loopwright.conditions.fixed import Fixed
from loopwright.conditions.judge import JudgeError, LlmJudge, Verdict
from loopwright.conditions.plateau import Plateau

__all__ = [
    "AllOf",
    "AnyOf",
    "Condition",
    "Conditional",
    "Convergence",
    "Fixed",
    "JudgeError",
    "LlmJudge",
    "Not",
    "Outlook",
    "Plateau",
    "Verdict",
]
