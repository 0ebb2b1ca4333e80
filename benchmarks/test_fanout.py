"""What 1,000 parallel branches cost, when each sleeps for 10 ms or calls a scripted model."""

import pytest

from benchmarks.cases import STOPWATCH, Case, cases

pytestmark = pytest.mark.benchmark(group="fan-out", timer=STOPWATCH.read)


def test_fanout_is_ahead_of_every_peer_and_at_most_1_5_times_a_task_group(compare):
    ours, floor, *peers = cases("fanout", 1000, "loopwright", "floor", "agno", "pydantic_graph")
    slow = cases("fanout", 1000, "adk", "agent_framework", "burr", "dbos", "langgraph", "llama")
    other_floors = [Case("floor", workload, 1000) for workload in ("fanout_in_scopes", "fanout_on_anyio")]
    compare(floor, *other_floors, ours, *peers, slow=slow, rounds=15)
    assert all(ours.us_per_step < peer.us_per_step for peer in peers + slow)
    assert ours.us_per_step / floor.us_per_step <= 1.5


def test_a_token_budget_at_most_doubles_the_time_of_parallel_model_calls(compare):
    free, budgeted = (Case("loopwright", workload, 1000) for workload in ("model_calls", "budgeted_model_calls"))
    compare(free, budgeted, rounds=7)
    assert budgeted.us_per_step / free.us_per_step <= 2
