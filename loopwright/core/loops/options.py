"""The keywords of `ctx.iterate`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from loopwright.core.base.results import LoopResult
from loopwright.core.strategies.guard import Guard


class IterateOptions(TypedDict, total=False):
    """The keywords of `ctx.iterate`. Those that `LoopAgent` has too mean the same."""

    until: Any
    while_: Any
    over: Any
    batch_size: int | None
    prefetch: int
    max_iterations: int | None
    accumulator: Any
    continue_on_error: bool
    checkpoint_interval: int | None
    params: Mapping[str, Any]
    memory: dict[str, Any]
    """Storable data that your code carries between iterations, as `run.memory`. A checkpoint restores only this."""
    concurrency: int | None
    """Makes the iterations independent samples, of which this many may run at once."""
    output: Callable[[], Any]
    """Gives what the loop would return if it ended now, in place of the accumulator's result."""
    guards: Callable[[list[Guard]], list[Guard]]
    """Given the guards that wait for this loop, gives those to apply."""
    problem: Callable[[Any], str | None]
    """Given an iteration's output, says what went wrong in it. Guards count that as a failure."""
    summary: Callable[[LoopResult], LoopResult]
    """Adds to the loop's entry in `result.loops`."""
    accelerated: bool
    """Tells conditions that inputs are extrapolated, so that they compare an output with its own input."""
    hidden: bool
    """Whether `ctx.loop` and `exit_loop` in the steps beneath pass this loop by, for the one around it."""
