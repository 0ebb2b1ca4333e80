"""Conditions: facts about a loop, for `until` and `while_`."""

from typing import TYPE_CHECKING

from loopwright.conditions.consensus import Consensus
from loopwright.conditions.convergence import Convergence
from loopwright.conditions.fixed import Fixed
from loopwright.conditions.plateau import Plateau
from loopwright.core.base.lazy import lazy_exports
from loopwright.core.strategies.condition import AllOf, AnyOf, Condition, Conditional, Not, Outlook

__all__ = [
    "AllOf",
    "AnyOf",
    "Condition",
    "Conditional",
    "Consensus",
    "Convergence",
    "Fixed",
    "JudgeError",
    "LlmJudge",
    "Not",
    "Outlook",
    "Plateau",
    "Verdict",
]

if TYPE_CHECKING:
    from loopwright.conditions.judge import JudgeError, LlmJudge, Verdict
else:
    __getattr__, __dir__ = lazy_exports(
        __name__, dict.fromkeys(("JudgeError", "LlmJudge", "Verdict"), "loopwright.conditions.judge")
    )
