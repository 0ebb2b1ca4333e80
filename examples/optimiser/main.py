"""Fit a linear model to a CSV file."""

import argparse
import sys

from steps import adapt_rate, descend, prepare, report

from loopwright import LoopAgent, RunFailed, SequentialAgent
from loopwright.accumulators import Last, Statistical
from loopwright.conditions import Convergence
from loopwright.guards import MaxIterations

fit = LoopAgent(
    descend,
    name="fit",
    params={"learning_rate": 0.1},
    adapt=adapt_rate,
    # A loss can also stand still in a long, flat valley, so the slope must be gone too.
    until=Convergence(metric="loss", tolerance=1e-12) & "output.gradient_norm < 1e-10",
    guards=[MaxIterations(10_000)],
    accumulator={"fit": Last(), "statistics": Statistical(track=["loss", "gradient_norm"])},
)
optimiser = SequentialAgent([prepare, fit, report], name="optimiser")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?", help="numbers under a header (default: houses.csv)")
    parser.add_argument("--target", default="price", help="the column to predict (default: price)")
    arguments = parser.parse_args()
    try:
        result = optimiser.run_sync(arguments.csv, state={"target": arguments.target})
    except RunFailed as failure:
        sys.exit(str(failure))
    if result.status != "completed":
        sys.exit(result.message)

    model = result.output
    terms = "".join(f" {value:+.6g} * {name}" for name, value in model["coefficients"].items())
    print(f"{model['target']} = {model['intercept']:.6g}{terms}")
    print(f"R squared is {model['r_squared']:.4f} after {result.iterations} iterations.")
    for name, figures in model["statistics"].items():
        print(f"{name}: min {figures['min']:.3g}, mean {figures['mean']:.3g}, max {figures['max']:.3g}")


if __name__ == "__main__":
    main()
