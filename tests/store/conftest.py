import subprocess
import sys
import textwrap

import pytest

from loopwright.store import SqliteStore, open_store

PRELUDE = """
import os, sys, time
import anyio
from loopwright.core.base.errors import *
from loopwright.core.journal.store import Record
from loopwright.store import SqliteStore

path = sys.argv[1]
def record(address, data="0"): return Record(address, "leaf", "step", 0.0, 0.0, data)
def say(*words): print(*words, flush=True)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def store(path):
    with SqliteStore(path) as store:
        yield store


@pytest.fixture
def either(location):
    with open_store(location) as store:
        yield store


@pytest.fixture
def spawn(path):
    """Start a process that runs `body` as an async function, with pipes to talk to it."""
    children = []

    def start(body, store_path=path):
        program = f"{PRELUDE}\nasync def main():\n{textwrap.indent(textwrap.dedent(body), '    ')}\nanyio.run(main)"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        children.append(subprocess.Popen([sys.executable, "-c", program, str(store_path)], **pipes))
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.wait()
        child.stdin.close()
        child.stdout.close()
