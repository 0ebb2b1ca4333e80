"""The workflow of `temporal.json`. A worker compares these functions' source with the run's, so leave it as it is."""

from pathlib import Path

from loopwright import BranchAgent, FunctionAgent, LlmAgent, LoopAgent, MapAgent, ParallelAgent, SequentialAgent
from loopwright.conditions import Fixed
from tests.durable.format_1.cases import Parcel

FILE = Path(__file__).with_name("temporal.json")


def weigh(parcel):
    return parcel.number


def double(number):
    return number * 2


def is_large(number):
    return number > 10


def look(city: str) -> str:
    """Look up the weather."""
    return f"rain in {city}"


def workflow():
    steps = [
        MapAgent(weigh, name="weights", over=[Parcel(1), Parcel(2)], output_mapping="${sum(output)}"),
        LoopAgent(double, name="grow", until=Fixed(2), checkpoint_interval=1),
        BranchAgent(is_large, name="size", cases={True: FunctionAgent(double, needs_approval=True)}),
        ParallelAgent([double, is_large], name="both"),
        LlmAgent(name="plan", tools=[look]),
    ]
    return SequentialAgent(steps, name="top")
