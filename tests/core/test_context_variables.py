"""A context variable stays with the item, branch or tool call that set it."""

from contextvars import ContextVar

import anyio
import pytest

from loopwright import FunctionAgent, LlmAgent, LoopAgent, MapAgent, ParallelAgent, SequentialAgent
from loopwright.testing import ScriptedModel, call

pytestmark = pytest.mark.anyio

tenant = ContextVar("tenant", default="nobody")


async def swap(name: str) -> str:
    """Become `name`, and say who was there before."""
    before = tenant.get()
    tenant.set(name)
    await anyio.lowlevel.checkpoint()
    assert tenant.get() == name
    return before


@pytest.mark.parametrize("concurrency", [1, 2, None])
@pytest.mark.parametrize("step", [swap, FunctionAgent(lambda name: tenant.set(name).old_value, inline=True)])
async def test_each_item_of_a_map_starts_from_the_callers_values(step, concurrency):
    tenant.set("caller")
    assert (await MapAgent(step, concurrency=concurrency).run(list("abcde"))).output == ["caller"] * 5
    assert tenant.get() == "caller"


async def test_branches_that_take_turns_are_apart():
    flow = ParallelAgent([FunctionAgent(swap, name=name) for name in "abc"], concurrency=1)
    assert (await flow.run("x")).output == dict.fromkeys("abc", "nobody")


async def test_the_items_of_a_loop_are_apart():
    assert (await LoopAgent(swap, over=list("abc")).run()).output == "nobody"


async def test_the_steps_of_one_item_share_its_values():
    flow = MapAgent(SequentialAgent([swap, lambda _: tenant.get()]), concurrency=1)
    assert (await flow.run(list("abc"))).output == list("abc")


async def test_an_item_that_fails_or_times_out_leaves_nothing_behind():
    async def step(name):
        before = await swap(name)
        await anyio.sleep(60 * (name == "slow"))
        return {"fine": before}[name]

    flow = MapAgent(FunctionAgent(step, timeout=0.2), concurrency=1, continue_on_error=True)
    assert (await flow.run(["bad", "slow", "fine"])).output == [None, None, "nobody"]


async def test_tool_calls_are_apart_within_a_turn_and_between_turns():
    turns = [call("swap", name="a"), [call("swap", name="b"), call("swap", name="c")], call("swap", name="d"), "done"]
    model = ScriptedModel(turns)
    await LlmAgent(model, tools=[swap], tool_concurrency=1).run("go")
    assert [result.content for message in model.requests[-1].messages for result in message.results] == ["nobody"] * 4
