"""What 1,000 parallel branches cost, when each sleeps for 10 ms."""

import pytest

from benchmarks.cases import STOPWATCH, Case, cases

pytestmark = pytest.mark.benchmark(group="fan-out", timer=STOPWATCH.read)


def test_fanout_is_ahead_of_every_peer_and_at_most_1_5_times_a_task_group(compare):
    ours, floor, *peers = cases("fanout", 1000, "loopwright", "floor", "agno", "pydantic_graph")
    slow = cases("fanout", 1000, "adk", "agent_framework", "burr", "dbos", "langgraph", "llama")
    compare(floor, Case("floor", "fanout_on_anyio", 1000), ours, *peers, slow=slow, rounds=15)
    assert all(ours.us_per_step < peer.us_per_step for peer in peers + slow)
    assert ours.us_per_step / floor.us_per_step <= 1.5
