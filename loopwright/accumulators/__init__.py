"""Accumulators: what a loop makes of its iterations."""

from loopwright.accumulators.best import Best
from loopwright.accumulators.merge import Merge
from loopwright.accumulators.outputs import Collect, Last, LastN
from loopwright.accumulators.statistical import Statistical
from loopwright.accumulators.vote import Vote
from loopwright.core.strategies.accumulator import Accumulator

__all__ = ["Accumulator", "Best", "Collect", "Last", "LastN", "Merge", "Statistical", "Vote"]
