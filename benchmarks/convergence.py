"""Measure how early or late each method of `Convergence` stops, on series whose right stopping point is known.

Each series is a curve that tends to 1, with or without seeded noise. The right stop is the first iteration from which
the curve itself stays within the goal of 1. The goal is the noise's standard deviation, or 0.001 with no noise. It is
also every method's tolerance, except that `statistical` keeps its default in noise.
"""

import argparse
import math
import random
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

from loopwright import LoopAgent
from loopwright.conditions import Convergence

METHODS = ["absolute", "relative", "moving_average", "statistical"]
LIMIT = 3000
LATE = 3
"""A stop is late if it takes more than this many times the right number of iterations."""


class Series(NamedTuple):
    name: str
    curve: Callable[[int], float]
    noise: float = 0.0
    carry: float = 0.0
    """How much of each value's noise is left in the next."""

    @property
    def goal(self) -> float:
        return self.noise or 1e-3

    @property
    def right_stop(self) -> int | None:
        last_miss = max((n for n in range(1, LIMIT + 1) if abs(self.curve(n) - 1) > self.goal), default=0)
        return last_miss + 1 if last_miss < LIMIT / 2 else None

    def values(self, seed: int) -> Iterator[float]:
        draw, noise = random.Random(seed), 0.0
        for n in range(1, LIMIT + 1):
            noise = self.carry * noise + math.sqrt(1 - self.carry**2) * draw.gauss(0, self.noise)
            yield self.curve(n) + noise


SERIES = [
    Series("0.8ⁿ", lambda n: 1 + 0.8**n),
    Series("0.97ⁿ cos(n/5)", lambda n: 1 + 0.97**n * math.cos(n / 5)),
    Series("1/n", lambda n: 1 + 1 / n),
    Series("0.9ⁿ, noise 0.02", lambda n: 1 + 0.9**n, 0.02),
    Series("0.99ⁿ, noise 0.02", lambda n: 1 + 0.99**n, 0.02),
    Series("0.99ⁿ, correlated noise 0.02", lambda n: 1 + 0.99**n, 0.02, carry=0.7),
    Series("1/n, noise 0.005", lambda n: 1 + 1 / n, 0.005),
    Series("0.2 × 0.995ⁿ, noise 0.02", lambda n: 1 + 0.2 * 0.995**n, 0.02),  # noqa: RUF001
    Series("sin(n/10)", lambda n: 1 + math.sin(n / 10)),
    Series("(-1)ⁿ, noise 0.02", lambda n: 1 + (-1) ** n, 0.02),
    Series("n/500, noise 0.02", lambda n: 1 + n / 500, 0.02),
]


def stop_of(series: Series, method: str, window: int | None, seed: int) -> float:
    """The iteration at which the loop converged, or infinity."""
    options = {} if method == "statistical" and series.noise else {"tolerance": series.goal}

    async def passed_on(value):
        return value

    until = Convergence(method=method, window=window, **options)
    result = LoopAgent(passed_on, over=list(series.values(seed)), until=until).run_sync(None)
    return result.iterations if result.stop_reason == "convergence" else math.inf


def cell(stops: list[float], right: int | None) -> str:
    median = statistics.median_low(stops)
    text = "never" if median == math.inf else f"{median:,}"
    early = sum(stop < (right or math.inf) for stop in stops) / len(stops)
    late = sum(stop > LATE * (right or math.inf) for stop in stops) / len(stops)
    if len(stops) == 1:
        return text + " (early)" * bool(early) + " (late)" * bool(late)
    return f"{text} ({early:.0%} / {late:.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--method", choices=METHODS, action="append", help="by default, all")
    parser.add_argument("--window", type=int, help="by default, each method's own")
    options = parser.parse_args()
    methods = options.method or METHODS
    print(f"Median stop (early / late), over {options.seeds} seeds where there is noise.\n")
    print("| Series | Right stop |", " | ".join(f"`{method}`" for method in methods), "|")
    print("|---" * (len(methods) + 2) + "|")
    for series in SERIES:
        right = series.right_stop
        seeds = range(options.first_seed, options.first_seed + (options.seeds if series.noise else 1))
        cells = [cell([stop_of(series, method, options.window, seed) for seed in seeds], right) for method in methods]
        print(f"| {series.name} | {f'{right:,}' if right else 'never'} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
