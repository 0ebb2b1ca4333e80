import subprocess
import sys
import textwrap
from collections import Counter

import pytest

from loopwright import FunctionAgent


class Steps(Counter):
    """Makes steps, and counts how often each has run. One whose name is in `broken` fails."""

    def __init__(self):
        super().__init__()
        self.broken = set()

    def __call__(self, name, work=lambda value: value + 1, **options):
        async def step(value):
            self[name] += 1
            if name in self.broken:
                raise ConnectionError(f"{name} is down")
            return work(value)

        return FunctionAgent(step, name=name, **options)


@pytest.fixture
def steps():
    return Steps()


PRELUDE = """
import os, sys, time
from loopwright import *
STORE = sys.argv[1]
def say(*words): print(*words, flush=True)
"""


@pytest.fixture
def spawn(store):
    """Run source in a new process, with pipes to talk to it."""
    children = []

    def start(*sources):
        program = "\n".join([PRELUDE, *map(textwrap.dedent, sources)])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        children.append(subprocess.Popen([sys.executable, "-c", program, str(store)], **pipes))
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.wait()
        child.stdin.close()
        child.stdout.close()
