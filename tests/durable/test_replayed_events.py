"""However a run is broken off and taken up again, a stream tells of each piece of work as new exactly once."""

import random
from collections import Counter

import pytest

from loopwright import BaseAgent, BranchAgent, FunctionAgent, HumanAgent, LlmAgent, LoopAgent, MapAgent, SequentialAgent
from loopwright.conditions import Fixed
from loopwright.events import AgentFailed, AgentFinished, AgentStarted, Progress, ToolCallUpdate
from loopwright.llm import Tool
from loopwright.store import SqliteStore
from loopwright.testing import FunctionModel, ScriptedModel, call

pytestmark = pytest.mark.anyio


@pytest.fixture
def store(tmp_path):
    with SqliteStore(tmp_path / "runs.db", synchronous="OFF") as store:
        yield store


async def news(stream):
    async with stream as run:
        return [event async for event in run if not event.replayed], run.result


def paths(events, *kinds):
    return Counter((type(event).__name__, event.path) for event in events if isinstance(event, kinds))


async def same(value):
    return value


async def fussy(n):
    return 1 // (n % 3)


class Pure(BaseAgent):
    async def execute(self, input, ctx):
        return input


def busy_flow():
    steps = [
        FunctionAgent(fussy, fallback=same),
        LoopAgent(same, until=Fixed(2), name="twice"),
        MapAgent(same, over=[], name="empty"),
        LlmAgent(FunctionModel(lambda request: "fine"), name="ask"),
        BranchAgent("input", cases={"fine": same}, name="choose"),
    ]
    item = SequentialAgent(
        [Pure(), FunctionAgent(lambda n: 1 // (n - 2), name="risky", inline=True), *steps], name="item"
    )
    return MapAgent(item, concurrency=3, continue_on_error=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
async def test_cancelling_or_leaving_at_any_point_loses_and_repeats_no_ending(store, seed):
    flow, chance = busy_flow(), random.Random(seed)
    expected, _ = await news(flow.stream(range(6)))
    seen, stream = [], flow.stream(range(6), store=store, run_id="r")
    for _ in range(4):
        left, leaves = chance.randrange(1, 40), chance.random() < 0.5
        async with stream as run:
            async for event in run:
                seen += [event] * (not event.replayed)
                if not (left := left - (not event.replayed)):
                    if leaves:
                        break
                    run.cancel()
        stream = flow.stream_resume("r", store=store)
    seen += (await news(stream))[0]
    seen += (await news(flow.stream_resume("r", store=store)))[0]
    assert paths(seen, AgentFinished) == paths(expected, AgentFinished)
    assert paths(seen, AgentFailed).keys() == paths(expected, AgentFailed).keys()


async def test_items_that_pause_one_by_one_are_each_reported_once(store):
    flow = MapAgent(SequentialAgent([same, HumanAgent("Fine?")], name="item"))
    seen, result = await news(flow.stream(list("abc"), store=store, run_id="r"))
    while result.pending:
        more, result = await news(flow.stream_resume("r", store=store, answers={result.pending[0].id: "yes"}))
        seen += more
    counts = paths(seen, AgentStarted, AgentFinished, Progress)
    assert counts.pop(("Progress", "map")) == 3
    assert list(counts.values()) == [1] * 2 * (1 + 3 * 3)


async def test_only_what_is_done_again_is_new_after_retry_failed_or_a_fork(store):
    broken = {"b"}

    def step(name):
        assert name not in broken
        return name

    flow = MapAgent(SequentialAgent([step], name="item"), continue_on_error=True)
    await flow.run(list("abc"), store=store, run_id="r")
    events, _ = await news(flow.stream_resume("r", store=store))
    assert not paths(events, AgentStarted, AgentFinished, AgentFailed, Progress)
    broken.clear()
    events, _ = await news(flow.stream_resume("r", store=store, retry_failed=True, only=[AgentFinished]))
    assert [event.path for event in events] == ["map/1/item/step", "map/1/item", "map"]
    events, _ = await news(flow.stream_fork("r", at="map/2", store=store, only=[AgentFinished]))
    assert [event.path for event in events] == ["map/2/item/step", "map/2/item", "map"]


@pytest.mark.parametrize(("answer", "ending"), [(True, "done"), (False, "failed")])
async def test_the_finished_calls_of_a_paused_turn_are_not_new(store, answer, ending):
    def look() -> str:
        return "seen"

    def pay() -> str:
        return "paid"

    model = ScriptedModel([[call("look"), call("missing"), call("pay")], "done"])
    agent = LlmAgent(model, tools=[look, Tool(pay, needs_approval=True)])
    first, result = await news(agent.stream("go", store=store, run_id="r", only=[ToolCallUpdate]))
    answers = {result.pending[0].id: answer}
    second, _ = await news(agent.stream_resume("r", store=store, answers=answers, only=[ToolCallUpdate]))
    ends = [(event.name, event.state) for event in first + second if event.state in ("done", "failed")]
    assert sorted(ends) == [("look", "done"), ("missing", "failed"), ("pay", ending)]


async def test_a_loops_exit_is_not_new_twice(store):
    flow = LoopAgent(lambda value, ctx: ctx.exit_loop())
    first, _ = await news(flow.stream(0, store=store, run_id="r", only=[Progress]))
    second, _ = await news(flow.stream_resume("r", store=store, only=[Progress]))
    assert (len(first), second) == (1, [])
