"""Conditions: facts about a loop, for `until` and `while_`."""

from loopwright.conditions.base import Condition
from loopwright.conditions.composite import AllOf, AnyOf, Not
from loopwright.conditions.conditional import Conditional
from loopwright.conditions.fixed import Fixed
from loopwright.conditions.judge import LlmJudge, Verdict

__all__ = ["AllOf", "AnyOf", "Condition", "Conditional", "Fixed", "LlmJudge", "Not", "Verdict"]
