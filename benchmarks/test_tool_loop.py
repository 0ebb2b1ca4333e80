"""What one turn of a tool loop costs, apart from the model and the tool."""

import pytest

from benchmarks.cases import STOPWATCH, Case, cases

pytestmark = pytest.mark.benchmark(group="tool loop", timer=STOPWATCH.read)


def test_turn_is_10_times_as_fast_as_the_fastest_peer(compare):
    ours, guarded = Case("loopwright", "tool_loop", 200), Case("loopwright", "guarded_tool_loop", 200)
    peers = cases("tool_loop", 200, "langgraph", "pydantic_ai")
    compare(ours, guarded, peers[0], slow=peers[1:])
    assert min(peer.us_per_step for peer in peers) / ours.us_per_step >= 10


def test_time_per_turn_at_most_doubles_by_2000_turns(compare):
    short, long = Case("loopwright", "tool_loop", 200), Case("loopwright", "tool_loop", 2_000)
    compare(short, long, Case("loopwright", "guarded_tool_loop", 2_000))
    assert long.us_per_step / short.us_per_step <= 2
