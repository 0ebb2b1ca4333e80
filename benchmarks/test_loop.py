"""What one iteration of a loop costs."""

import pytest

from benchmarks.cases import STOPWATCH, Case

pytestmark = pytest.mark.benchmark(group="loop", timer=STOPWATCH.read)


def test_loop_is_5_times_as_fast_as_the_fastest_peer(compare):
    ours = Case("loopwright", "loop", 10_000)
    peers = [Case(peer, "loop", 10_000) for peer in ("agno", "burr", "pydantic_graph", "langgraph")]
    compare(ours, *peers)
    assert min(peer.us_per_step for peer in peers) / ours.us_per_step >= 5


def test_time_per_iteration_stays_within_20_percent(compare):
    short, long = Case("loopwright", "loop", 10_000), Case("loopwright", "loop", 100_000)
    compare(short, long, rounds=15)
    assert 0.8 <= long.us_per_step / short.us_per_step <= 1.2


def test_memory_stays_flat(report):
    peaks = {steps: Case("loopwright", "loop", steps, "peak_bytes").measure() for steps in (10_000, 100_000)}
    for steps, peak in peaks.items():
        report(f"{steps:7,} iterations: at most {peak / 1000:,.1f} kB allocated")
    assert peaks[100_000] - peaks[10_000] < 90_000, "a byte or more was kept for each further iteration"


def test_other_kinds_of_loop(compare):
    """For information: there is no target. Each workload's result is still checked."""
    kinds = ("loop", "dict_output", "expression", "inline_sync_step", "sync_step")
    compare(*(Case("loopwright", kind, 10_000) for kind in kinds))
