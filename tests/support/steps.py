"""Small steps, and every way to nest one, for tests of the engine."""

import asyncio

import anyio
import pytest
import trio

from loopwright import (
    BaseAgent,
    BranchAgent,
    FunctionAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    RunFailed,
    SequentialAgent,
)
from loopwright.conditions import Fixed


async def echo(value):
    return value


async def add_one(value):
    return value + 1


async def boom(value):
    raise ValueError("boom")


async def hang(value):
    await anyio.sleep_forever()


def named(name, function, **options):
    return FunctionAgent(function, name=name, **options)


class Wrapper(BaseAgent):
    """A user's composite."""

    child: BaseAgent

    async def execute(self, input, ctx):
        return await ctx.call(self.child, input)


class Gatherer(BaseAgent):
    """A user's composite that forks."""

    child: BaseAgent

    async def execute(self, input, ctx):
        return await ctx.gather([(self.child, input)])


CONTAINERS = {
    "sequential": lambda child: SequentialAgent([child], name="sequential"),
    "parallel": lambda child: ParallelAgent([child]),
    "race": lambda child: ParallelAgent([child], first=1),
    "map": lambda child: MapAgent(child, over="[input]"),
    "branch": lambda child: BranchAgent("true", cases={True: child}),
    "loop": lambda child: LoopAgent(child, until=Fixed(1)),
    "fallback": lambda child: FunctionAgent(boom, name="first_choice", fallback=child),
    "call": lambda child: Wrapper(child=child),
    "gather": lambda child: Gatherer(child=child),
}
in_every_container = pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)


async def failure_of(agent, *input, **options):
    with pytest.raises(RunFailed) as raised:
        await agent.run(*input, **options)
    return raised.value


def count_tasks():
    """How many tasks are alive on this event loop."""
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        return len(asyncio.all_tasks())
    return trio.lowlevel.current_statistics().tasks_living
