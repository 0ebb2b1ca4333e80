"""How far a loop has got, and how long it has left."""

from __future__ import annotations

import math

from loopwright.core.base.events import Progress
from loopwright.core.loops.state import LoopState


def progress(state: LoopState, *, replayed: bool = False) -> Progress:
    """The event for the iteration that has just finished."""
    loop, done, items, rules = state.loop, state.loop.iteration, state.items, state.rules
    limits = [state.iteration_limit(only_chosen=True)]
    if items is not None and items.size is not None:
        size = loop.params.get("batch_size", state.options.get("batch_size"))
        limits.append(done + math.ceil((items.size - items.taken) / (size if size and size > 0 else 1)))
    total = min((limit for limit in limits if limit is not None), default=None)
    outlooks = [condition.outlook(rules.memories[name]) for name, condition in rules.conditions.items()]
    metric = next((m for m in (loop._metric, *(outlook.metric for outlook in outlooks)) if m is not None), None)
    estimates = [outlook.remaining for outlook in outlooks] + [None if total is None else max(total - done, 0)]
    remaining = min((estimate for estimate in estimates if estimate is not None), default=None)
    elapsed = loop.elapsed
    eta = None if remaining is None else remaining * elapsed / done
    stage = loop._stage or state.stage
    return Progress(
        state.ctx.path, done, total, metric, stage, elapsed, eta, evidence=rules.evidence(), replayed=replayed
    )
