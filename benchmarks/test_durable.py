"""What a stored run costs: in time an iteration, in space, and in time to resume."""

import os
import random
import shutil
import sqlite3
import statistics
import time
from contextlib import closing
from itertools import count

import numpy as np
import pytest

from benchmarks.cases import STOPWATCH, cases
from loopwright import FunctionAgent, LoopAgent, SequentialAgent
from loopwright.conditions import Fixed
from loopwright.guards import MaxIterations
from loopwright.store import SqliteStore

pytestmark = pytest.mark.benchmark(group="durable")


async def add(value):
    return value + 1


def interleaved(benchmark, ours, other, rounds):
    """The seconds that each function reports, round by round, so that a busy moment falls on both."""
    times = [], []
    benchmark.pedantic(lambda: times[0].append(ours()), setup=lambda: times[1].append(other()), rounds=rounds)
    return *map(statistics.median, times), statistics.median(a / b for a, b in zip(*times, strict=True))


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@pytest.mark.benchmark(group="durable", timer=STOPWATCH.read)
def test_a_durable_iteration_takes_at_most_1_5_times_a_raw_commit(compare):
    ours, floor, burr = cases("loop_durable", 1000, "loopwright", "floor", "burr")
    compare(floor, ours, burr, slow=cases("loop_durable", 1000, "langgraph", "dbos"), rounds=21)
    assert ours.us_per_step / floor.us_per_step <= 1.5


@pytest.mark.benchmark(group="durable", timer=STOPWATCH.read)
def test_1000_appends_of_1_kb_take_at_most_twice_the_floor_and_2_mb(compare):
    ours, floor = cases("loop_durable_growing", 1000, "loopwright", "floor")
    compare(floor, ours, slow=cases("loop_durable_growing", 1000, "dbos"), rounds=21)
    assert ours.us_per_step / floor.us_per_step <= 2
    assert ours.stored <= 2_000_000


@pytest.mark.parametrize("synchronous", ["FULL", "NORMAL"])
def test_a_durable_iteration_against_a_raw_commit_with_all_the_stores_settings(
    synchronous, benchmark, report, tmp_path
):
    """The target is for the default, FULL. NORMAL does not flush, which leaves the processor's share in view."""
    steps = 500
    agent = LoopAgent(add, until=Fixed(steps))
    with (
        SqliteStore(tmp_path / "runs.db", synchronous=synchronous) as store,
        closing(sqlite3.connect(tmp_path / "raw.db", isolation_level=None)) as raw,
    ):
        for setting in ("page_size=1024", "journal_mode=WAL", "wal_autocheckpoint=1000", f"synchronous={synchronous}"):
            raw.execute(f"PRAGMA {setting}")
        raw.execute("CREATE TABLE steps (number INTEGER PRIMARY KEY, data TEXT)")

        def commit():
            for number in range(steps):
                raw.execute("INSERT INTO steps VALUES (NULL, ?)", (f'{{"output":{number}}}',))

        def iterate():
            assert agent.run_sync(0, store=store).output == steps

        ours, theirs, ratio = interleaved(benchmark, lambda: timed(iterate), lambda: timed(commit), rounds=21)
    report(f"an iteration {ours / steps * 1e6:,.0f} µs, a raw commit {theirs / steps * 1e6:,.0f} µs: {ratio:.2f}x")
    assert ratio <= 2 or synchronous != "FULL"


@pytest.mark.parametrize("past", [0, 50, 99])
def test_resuming_at_100_000_takes_at_most_twice_as_long_as_at_10_000(past, benchmark, report, tmp_path):
    """Both runs stop `past` iterations after a round number, to try each phase of the checkpoints."""
    copies = count()

    def resumer(iterations):
        stopped = tmp_path / f"{iterations}.db"
        with SqliteStore(stopped, synchronous="OFF") as store:
            LoopAgent(add, guards=[MaxIterations(iterations)]).run_sync(0, store=store, run_id="run")
        agent = LoopAgent(add, guards=[MaxIterations(iterations + 1)])

        def resume():
            copy, results = shutil.copy(stopped, tmp_path / f"copy{next(copies)}.db"), []
            with open(copy, "rb+") as file:
                os.fsync(file.fileno())  # else the first commit would flush the whole copy
            seconds = timed(lambda: results.append(agent.resume_sync("run", store=copy)))
            assert results[0].output == iterations + 1
            os.remove(copy)
            return seconds

        return resume

    long, short, ratio = interleaved(benchmark, resumer(100_000 + past), resumer(10_000 + past), rounds=15)
    report(f"at {100_000 + past:,}: {long * 1e3:.1f} ms, at {10_000 + past:,}: {short * 1e3:.1f} ms: {ratio:.2f}x")
    assert ratio <= 2


def entry(number):
    return random.Random(number).randbytes(50).hex()


async def grow_dict(number, ctx):
    ctx.state["seen"][str(number)] = entry(number)
    return number + 1


async def grow_text(text):
    return text + entry(len(text))


@pytest.mark.parametrize(("step", "first"), [(grow_dict, 0), (grow_text, "")], ids=["dict in state", "text as output"])
def test_a_value_that_grows_by_1000_entries_takes_under_1_mb(step, first, benchmark, report, tmp_path):
    """An entry is 100 random characters. Growth is judged by the data, since how well rows fill pages varies."""

    def size(iterations):
        with SqliteStore(file := tmp_path / f"{iterations}.db", synchronous="OFF") as store:
            LoopAgent(step, name="loop", until=Fixed(iterations)).run_sync(first, state={"seen": {}}, store=store)
            run = store.export_run(store.runs()[0].run_id)
        data = sum(len(record.data) for record in run.records) + sum(len(content) for _, content in run.media)
        return file.stat().st_size, data

    (short, short_data), (long, long_data) = benchmark.pedantic(size, (1000,), rounds=1), size(4000)
    report(f"1,000 entries: {short / 1e6:.2f} MB, 4,000 entries: {long / 1e6:.2f} MB: {long / short:.2f}x")
    report(f"the data in those files: {long_data / short_data:.2f}x")
    assert max(short, long / 4) < 1_000_000
    assert long_data / short_data <= 4.4


def test_returning_a_20_mb_array_costs_at_most_1_2_times_storing_it(benchmark, report, tmp_path):
    """CPU time. The numbers are random, so that no two blocks are alike."""
    array, sizes = np.random.default_rng(0).random(2_500_000), []

    async def make(_):
        return array

    async def measure(array):
        return array.size

    def cpu(agent):
        with SqliteStore(file := tmp_path / "runs.db", synchronous="OFF") as store:
            started = time.process_time()
            agent.run_sync(None, store=store)
            seconds = time.process_time() - started
        sizes.append(file.stat().st_size)
        file.unlink()
        return seconds

    returning, storing = FunctionAgent(make), SequentialAgent([make, measure])
    returned, stored, ratio = interleaved(benchmark, lambda: cpu(returning), lambda: cpu(storing), rounds=11)
    report(f"as the run's output {returned * 1e3:.0f} ms, only stored {stored * 1e3:.0f} ms: {ratio:.2f}x")
    report(f"the file is {max(sizes) / array.nbytes:.3f} times the array's size")
    assert ratio <= 1.2
    assert array.nbytes < max(sizes) <= 1.05 * array.nbytes
