"""The workloads of `loopwright bench`. Each knows its right answer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from loopwright.accumulators import Accumulator, Best, Collect, Last, LastN, Merge, Statistical
from loopwright.conditions import Convergence, Fixed
from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.results import Result
from loopwright.workflows.loop import LoopAgent
from loopwright.workflows.sequential import SequentialAgent


class Scenario(NamedTuple):
    """A workflow of `iterations` iterations, whose result gives `expected` when `observe` reads it."""

    name: str
    agent: BaseAgent
    iterations: int
    expected: Any
    observe: Callable[[Result], Any] = lambda result: result.output
    input: Any = 0
    state: Mapping[str, Any] | None = None


async def _add_one(number: int) -> int:
    return number + 1


async def _advance(record: dict[str, int]) -> dict[str, int]:
    return {"count": record["count"] + 1}


async def _tally(number: int, ctx: Context) -> int:
    ctx.state["count"] += 1
    return number + 1


async def _reciprocal(value: float) -> float:
    return 1 / (1 / value + 1)


async def _reject_tenths(number: int) -> int:
    if number % 10 == 0:
        raise ValueError("a bad record")
    return number


def plain(n: int) -> Scenario:
    """The simplest loop."""
    return Scenario("plain", LoopAgent(_add_one, until=Fixed(n)), n, n)


def scenarios(n: int) -> Iterator[Scenario]:
    """Every untraced workload, at about `n` iterations."""

    def accumulating(accumulator: Accumulator, expected: Any, **changes: Any) -> Scenario:
        agent = LoopAgent(_advance if "input" in changes else _add_one, until=Fixed(n), accumulator=accumulator)
        return Scenario(f"accumulator {accumulator.type}", agent, n, expected, **changes)

    yield plain(n)
    side = math.isqrt(n)
    nested = LoopAgent(SequentialAgent([LoopAgent(_add_one, until=Fixed(side))]), until=Fixed(n // side))
    yield Scenario("nested", nested, n // side * side, n // side * side)
    yield accumulating(Last(), n)
    yield accumulating(Collect(), list(range(1, n + 1)))
    yield accumulating(LastN(10), list(range(1, n + 1))[-10:])
    yield accumulating(Statistical(), (n, n * (n + 1) // 2, 1, n), observe=_statistics)
    yield accumulating(Merge(), {"count": n}, input={"count": 0})
    yield accumulating(Best(mode="min"), 1)
    large = {"count": 0, **{f"key{index}": list(range(30)) for index in range(1000)}}
    tallying = LoopAgent(_tally, until=Fixed(n))
    yield Scenario("large state", tallying, n, {**large, "count": n}, lambda result: result.state, state=large)
    # The change in iteration k is 1 / (k (k + 1)), which first comes within this tolerance at k = n.
    converging = LoopAgent(_reciprocal, until=Convergence(tolerance=1 / n**2, window=1), max_iterations=2 * n)
    yield Scenario("slow convergence", converging, n, ("convergence", True), lambda result: _converged(result, n), 1.0)
    failing = LoopAgent(_reject_tenths, over=range(n), continue_on_error=True)
    yield Scenario("failing iterations", failing, n, list(range(0, n, 10)), lambda r: [e.input for e in r.errors])


def _statistics(result: Result) -> Any:
    [figures] = result.output.values()
    return tuple(figures[name] for name in ("count", "sum", "min", "max"))


def _converged(result: Result, n: int) -> Any:
    return result.stop_reason, abs(result.iterations - n) <= 1 + n // 1000  # rounding builds up over a long run
