"""Guards: limits on everything beneath an agent."""

from loopwright.core.strategies.guard import Guard, Watch
from loopwright.core.strategies.max_iterations import MaxIterations
from loopwright.guards.budget import Budget
from loopwright.guards.duration import Duration
from loopwright.guards.failures import Failures
from loopwright.guards.resources import Resources
from loopwright.guards.stuck import Stuck

__all__ = ["Budget", "Duration", "Failures", "Guard", "MaxIterations", "Resources", "Stuck", "Watch"]
