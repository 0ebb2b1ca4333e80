"""What `process=True` gains on CPU-bound work, and what a call costs."""

import os
import statistics
import time

import pytest

from loopwright import FunctionAgent, LoopAgent, MapAgent
from loopwright.conditions import Fixed

pytestmark = pytest.mark.benchmark(group="processes")


def count_primes(limit):
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(2, limit))


def test_a_cpu_bound_map_is_at_least_1_7_times_as_fast_on_two_processes(benchmark, report):
    def seconds(concurrency, *, process=True):
        agent, started = (
            MapAgent(FunctionAgent(count_primes, process=process), concurrency=concurrency),
            time.monotonic(),
        )
        assert agent.run_sync([50_000] * 16).output == [5133] * 16
        return time.monotonic() - started

    cold = seconds(2)
    rounds = benchmark.pedantic(lambda: [(seconds(1), seconds(2), seconds(2, process=False)) for _ in range(5)])
    one, two, threads = map(statistics.median, zip(*rounds, strict=True))
    figures = {"one process": one, "two processes": two, "two, with their start": cold, "two threads": threads}
    for name, figure in figures.items():
        report(f"{name:36}{figure:8.2f} s{one / figure:8.2f} times as fast")
    assert one / two >= 1.7


def test_a_call_in_a_running_worker_takes_under_a_hundredth_of_starting_one(benchmark, report):
    def seconds(agent):
        started = time.monotonic()
        agent.run_sync(0)
        return time.monotonic() - started

    step = FunctionAgent(abs, process=True)
    seconds(step)
    call = benchmark.pedantic(seconds, (LoopAgent(step, until=Fixed(500)),)) / 500
    dying = MapAgent(FunctionAgent(os._exit, process=True), over=[1] * 4, concurrency=1, continue_on_error=True)
    start = (seconds(dying), seconds(dying))[1] / 4
    report(f"a call {call * 1e3:.2f} ms, a new worker {start * 1e3:.0f} ms")
    assert call < start / 100
