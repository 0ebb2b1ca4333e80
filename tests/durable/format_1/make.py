"""The workflow of `runs.db`, and how that file was made: `python -m tests.durable.format_1.make`.

The file stands for users' stored runs, so it is never made again. A new format gets a folder of its own.
"""

import datetime
import decimal
import enum
import uuid
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy
from pydantic import BaseModel

from loopwright import (
    BranchAgent,
    FunctionAgent,
    LlmAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    SequentialAgent,
    Usage,
)
from loopwright.accumulators import Best, Collect, Statistical
from loopwright.conditions import Convergence, Fixed, LlmJudge, Plateau
from loopwright.guards import Stuck
from loopwright.store import SqliteStore
from loopwright.testing import ScriptedModel, call

FILE = Path(__file__).with_name("runs.db")


class Colour(enum.Enum):
    RED = 1


@dataclass
class Point:
    x: float


class Order(BaseModel):
    total: decimal.Decimal


def varied():
    return {
        "containers": (1, {2}, frozenset({3}), {(4, 5): b"\x00\xff"}, {"$": None}),
        "times": [datetime.datetime(2025, 1, 2, 3, 4, tzinfo=datetime.UTC), datetime.timedelta(days=1)],
        "names": [uuid.UUID(int=7), PurePosixPath("a/b"), "naïve"],
        "numbers": [float("nan"), 2**80, numpy.arange(4, dtype="int16").reshape(2, 2)],
        "classes": [Colour.RED, Point(0.5), Order(total="9.90")],
    }


def workflow(ran):
    def step(name, work, **options):
        async def counted(value, ctx):
            ran.append(ctx.path)
            ctx.add_usage(Usage(input_tokens=1))
            return work(value, ctx.state)

        return FunctionAgent(counted, name=name, **options)

    def weather(city: str) -> str:
        """Look up the weather."""
        ran.append("weather")
        return f"rain in {city}"

    def note(value, state):
        state.append("notes", value)
        return value

    invert = step("invert", lambda value, state: 1 / value)
    body = [
        MapAgent(invert, over="[input, 0]", continue_on_error=True, output_mapping="${output[0]}"),
        LoopAgent(step("note", note), name="inner", until=Fixed(2)),
        BranchAgent("input < 0.25", cases={True: step("small", note, needs_approval=True)}, default=step("big", note)),
    ]
    rounds = LoopAgent(
        SequentialAgent(body),
        name="rounds",
        over=[1, 2, 4, 8],
        until=[Convergence(tolerance=1e-9), Plateau(patience=9, mode="min"), "output > 99"],
        adapt=lambda loop: {"seen": loop.iteration},
        accumulator={"all": Collect(), "best": Best("output", mode="max"), "stats": Statistical()},
        guards=[Stuck()],
        checkpoint_interval=2,
    )
    broken = step("broken", lambda value, state: state["missing"], retry=1, fallback=step("spare", note))
    steps = [
        step("values", lambda value, state: state.update(values=varied()) or value, repeatable=False),
        ParallelAgent([broken], name="race", first=1, output_mapping="${output.broken}"),
        LoopAgent(LlmAgent(name="write", tools=[weather]), name="refine", until=LlmJudge("Is it good?") | Fixed(3)),
        ParallelAgent([rounds, step("echo", lambda value, state: value)]),
    ]
    return SequentialAgent(steps, name="top")


def model():
    return ScriptedModel([call("weather", city="Oslo"), "Take a coat.", {"reason": "fine", "score": 90, "met": True}])


if __name__ == "__main__":
    for run_id in ("kept", "compact"):
        with SqliteStore(FILE, compact=run_id == "compact") as store:
            workflow([]).run_sync("Oslo?", store=store, run_id=run_id, model=model())
    FILE.with_name("runs.db-owners").unlink()
