"""How far a loop has got, and how long it has left."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from loopwright.core.base.events import Progress

if TYPE_CHECKING:
    from loopwright.workflows.loop_run import LoopRun


def progress(run: LoopRun) -> Progress:
    """The event for the iteration that has just finished."""
    loop, done = run.loop, run.loop.iteration
    limits = [run.bound]
    # The limit that an unbounded loop is given says nothing of when it will end.
    chosen = [w for w in run.counters if run.agent.max_iterations is not None or w.guard in run.outer.loop_guards]
    limits += [limit * watch.allowances for watch in chosen if (limit := watch.guard._iteration_limit())]
    if run.items is not None and run.items.size is not None:
        size = loop.params.get("batch_size", run.agent.batch_size)
        limits.append(done + math.ceil((run.items.size - run.items.taken) / (size if size and size > 0 else 1)))
    total = min((limit for limit in limits if limit is not None), default=None)
    conditions = {"until": run.until, "while": run.while_}
    outlooks = [c.outlook(run.memory[name]) for name, c in conditions.items() if c is not None]
    metric = next((m for m in (loop._metric, *(outlook.metric for outlook in outlooks)) if m is not None), None)
    estimates = [outlook.remaining for outlook in outlooks] + [None if total is None else max(total - done, 0)]
    remaining = min((estimate for estimate in estimates if estimate is not None), default=None)
    elapsed = loop.elapsed
    eta = None if remaining is None else remaining * elapsed / done
    stage = loop._stage or run.stage or (None if run._body.internal else run._body.name)
    replayed = run.history is not None and run.history.is_replaying(done - 1)
    return Progress(run.ctx.path, done, total, metric, stage, elapsed, eta, replayed=replayed)
