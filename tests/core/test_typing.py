"""A user's program, as mypy and pyright see it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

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


INFERRED = """
from collections.abc import Sequence
from typing import assert_type

from pydantic import BaseModel

from loopwright import Approval, HumanAgent, Result, WaitAgent


class Answer(BaseModel):
    score: int


class Deps:
    rate: float


def spell(n: int, ctx: Context[Deps]) -> str:
    assert_type(ctx.deps, Deps)
    print(ctx.deps.rat)  # wrong
    return str(n)


async def grade(facts: dict[str, Any], ctx: Context) -> Answer:
    assert_type(ctx.deps, Any)
    return Answer(score=1)


def context_first(context: Context, n: int) -> str:
    return str(n)


async def no_input() -> float:
    return 1.0


def only_context(*, ctx: Context) -> str:
    return ctx.path


judge = LlmAgent("openai:gpt-5", output_type=Answer, tools=[grade], retry=2, input_mapping="${input.text}")


async def every_way_to_run() -> None:
    assert_type(await judge.run("x"), Result[Answer])
    assert_type(judge.run_sync("x"), Result[Answer])
    assert_type(await judge.resume("id", store="runs.db"), Result[Answer])
    assert_type(judge.resume_sync("id", store="runs.db"), Result[Answer])
    assert_type(await judge.fork("id", at="a", store="runs.db"), Result[Answer])
    assert_type(judge.fork_sync("id", at="a", store="runs.db"), Result[Answer])
    async with judge.stream("x") as run:
        assert_type(await run.wait(), Result[Answer])
    async with judge.stream_resume("id", store="runs.db") as resumed:
        assert_type(resumed.result, Result[Answer])
    async with judge.stream_fork("id", at="a", store="runs.db") as forked:
        assert_type(forked.result, Result[Answer])
    await FunctionAgent(note).run("one")  # wrong


judge.run_sync("x").output.scor  # wrong
FunctionAgent(double).run_sync("one")  # wrong
FunctionAgent(spell).stream("one")  # wrong
FunctionAgent(grade).run_sync(1)  # wrong
LlmAgent(output_type=Answer, max_turn=3)  # wrong
LlmAgent(temperature="low")  # wrong
FunctionAgent(double, fallback=3)  # wrong

assert_type(FunctionAgent(double).run_sync(1).output, int)
assert_type(FunctionAgent(spell, needs_approval=True).run_sync(1).output, str)
assert_type(FunctionAgent(grade).run_sync({}).output, Answer)
assert_type(FunctionAgent(context_first).run_sync(1).output, str)
assert_type(FunctionAgent(no_input).run_sync("unused").output, float)
assert_type(FunctionAgent(only_context).run_sync().output, str)
assert_type(LlmAgent(output_type=list[Answer]).run_sync().output, list[Answer])
assert_type(HumanAgent("Score?", output_type=Answer, expires=60).run_sync().output, Answer)
assert_type(WaitAgent(signal="scored", output_type=Answer).run_sync().output, Answer)
assert_type(LoopAgent(note, until=Fixed(3)).run_sync(1).output, int)
assert_type(MapAgent(LoopAgent(judge), over="input.texts").run_sync().output, list[Answer])
assert_type(SequentialAgent((double, spell, judge)).run_sync(1).output, Answer)
assert_type(SequentialAgent((judge, no_input)).run_sync().output, float)

assert_type(LlmAgent().run_sync().output, Any)
assert_type(LlmAgent(output_type={"type": "integer"}).run_sync().output, Any)
assert_type(LlmAgent(output_type=Answer, output_mapping="${output.score}").run_sync().output, Any)
assert_type(LlmAgent(output_type=Answer, handoffs=["billing"]).run_sync().output, Any)
assert_type(LlmAgent(output_type=Answer, until=Fixed(2)).run_sync().output, Any)
assert_type(FunctionAgent(double, input_mapping="${input.n}").run_sync({"n": 1}).output, Any)
assert_type(FunctionAgent(double, fallback=spell).run_sync(1).output, Any)
assert_type(FunctionAgent(double, needs_approval=Approval(on_denied=spell)).run_sync(1).output, Any)
assert_type(FunctionAgent(sum).run_sync([0.5]).output, Any)
assert_type(FunctionAgent(lambda x: x).run_sync(1).output, Any)
assert_type(HumanAgent("Score?", output_type=int, expires=60, default=None).run_sync().output, Any)
assert_type(WaitAgent(60, signal="scored", output_type=int, default="late").run_sync().output, Any)
assert_type(LoopAgent(double, accumulator=Collect()).run_sync(1).output, Any)
assert_type(LoopAgent(spell, over="input").run_sync([]).output, Any)
assert_type(MapAgent(double, continue_on_error=True).run_sync([1]).output, Any)
assert_type(MapAgent(double, output_mapping="${len(output)}").run_sync([1]).output, Any)
assert_type(MapAgent(sorted).run_sync([[1]]).output, Any)
assert_type(SequentialAgent([double, spell]).run_sync(1).output, Any)
assert_type(Twice(double).run_sync("anything").output, Any)


class Lenient(MapAgent):
    continue_on_error: bool = True
    label: str = ""


class Judge(LlmAgent[Answer]):
    output_type: type[Answer] = Answer


def with_no_type_arguments(agent: BaseAgent, result: Result, steps: Sequence[AgentLike]) -> BaseAgent:
    assert_type(agent.run_sync(1).output, Any)
    assert_type(result.output, Any)
    return SequentialAgent(steps)


mixed = [FunctionAgent(double), FunctionAgent(grade)]
with_no_type_arguments(judge, judge.run_sync(), mixed)
assert_type(Lenient(double, label="a").run_sync([1]).output, Any)
assert_type(Judge().run_sync().output, Answer)
"""


def copies_of_every_field():
    """A typed constructor lists its keywords apart from the fields, so a new field must be added there too."""
    for name in (name for name in loopwright.__all__ if name.endswith("Agent")):
        if isinstance(kind := getattr(loopwright, name), type) and issubclass(kind, loopwright.BaseAgent):
            keywords = ", ".join(f"{field}=agent.{field}" for field in kind.model_fields)
            yield f"def copy_{name}(agent: loopwright.{name}) -> None: loopwright.{name}({keywords})"


def run(*command):
    root = Path(loopwright.__file__).parents[1]
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it asks PyPI for a newer version
    return subprocess.run([sys.executable, "-m", *command], cwd=root, env=environment, capture_output=True, text=True)


def mypy(program, cache):
    checked = run("mypy", "--strict", "--config-file=", "--follow-imports=silent", f"--cache-dir={cache}", program)
    errors = [line for line in checked.stdout.splitlines() if ": error:" in line]
    return {int(line.split("program.py:")[1].split(":")[0]) for line in errors}, checked


def pyright(program, cache):
    checked = run("pyright", "--outputjson", "--pythonpath", sys.executable, program)
    errors = [each for each in json.loads(checked.stdout)["generalDiagnostics"] if each["severity"] == "error"]
    return {each["range"]["start"]["line"] + 1 for each in errors}, checked


@pytest.mark.slow
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_types_are_inferred_and_only_the_wrong_lines_are_errors(checker, tmp_path, request):
    lines = [*PROGRAM.splitlines(), *INFERRED.splitlines(), "import loopwright", *copies_of_every_field()]
    program = tmp_path / "program.py"
    program.write_text("\n".join(lines))
    cache = request.config.cache.mkdir("mypy") if hasattr(request.config, "cache") else tmp_path
    found, checked = checker(program, cache)
    wrong = {number for number, line in enumerate(lines, 1) if line.endswith("# wrong")}
    assert [lines[number - 1] for number in sorted(found ^ wrong)] == [], checked.stdout + checked.stderr
