"""Fit two Poisson rates to counts by EM, with and without acceleration."""

from steps import em_pass, first_guess

from loopwright import LoopAgent
from loopwright.conditions import Convergence


def main():
    for accelerate in (False, True):
        until = Convergence(tolerance=1e-6, method="distance")
        fit = LoopAgent(em_pass, until=until, accelerate=accelerate, max_iterations=10_000)
        result = fit.run_sync(first_guess(None))
        share, (low, high) = result.output["share"], result.output["rates"]
        print(f"{accelerate=}: {share:.4f} at rate {low:.4f}, the rest at {high:.4f}, in {result.iterations} passes")
        print(f"  about {result.evidence['distance']:.1g} from the limit")


if __name__ == "__main__":
    main()
