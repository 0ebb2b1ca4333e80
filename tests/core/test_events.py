"""Events, and what happens when their reader is slow."""

import anyio
import pytest

from loopwright import FunctionAgent, LoopAgent, MapAgent, RunFailed, SequentialAgent, UsageError
from loopwright.conditions import Fixed
from loopwright.events import AgentFinished, Progress, RunFinished
from tests.support.steps import add_one, boom, echo

pytestmark = pytest.mark.anyio


async def events_of(agent, input=None, **options):
    async with agent.stream(input, **options) as run:
        return [event async for event in run]


async def test_events_tell_the_run_in_order():
    events = await events_of(LoopAgent(add_one, name="count", until=Fixed(2)), 0, run_id="r1")
    assert [(type(event).__name__, event.path) for event in events] == [
        ("RunStarted", "count"),
        ("AgentStarted", "count"),
        ("AgentStarted", "count/0/add_one"),
        ("AgentFinished", "count/0/add_one"),
        ("Progress", "count"),
        ("AgentStarted", "count/1/add_one"),
        ("AgentFinished", "count/1/add_one"),
        ("Progress", "count"),
        ("AgentFinished", "count"),
        ("RunFinished", "count"),
    ]
    assert (events[0].run_id, events[1].type, events[-1].result.output) == ("r1", "loop", 2)


async def test_a_map_reports_each_item_failed_or_not():
    events = await events_of(MapAgent(lambda n: 1 / n, continue_on_error=True), [1, 0, 2], only=[Progress])
    assert [(event.iteration, event.total) for event in events] == [(1, 3), (2, 3), (3, 3)]
    assert events[-1].eta == 0


async def test_an_events_output_is_its_own_copy():
    events = await events_of(SequentialAgent([echo, lambda items: items.clear()]), [1], only=[AgentFinished])
    assert events[0].output == [1]


async def test_an_output_that_cannot_be_copied_does_not_fail_a_watched_run():
    agent = SequentialAgent([lambda _: (n for n in range(3)), list])
    assert (await events_of(agent))[-1].result.output == [0, 1, 2]


async def test_a_failure_is_raised_after_its_events():
    events = []
    with pytest.raises(RunFailed):
        async with SequentialAgent([boom], name="flow").stream() as run:
            async for event in run:
                events.append(event)
    assert [(event.path, event.error) for event in events[3:5]] == [
        ("flow/boom", "ValueError: boom"),
        ("flow", "ValueError: boom"),
    ]
    assert events[-1].result is run.result
    assert run.result.status == "failed"


async def test_a_failure_is_raised_even_if_the_reader_stops_at_the_last_event():
    with pytest.raises(RunFailed):
        async with FunctionAgent(boom).stream() as run:
            async for event in run:
                if isinstance(event, RunFinished):
                    break


async def test_a_slow_reader_holds_the_run_back_and_misses_nothing():
    calls = []

    async def step(n):
        calls.append(n)
        return n + 1

    async with LoopAgent(step, until=Fixed(1000)).stream(0, only=[Progress]) as run:
        await anyio.wait_all_tasks_blocked()
        assert 0 < len(calls) < 300
        with pytest.raises(UsageError, match="has not ended"):
            _ = run.result
        assert [event.iteration async for event in run] == list(range(1, 1001))
    assert run.result.output == 1000


async def test_a_run_that_waits_for_its_reader_can_be_left():
    async with MapAgent(echo, concurrency=50).stream(range(1000)) as run:
        await anyio.wait_all_tasks_blocked()
    assert run.result.status == "cancelled"


@pytest.mark.parametrize("only", [Progress, ["Progress"], [int]])
async def test_only_takes_a_list_of_event_classes(only):
    with pytest.raises(UsageError, match="`only` takes a list"):
        await events_of(FunctionAgent(echo), only=only)
