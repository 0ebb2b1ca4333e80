"""What the patterns share when they run as scripts."""

import sys

from loopwright import LoopwrightError


def run(agent, default, **options):
    """Run `agent` on the command line's words, with the model in LOOPWRIGHT_MODEL. Exit unless it completes."""
    try:
        result = agent.run_sync(" ".join(sys.argv[1:]) or default, **options)
    except LoopwrightError as error:
        sys.exit(str(error))
    if result.status != "completed":
        sys.exit(result.message)
    return result
