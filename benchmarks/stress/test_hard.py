"""Hard runs: many at once, deeply nested, with a failing model, and short of memory."""

import asyncio
import gc
import os
import random
import subprocess
import sys
import threading
import weakref
from collections import Counter

import pytest

from benchmarks.stress.harness import MB, alone, cpu_seconds, resident_mb
from loopwright import (
    BranchAgent,
    FunctionAgent,
    LlmAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    Retry,
    RunFailed,
    SequentialAgent,
)
from loopwright.conditions import Fixed
from loopwright.guards import Budget, Duration, Resources
from loopwright.store import SqliteStore
from loopwright.testing import call
from tests.support.model_server import DROP, ModelServer, http_error, turn


class Deps:
    """Something of a run's own, to see whether the run outlives its result."""

    def __init__(self, everyone):
        self.everyone = everyone


async def many_runs(path):
    runs, rounds, alive = 1000, 5, weakref.WeakSet()

    async def meet(number, ctx):
        await ctx.deps.everyone.wait()
        return number

    async def note(number, ctx):
        await asyncio.sleep(0)
        if number % 10 == 1 and ctx.loop.iteration == 2:
            raise ValueError(number)
        if number % 10 == 2 and ctx.loop.iteration == 2:
            ctx.deps.task.cancel()
            await asyncio.Event().wait()
        ctx.state.append("notes", number)

    def in_a_thread(number):
        return number

    body = ParallelAgent([note, in_a_thread], output_mapping="${output.in_a_thread}", timeout=600)
    agent = SequentialAgent([meet, LoopAgent(body, until=Fixed(rounds))])

    async def one(number, everyone):
        deps = Deps(everyone)
        deps.task = asyncio.current_task()
        alive.add(deps)
        try:
            result = await agent.run(number, deps=deps, store=path)
        except RunFailed as failure:
            assert failure.__cause__.args == (number,)
            return failure.result.status
        except asyncio.CancelledError:
            return "cancelled"
        assert (result.output, result.state) == (number, {"notes": [number] * rounds})
        return result.status

    async def wave(size):
        everyone = asyncio.Barrier(size)
        endings, seconds = await cpu_seconds(asyncio.gather(*(one(number, everyone) for number in range(size))))
        assert endings == [{1: "failed", 2: "cancelled"}.get(number % 10, "completed") for number in range(size)]
        return seconds / size

    few = sum([await wave(50) for _ in range(10)]) / 10
    many = await wave(runs)
    await asyncio.sleep(0)  # the loop lets go of the last tasks
    gc.collect()
    if path:
        with SqliteStore(path) as store:
            assert Counter(run.status for run in store.runs()) == {"completed": 1200, "failed": 150, "cancelled": 150}
    return few, many, len(alive)


@pytest.mark.parametrize("stored", [False, True], ids=["unstored", "stored"])
def test_1000_runs_at_once(stored, row, tmp_path):
    """No run goes on until all have started. A tenth then fail, and a tenth are cancelled."""
    few, many, kept = alone(many_runs, tmp_path / "runs.db" if stored else None)
    row(f"{few * 1e3:.1f} ms a run among 50; among 1,000: {many / few:.2f}x; {kept} left in memory")
    assert many / few <= 3
    assert kept == 0


# Retrying the planted failure at each of 100 levels would take 2**100 attempts.
OPTIONS = {"timeout": 600, "retry": Retry(times=1, on=[TimeoutError]), "guards": [Duration(600)]}
WRAPPERS = {
    "sequence": lambda inner: SequentialAgent([inner], name="n"),
    "loop": lambda inner: LoopAgent(inner, name="n", until=Fixed(1)),
    "parallel": lambda inner: ParallelAgent([inner], name="n", output_mapping="${output.n}"),
    "map": lambda inner: MapAgent(inner, name="n", over="[input]", output_mapping="${output[0]}"),
    "branch": lambda inner: BranchAgent("input > 0", name="n", cases={True: inner}),
    "loop with options": lambda inner: LoopAgent(inner, name="n", until=Fixed(1), **OPTIONS),
}


async def nested(kinds, path):
    """The innermost step fails once, so a failure climbs every level, and a resume descends them again."""
    broken = False

    async def add(number, ctx):
        if broken:
            raise ValueError("at the bottom")
        ctx.state["reached"] = True
        return number + 1

    def nest(depth):
        agent = FunctionAgent(add, name="n")
        for level in range(depth):
            agent = WRAPPERS[kinds[level % len(kinds)]](agent)
        return agent

    agents, seconds = {depth: nest(depth) for depth in (10, 100)}, {10: [], 100: []}
    for _ in range(7):
        for depth, agent in agents.items():
            result, taken = await cpu_seconds(agent.run(1))
            assert (result.output, result.state) == (2, {"reached": True})
            seconds[depth].append(taken / depth)

    broken = True
    with pytest.raises(RunFailed, match="at the bottom"):
        async with agents[100].stream(1, store=path, run_id="deep") as run:
            await run.wait()
    broken = False
    result = await agents[100].resume("deep", store=path)
    assert (result.status, result.output, result.state) == ("completed", 2, {"reached": True})
    return min(seconds[10]), min(seconds[100])


@pytest.mark.parametrize("kind", [*WRAPPERS, "mixed"])
def test_nesting_100_deep(kind, row, tmp_path):
    shallow, deep = alone(nested, list(WRAPPERS) if kind == "mixed" else [kind], tmp_path / "runs.db")
    row(f"{shallow * 1e6:,.0f} µs a level at 10 deep; at 100: {deep / shallow:.2f}x")
    assert deep / shallow <= 3


async def failing_model(protocol, path):
    """Over real sockets. Faults are drawn for each conversation, so they do not depend on the order of requests."""
    items, retries = 250, 2
    faults = [http_error(429, retry_after=0), http_error(503), DROP, turn("a wrong answer", then=DROP)]
    dice = [random.Random(number) for number in range(items)]
    failed = [[] for _ in range(items)]
    doubled = Counter()

    def reply(request):
        messages = request.body["messages"]
        question = messages[0]["content"]
        number = int(question if isinstance(question, str) else question[0]["text"])
        failed[number].append(dice[number].random() < 0.2)
        if failed[number][-1]:
            return dice[number].choice(faults)
        return call("double", number=number) if len(messages) == 1 else f"It is {2 * number}."

    async def double(number: int) -> int:
        """Double a number."""
        doubled[number] += 1
        return 2 * number

    ask = LlmAgent(prompt="${str(input)}", tools=[double])
    agent = MapAgent(ask, concurrency=16, continue_on_error=True, guards=[Budget(model_calls=10 * items)])
    with ModelServer(default=reply) as server:
        result = await agent.run(list(range(items)), model=server.model(protocol, retries=retries), store=path)

    lost = [number for number in range(items) if failed[number][-1]]
    assert lost, "some calls should use up their retries"
    assert all(failed[number][-retries - 1 :] == [True] * (retries + 1) for number in lost)
    assert sorted(error.index for error in result.errors) == lost
    assert result.output == [None if number in lost else f"It is {2 * number}." for number in range(items)]
    assert doubled == {number: 1 for number in range(items) if False in failed[number]}
    assert result.usage.tool_calls == len(doubled)
    return sum(map(len, failed)), sum(map(sum, failed)), len(lost)


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
def test_a_fifth_of_model_calls_fail(protocol, row, tmp_path):
    requests, failures, lost = alone(failing_model, protocol, tmp_path / "runs.db")
    row(f"{failures} of {requests} requests failed; {lost} of 250 items ran out of retries, and were reported")
    assert 0.15 <= failures / requests <= 0.25


async def hoarding(path):
    """Each iteration keeps 1 MB more. The limit is 200 MB away, and the loop would go on to 400."""
    hoard, iterations = [], 400

    async def keep(count):
        hoard.append(b"x" * MB)
        return count + 1

    def within(limit):
        return LoopAgent(keep, until=Fixed(iterations), guards=[Resources(memory_mb=limit)])

    limit = resident_mb() + 200
    stopped = await within(limit).run(0, store=path, run_id="run")
    over = resident_mb() - limit
    assert (stopped.status, stopped.stop_reason, stopped.output) == ("stopped", "resources", len(hoard))

    near = LoopAgent(lambda count: count + 1, until=Fixed(2000), guards=[Resources(memory_mb=resident_mb() + 5)])
    assert (await near.run(0)).status == "completed", "a run that stays just below its limit must be left alone"

    resumed = await within(limit + 400).resume("run", store=path)
    assert (resumed.status, resumed.output, len(hoard)) == ("completed", iterations, iterations)
    return stopped.iterations, over


def test_nearing_the_memory_guard(row, tmp_path):
    """Memory is sampled every 10 ms, so the run passes the limit by what it can take in that time."""
    iterations, over = alone(hoarding, tmp_path / "runs.db")
    row(f"stopped after {iterations} iterations of 1 MB, {over:.0f} MB over the limit, and resumed to the end")
    assert 0 < over <= 100


async def leak(kind):
    if kind == "tasks":
        leak.task = asyncio.create_task(asyncio.sleep(60))
    if kind == "threads":
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    if kind == "files":
        os.open(os.devnull, os.O_RDONLY)
    if kind == "processes":
        leak.child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3)"])


@pytest.mark.parametrize("kind", ["tasks", "threads", "files", "processes"])
def test_the_check_for_leaks_sees(kind):
    with pytest.raises(AssertionError, match=f"leaked {kind}"):
        alone(leak, kind)
