"""A user's program, as a strict type checker sees it."""

import subprocess
import sys
from pathlib import Path

import loopwright

PROGRAM = """
from typing import Any

from pydantic import Field

from loopwright import (
    AgentLike, BaseAgent, BranchAgent, Context, FunctionAgent, LlmAgent, LoopAgent, MapAgent, ParallelAgent, Retry,
    SequentialAgent,
)
from loopwright.accumulators import Collect, LastN
from loopwright.conditions import Fixed
from loopwright.events import Progress
from loopwright.guards import Duration


def double(n: int) -> int:
    return 2 * n


async def note(n: int, ctx: Context) -> int:
    ctx.state.append("seen", ctx.loop.iteration)
    return n


class Twice(BaseAgent):
    child: AgentLike = Field(kw_only=False)

    async def execute(self, input: Any, ctx: Context) -> Any:
        return await ctx.gather([(self.child, input), (double, await ctx.call(self.child, input), "again")])


flow = SequentialAgent(
    [
        double,
        FunctionAgent(double, inline=True, retry=2, fallback=double, timeout=1.5),
        ParallelAgent([double, Twice(double)], first=1, reducers={"n": max}, retry=Retry(2, on=[OSError])),
        MapAgent(double, over="input.values()", timeout="30s"),
        BranchAgent(len, cases={1: double, 2: LlmAgent("openai:gpt-5")}, default=double),
        LoopAgent(note, until=Fixed(3) | "output > 2", accumulator={"all": Collect(), "few": LastN(2)}),
        LoopAgent(note, while_=lambda loop: loop.iteration < 3, guards=[Duration(5)]),
    ],
    name="flow",
)


async def main() -> int:
    async with flow.stream(1, state={"n": 0}) as run:
        async for event in run:
            if isinstance(event, Progress):
                return event.iteration
    return (await flow.run(1, deps=object())).iterations + flow.run_sync().usage.input_tokens


SequentialAgent(double)  # wrong
SequentialAgent([double, 3])  # wrong
SequentialAgent([double], "flow")  # wrong
MapAgent()  # wrong
MapAgent(double, concurrency="many")  # wrong
LoopAgent(double, untill=Fixed(3))  # wrong
FunctionAgent("double")  # wrong
flow.run_sync(1, stat={})  # wrong
flow.run_sync().outptu  # wrong
"""


def test_only_the_wrong_lines_are_errors(tmp_path, request):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    cache = request.config.cache.mkdir("mypy") if hasattr(request.config, "cache") else tmp_path
    options = ["--strict", "--config-file=", "--follow-imports=silent", f"--cache-dir={cache}"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, program],
        cwd=Path(loopwright.__file__).parents[1],
        capture_output=True,
        text=True,
    )
    found = {
        int(line.split("program.py:")[1].split(":")[0]) for line in checked.stdout.splitlines() if ": error:" in line
    }
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, checked.stdout + checked.stderr
