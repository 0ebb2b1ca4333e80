"""Ask an unreliable test whether a number is prime, until the vote is settled."""

import argparse
import sys

from steps import choose, guess

from loopwright import RunFailed, SampleAgent, SequentialAgent
from loopwright.conditions import Consensus

vote = SampleAgent(guess, name="vote", until=Consensus("verdict", confidence=0.99), max_iterations=200, concurrency=4)
voter = SequentialAgent([choose, vote], name="voter")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("number", nargs="?", type=int, help="default: 1891, which is 31 times 61")
    try:
        result = voter.run_sync(parser.parse_args().number)
    except RunFailed as failure:
        sys.exit(str(failure))
    print(f"The verdict is {result.output['verdict']}, after {result.iterations} samples.")
    print(result.message)


if __name__ == "__main__":
    main()
