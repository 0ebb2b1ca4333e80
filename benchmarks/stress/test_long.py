"""Long runs: time a step and memory must not grow with the steps already taken, or with state that they leave alone.

Stores here have `synchronous="OFF"`. A million flushes would take many minutes, and would measure only the disk.
"""

import asyncio
import contextlib
import os

import pytest

from benchmarks.stress.harness import MB, Laps, alone, assert_flat, cpu_seconds, resident_mb
from loopwright import FunctionAgent, LoopAgent, MapAgent, ParallelAgent, Retry, SequentialAgent
from loopwright.conditions import Fixed
from loopwright.events import Progress
from loopwright.store import SqliteStore

stored_or_not = pytest.mark.parametrize("stored", [False, True], ids=["unstored", "stored"])


def store_in(folder):
    return SqliteStore(folder / "runs.db", synchronous="OFF") if folder else contextlib.nullcontext()


async def read_slowly(run, laps):
    """Read every event, with rests. Returns how many iterations the run got ahead by, at most."""
    seen = lead = 0
    async for event in run:
        if isinstance(event, Progress):
            seen += 1
            assert event.iteration == seen
            lead = max(lead, laps.steps - seen)
            if seen % 500 == 0:
                await asyncio.sleep(0.5 if seen % 250_000 == 0 else 0.002)
    assert seen == laps.steps
    return lead


async def long_loop(folder, streamed, iterations):
    laps = Laps(500)

    async def add(total, ctx):
        laps.step()
        ctx.state["count"] += 1
        return total + 2

    agent, state = LoopAgent(add, until=Fixed(iterations)), {"count": 0}
    with store_in(folder) as store:
        if streamed:
            async with agent.stream(0, state=state, store=store) as run:
                lead = await read_slowly(run, laps)
            assert 50 <= lead <= 256, f"the run should fill the backlog and then wait, but led by {lead}"
            result = run.result
        else:
            result = await agent.run(0, state=state, store=store)
    assert (result.status, result.output, result.state) == ("completed", 2 * iterations, {"count": iterations})
    return {steps: laps.up_to(steps) for steps in (10_000, iterations // 10, iterations)}


@pytest.mark.parametrize("streamed", [False, True], ids=["unread", "slow reader"])
@stored_or_not
def test_a_million_iterations(stored, streamed, row, tmp_path):
    """4 MB leaves room for SQLite's page cache. One pointer kept for each iteration would take 8."""
    assert_flat(alone(long_loop, stored and tmp_path, streamed, 1_000_000), row, more_mb=4)


async def wide_map(folder):
    laps, items = Laps(500), 100_000
    running = most = 0

    async def square(number, ctx):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await asyncio.sleep(0)
        running -= 1
        laps.step()
        ctx.state.append("seen", number)
        return number * number

    with store_in(folder) as store:
        result, seconds = await cpu_seconds(MapAgent(square, concurrency=8).run(list(range(items)), store=store))
    assert result.output == [number * number for number in range(items)]
    assert result.state == {"seen": list(range(items))}
    assert most == 8
    return {steps: laps.up_to(steps) for steps in (10_000, items)}, seconds / items * 1e6


@stored_or_not
def test_a_map_over_100000_items(stored, row, tmp_path):
    """A map keeps each item's output and writes until the join, so it is allowed 1 kB an item."""
    stretches, us_in_all = alone(wide_map, stored and tmp_path)
    assert_flat(stretches, row, slower=2, more_mb=90)
    assert us_in_all <= 3 * max(each.us_per_step for each in stretches.values()), "the fork or the join is slow"


async def beside_state(folder, megabytes):
    """A loop of the things that copy or record state: a retry, a fork and its join, and checkpoints."""
    laps, iterations = Laps(100), 2000

    async def count(value, ctx):
        laps.step()
        ctx.state["count"] += 1
        return value

    async def note(value, ctx):
        ctx.state["last"] = ctx.state["count"]

    async def idle(value):
        return None

    def ballast():
        """Half in one block, and half in many small containers, which are what is slow to copy."""
        rows = [{"id": row, "text": f"{row:0250}"} for row in range(megabytes * 1000)]
        return {"block": bytearray(b"x") * (megabytes * MB // 2), "rows": rows}

    body = SequentialAgent([FunctionAgent(count, retry=Retry(times=2)), ParallelAgent([note, idle])])
    agent = LoopAgent(body, until=Fixed(iterations), checkpoint_interval=10)
    state = {"count": 0, **ballast()}
    before = resident_mb()
    with store_in(folder) as store:
        result, seconds = await cpu_seconds(agent.run(state=state, store=store))
    assert result.state == {"count": iterations, "last": iterations, **ballast()}
    on_disk = sum(map(os.path.getsize, folder.iterdir())) / MB if folder else 0
    return laps.up_to(iterations), seconds, laps.up_to(iterations).resident_mb - before, on_disk


@stored_or_not
def test_100_mb_of_untouched_state(stored, row, tmp_path_factory):
    """The run takes its own copy of the state, and a store writes it: once each."""
    pairs = [
        [alone(beside_state, stored and tmp_path_factory.mktemp("store"), size) for size in (0, 100)] for _ in range(3)
    ]
    pairs.sort(key=lambda pair: pair[1][0].cost / pair[0][0].cost)  # two processes differ by chance, so take the median
    (light, light_seconds, *_), (heavy, heavy_seconds, more_mb, on_disk) = pairs[1]
    row(
        f"{light.us_per_step:,.0f} µs an iteration without it; with it: {heavy.cost / light.cost:.2f}x, "
        f"{heavy_seconds - light_seconds:+.1f} s in all, {more_mb:+,.0f} MB, {on_disk:,.0f} MB on disk"
    )
    assert heavy.cost / light.cost <= 1.5
    assert more_mb <= 200
    assert on_disk <= 150
