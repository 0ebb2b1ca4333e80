"""What it costs to start: importing the package, and running a workflow file through the command."""

import compileall
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from benchmarks.cases import ROOT, STOPWATCH, Case

pytestmark = pytest.mark.benchmark(group="start", timer=STOPWATCH.read)

FLOOR = """
import asyncio, anyio, opentelemetry.trace, pydantic
class Model(pydantic.BaseModel): x: int
anyio.run(anyio.sleep, 0)
"""
USED_ONCE = """
from loopwright import LoopAgent
from loopwright.conditions import Fixed
async def add(number): return number + 1
assert LoopAgent(add, until=Fixed(1)).run_sync(0).output == 1
"""
WORKFLOW = "type: loop\ninput: 0\nbody: {type: function, call: steps.py:add}\nuntil: {type: fixed, iterations: %d}\n"
READER = "- type: function\n  call: steps.py:same\n  input_mapping: ${state.%s_%d}\n  output_key: result_%d\n"


@pytest.fixture(scope="module", autouse=True)
def compiled():
    """pip compiles what it installs, so the dependencies are. A checkout may not be."""
    assert compileall.compile_dir(ROOT / "loopwright", quiet=1)


@dataclass(kw_only=True)
class Import(Case):
    """Some statements, timed inside a new interpreter."""

    code: str
    steps: int = 1

    def measure(self):
        program = f"import time; started = time.perf_counter()\n{self.code}\nprint(time.perf_counter() - started)"
        self.name = self.framework
        self.figures.append(float(self.run_python(["-c", program])))
        return self.figures[-1]


@dataclass(kw_only=True)
class Command(Case):
    """`loopwright run` on a loop, timed from outside."""

    folder: Path
    flags: tuple[str, ...] = ()

    def measure(self):
        (self.folder / "steps.py").write_text("async def add(number):\n    return number + 1\n")
        (self.folder / "loop.yaml").write_text(WORKFLOW % self.steps)
        started = time.perf_counter()
        output = self.run_python(["-m", "loopwright", "run", "loop.yaml", *self.flags], self.folder)
        self.name = self.framework
        self.figures.append(time.perf_counter() - started)
        assert output.split() == [str(self.steps)]
        return self.figures[-1]


def test_import_takes_at_most_1_3_times_the_dependencies_used_once(compare):
    floor = Import("floor", "import", code=FLOOR)
    ours = Import("loopwright", "import", code="from loopwright import LoopAgent")
    compare(
        floor,
        ours,
        Import("loopwright", "import and run once", code=USED_ONCE),
        Import("loopwright", "import LlmAgent", code="from loopwright import LlmAgent"),
        Import("burr", "import", code="from burr.core import ApplicationBuilder"),
        Import("agno", "import", code="from agno.workflow import Loop, Workflow"),
        Import("langgraph", "import", code="from langgraph.graph import StateGraph"),
        rounds=15,
    )
    assert ours.us_per_step / floor.us_per_step <= 1.3


def test_a_workflow_file_through_the_command(compare, tmp_path):
    """For information: there is no target. The times include starting Python."""
    compare(
        Command("loopwright", "--no-store", 10_000, folder=tmp_path, flags=("--no-store",)),
        Command("loopwright", "--no-store", 1, folder=tmp_path, flags=("--no-store",)),
        Command("loopwright", "stored", 10_000, folder=tmp_path),
        rounds=5,
    )


@dataclass(kw_only=True)
class Validate(Case):
    """`loopwright validate` on steps that each write a key of the state and read one, timed from outside."""

    folder: Path
    read: str

    def measure(self):
        (self.folder / "steps.py").write_text("def same(value):\n    return value\n")
        steps = "".join(READER % (self.read, number, number) for number in range(self.steps))
        (self.folder / "keys.yaml").write_text(f"type: sequential\nsteps:\n{steps}")
        started = time.perf_counter()
        output = self.run_python(["-m", "loopwright", "validate", "keys.yaml"], self.folder)
        self.name = self.framework
        self.figures.append(time.perf_counter() - started)
        assert (f"{self.steps:,} warnings" in output) == (self.read != "result")
        return self.figures[-1]


def test_2000_misspelt_keys_take_at_most_half_as_long_again_to_validate(compare, tmp_path):
    right = Validate("loopwright", "validate, spelt right", 2000, folder=tmp_path, read="result")
    wrong = Validate("loopwright", "validate, misspelt", 2000, folder=tmp_path, read="reslt")
    compare(right, wrong, rounds=5)
    assert wrong.us_per_step / right.us_per_step <= 1.5
