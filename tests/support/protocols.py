"""The npm clients of MCP and AG-UI, and workflows that end in every way short of success."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from loopwright import BaseAgent, FunctionAgent, LoopAgent, MapAgent, SequentialAgent
from loopwright.guards import Guard, MaxIterations

CLIENTS = Path(__file__).parents[2] / "scripts/protocol-clients"


def node(script, *arguments, cwd=None):
    """What a client printed, and its stderr."""
    if not (shutil.which("node") and (CLIENTS / "node_modules").exists()):
        pytest.skip("needs Node and the clients: npm install --prefix scripts/protocol-clients")
    words = [word if isinstance(word, str) else json.dumps(word) for word in arguments]
    done = subprocess.run(["node", CLIENTS / script, *words], capture_output=True, text=True, cwd=cwd, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


class Opaque(BaseAgent, listed=False):
    async def execute(self, input, ctx):
        return {"handle": object()}


class Curfew(Guard, listed=False):
    per_iteration = True

    def check(self, watch):
        return "It is late." if watch.loop.iteration else None


def flawed():
    def broken(_):
        raise ValueError("no luck \ud800")

    def step(_):
        return 1

    return [
        FunctionAgent(broken),
        LoopAgent(step, name="stopped", guards=[MaxIterations(2)]),
        LoopAgent(step, name="limited", until="output == 0", max_iterations=2),
        SequentialAgent([LoopAgent(step, guards=[Curfew(action="exit")]), str], name="late"),
        SequentialAgent([lambda _: [1, 0], MapAgent(lambda n: 1 / n, continue_on_error=True)], name="patchy"),
        Opaque(name="opaque"),
    ]


FLAWS = [
    ("broken", "failed", "no luck"),
    ("stopped", "stopped", "limit of 2 iterations"),
    ("limited", "incomplete", "A guard cut limited short"),
    ("late", "incomplete", "It is late."),
    ("patchy", "incomplete", "division by zero"),
    ("opaque", "incomplete", "in place of data"),
]
