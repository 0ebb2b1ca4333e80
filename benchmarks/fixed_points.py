"""Measure how close to a known fixed point each way of stopping ends, and how many calls it takes.

`Needed` is the number of plain iterations after which the error stays within the tolerance. A cell is the calls made
and, in brackets, the error in tolerances. It exits with an error if Loopwright misses one of its targets.
"""

import argparse
import contextlib
import math
import statistics
import sys
import warnings

import numpy as np
from scipy import optimize

from benchmarks.fixed_point_problems import Problem, problems
from loopwright import LoopAgent
from loopwright.conditions import Convergence

LIMIT = 30_000


def ours(method, accelerate=False):
    def solve(step, start, tolerance):
        async def body(value):
            return step(value)

        until = Convergence(tolerance=tolerance, method=method)
        result = LoopAgent(body, until=until, accelerate=accelerate, max_iterations=LIMIT).run_sync(start)
        return result.output if result.stop_reason == "convergence" else math.nan

    return solve


SOLVERS = {
    "`absolute`": ours("absolute"),
    "`distance`": ours("distance"),
    "`distance`, `accelerate`": ours("distance", accelerate=True),
    "SciPy `fixed_point`": lambda step, start, within: optimize.fixed_point(
        step, start, xtol=within, maxiter=LIMIT // 2
    ),
    "SciPy `anderson`": lambda step, start, within: optimize.anderson(
        lambda x: step(x) - x, start, f_tol=within, maxiter=2000
    ),
}


def error(problem: Problem, value) -> float:
    """In tolerances."""
    return float(np.linalg.norm(np.ravel(value - problem.answer))) / problem.tolerance


def needed(problem: Problem) -> int:
    value, last_miss = problem.start, 0
    for count in range(1, LIMIT):
        value = problem.step(value)
        last_miss = count if error(problem, value) > 1 else last_miss
        if count > 2 * last_miss + 20:
            return last_miss + 1
    raise ValueError(f"{problem.name} does not reach its answer")


def measure(problem: Problem, solve) -> tuple[int, float]:
    """The calls and the error, which is NaN if the solver gave up."""
    calls, answer = 0, math.nan

    def step(value):
        nonlocal calls
        calls += 1
        return problem.step(value)

    with warnings.catch_warnings(action="ignore"):
        with contextlib.suppress(optimize.NoConvergence, RuntimeError, ValueError, ArithmeticError):
            answer = solve(step, problem.start, problem.tolerance)
        return calls, error(problem, answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the problems' random data")
    rows = []
    print("| Problem | Needed |", " | ".join(SOLVERS), "|\n" + "|---" * (len(SOLVERS) + 2) + "|")
    for problem in problems(parser.parse_args().seed):
        least, results = needed(problem), [measure(problem, solve) for solve in SOLVERS.values()]
        rows.append([(calls / least, miss) for calls, miss in results])
        cells = ["gave up" if math.isnan(miss) else f"{calls:,} ({miss:.2g})" for calls, miss in results]
        print(f"| {problem.name} | {least:,} |", " | ".join(cells), "|", flush=True)

    print(f"\n| Of {len(rows)} | Within twice the tolerance | Further off | Gave up | Median calls ÷ needed |")
    print("|---" * 5 + "|")
    scores = []
    for name, column in zip(SOLVERS, zip(*rows, strict=True), strict=True):
        right, wrong = sum(miss <= 2 for _, miss in column), sum(miss > 2 for _, miss in column)
        cost = statistics.median(ratio for ratio, _ in column)
        scores.append((right / len(rows), cost))
        print(f"| {name} | {right} | {wrong} | {len(rows) - right - wrong} | {cost:.3g} |")
    saving = statistics.median(row[1][0] / row[2][0] for row in rows)
    print(f"\nAt the median, `distance` makes {saving:.3g} times fewer calls with `accelerate` than without.")
    if scores[1][0] < 0.95 or scores[1][1] > 1.5 or scores[2][0] < 0.9 or saving < 10:
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
