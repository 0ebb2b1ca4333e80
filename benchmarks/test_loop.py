"""What one iteration of a loop costs."""

import pytest

from benchmarks.cases import STOPWATCH, Case, cases

pytestmark = pytest.mark.benchmark(group="loop", timer=STOPWATCH.read)


def test_loop_is_10_times_as_fast_as_the_fastest_peer(compare):
    ours, floor, *peers = cases("loop", 10_000, "loopwright", "floor", "agno", "burr")
    slow = cases("loop", 10_000, "pydantic_graph", "langgraph")
    compare(ours, floor, *peers, slow=slow, rounds=15)
    assert min(peer.us_per_step for peer in peers + slow) / ours.us_per_step >= 10


def test_a_plain_def_loop_is_3_times_as_fast_as_the_fastest_peer_and_ahead_with_conditions(compare):
    ours, *peers = cases("sync_loop", 10_000, "loopwright", "agno", "burr")
    converging = Case("loopwright", "sync_converging", 10_000)
    compare(ours, *peers, converging, Case("loopwright", "sync_with_predicate", 10_000), rounds=7)
    fastest = min(peer.us_per_step for peer in peers)
    assert fastest / ours.us_per_step >= 3
    assert converging.us_per_step < fastest


def test_a_traced_iteration_takes_at_most_1_3_times_a_bare_span(compare):
    ours, floor, peer = cases("loop_traced", 10_000, "loopwright", "floor", "burr")
    compare(floor, ours, peer, rounds=15)
    assert ours.us_per_step / floor.us_per_step <= 1.3


def test_time_per_iteration_stays_within_20_percent(compare):
    short, long = Case("loopwright", "loop", 10_000), Case("loopwright", "loop", 100_000)
    compare(short, long, rounds=15)
    # The best rounds: a short run falls whole into a slow moment or outside it, so its median swings between the two.
    assert 0.8 <= (min(long.figures) / long.steps) / (min(short.figures) / short.steps) <= 1.2


def test_memory_stays_flat(report):
    peaks = {steps: Case("loopwright", "loop", steps, "peak_bytes").measure() for steps in (10_000, 100_000)}
    for steps, peak in peaks.items():
        report(f"{steps:7,} iterations: at most {peak / 1000:,.1f} kB allocated")
    assert peaks[100_000] - peaks[10_000] < 90_000, "a byte or more was kept for each further iteration"


def test_other_kinds_of_loop(compare):
    """For information: there is no target. Each workload's result is still checked."""
    kinds = ("loop", "dict_output", "expression", "inline_sync_step")
    compare(*(Case("loopwright", kind, 10_000) for kind in kinds))
