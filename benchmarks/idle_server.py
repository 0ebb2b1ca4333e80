"""A server whose runs all wait. It prints its address, then its CPU time for each line that it reads.

python -m benchmarks.idle_server runs.db
"""

import sys
import time

import anyio

from loopwright import FunctionAgent, HumanAgent, ParallelAgent, WaitAgent
from tests.support.views import served

WORKFLOWS = [
    HumanAgent("Go on?", name="question"),
    ParallelAgent([WaitAgent(signal="go"), anyio.sleep_forever], first=1, name="signal"),  # it cannot pause
    WaitAgent(signal="go", name="paused"),
    FunctionAgent(anyio.sleep_forever, name="slow"),
]

if __name__ == "__main__":
    with served(WORKFLOWS, sys.argv[1]) as client:
        print(client.home, flush=True)
        for _ in sys.stdin:
            print(time.process_time(), flush=True)
