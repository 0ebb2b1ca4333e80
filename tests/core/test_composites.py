"""Users' own composites, deep nesting, and one agent serving many runs."""

from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from loopwright import (
    BaseAgent,
    FunctionAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    SequentialAgent,
    StepFailed,
    UsageError,
)
from loopwright.accumulators import Collect
from loopwright.conditions import Fixed
from loopwright.guards import MaxIterations
from tests.support.steps import Wrapper, add_one, boom, echo, failure_of, hang, in_every_container

pytestmark = pytest.mark.anyio


def composite(function, **options):
    class Own(BaseAgent):
        async def execute(self, input, ctx):
            return await function(input, ctx)

    return Own(**options)


class Vote(BaseAgent):
    voters: list[BaseAgent]
    tie_break: BaseAgent

    async def execute(self, input, ctx):
        votes = await ctx.gather([(voter, input) for voter in self.voters])
        ctx.state["votes"] = votes
        if await ctx.decide(lambda: len(set(votes)) == 1):
            return votes[0]
        return await ctx.call(self.tie_break, votes, key="round/1")


async def test_a_composite_takes_functions_as_children_and_gets_the_options():
    vote = Vote(
        [echo, add_one],
        tie_break=lambda votes, ctx: (ctx.path, ctx.state["votes"]),
        input_mapping="${input.n}",
        output_key="choice",
    )
    result = await vote.run({"n": 1})
    assert result.state == {"votes": [1, 2], "choice": ("vote/round%2F1/function", [1, 2])}


async def test_a_composite_sees_its_childrens_writes_and_they_see_its_own():
    def double(_, ctx):
        ctx.state["n"] *= 2

    async def work(_, ctx):
        state = ctx.state
        state["n"] = 1
        await ctx.call(double)
        state["n"] += 1
        await ctx.gather([(double, None)])
        state["n"] += 1

    assert (await composite(work).run()).state == {"n": 7}


async def test_repeated_calls_have_their_own_idempotency_keys():
    async def work(_, ctx):
        step = FunctionAgent(lambda _, ctx: ctx.idempotency_key)
        return [await ctx.call(step), await ctx.call(step), *await ctx.gather([(step, 1), (step, 1)])]

    assert len(set((await composite(work).run()).output)) == 4


async def test_gather_leaves_none_for_a_loser_or_a_failure():
    async def work(n, ctx):
        race = await ctx.gather([(hang, n), (add_one, n)], first=1)
        return race, await ctx.gather([(boom, n, "a"), (echo, n, "b")], continue_on_error=True), await ctx.gather([])

    result = await composite(work).run(1)
    assert result.output == ([None, 2], [None, 1], [])
    assert [error.path for error in result.errors] == ["own/a/boom"]


async def test_decide_awaits_an_async_choice():
    assert (await composite(lambda n, ctx: ctx.decide(lambda: add_one(n))).run(1)).output == 2


async def test_a_composite_may_handle_a_failure_and_go_on():
    async def work(n, ctx):
        try:
            await ctx.gather([(boom, n), (FunctionAgent(echo, output_key="lost"), n)])
        except StepFailed as failure:
            return failure.path, failure.error_type, failure.message, await ctx.call(add_one, n)

    result = await composite(work).run(1)
    assert (result.output, result.state) == (("own/boom", "ValueError", "boom", 2), {})


async def test_except_exception_sees_neither_an_exit_nor_a_stop():
    class Swallow(Wrapper):
        async def execute(self, input, ctx):
            try:
                return await ctx.call(self.child, input)
            except Exception:
                return "swallowed"

    leaving = Swallow(child=lambda n, ctx: ctx.exit_loop() or n + 1)
    assert (await LoopAgent(leaving, until=Fixed(3)).run(0)).output == 1
    stopped = await Swallow(child=LoopAgent(add_one, guards=[MaxIterations(2)])).run(0)
    assert (stopped.status, stopped.output) == ("stopped", 2)


async def two_at_once(_, ctx):
    async with anyio.create_task_group() as group:
        for _ in range(2):
            group.start_soon(ctx.call, hang)


async def exit_from_a_composite(_, ctx):
    ctx.exit_loop()


async def call_from_a_leaf(_, ctx):
    await ctx.call(echo)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (composite(lambda _, ctx: ctx.gather([echo])), "a list of pairs"),
        (composite(lambda _, ctx: ctx.gather([(echo, 1)], first=2)), "first must be from 1"),
        (composite(lambda _, ctx: ctx.gather([(echo, 1)], concurrency=0)), "at least 1"),
        (composite(lambda _, ctx: ctx.gather([(3, 1)])), "not int"),
        (composite(two_at_once), "use ctx.gather"),
        (composite(exit_from_a_composite), "only a leaf"),
        (FunctionAgent(call_from_a_leaf), "a leaf cannot call other agents"),
        (FunctionAgent(lambda _, ctx: ctx.exit_loop()), "not inside a loop"),
    ],
)
async def test_a_misuse_of_the_context_is_explained(agent, message):
    assert message in str(await failure_of(agent))


@in_every_container
@pytest.mark.parametrize("options", [{}, {"output_key": "out", "timeout": 600}], ids=["plain", "with options"])
async def test_agents_nest_a_hundred_deep(container, options):
    async def innermost(n, ctx):
        ctx.state.append("seen", [sorted(ctx.state), ctx.path.endswith("innermost")])

    agent = innermost
    for _ in range(100):
        agent = container(agent).model_copy(update=options)
    assert (await agent.run(0, state={"a": 1})).state["seen"] == [[["a"], True]]
    async with agent.stream(0, state={"a": 1}) as run:
        assert (await run.wait()).state["seen"] == [[["a"], True]]


def busy_workflow():
    async def count(n, ctx):
        await anyio.sleep(0)
        ctx.state.append("seen", ctx.deps)
        return n + 1

    fan_out = MapAgent(FunctionAgent(count, retry=1), over="[input, input]", output_mapping="${max(output)}")
    return ParallelAgent([LoopAgent(fan_out, until="output >= state.goal", accumulator=Collect())])


def check_run(result, n):
    assert result.output == {"loop": [n + 1, n + 2, n + 3]}
    assert result.state == {"goal": n + 3, "seen": [n] * 6}


async def test_one_agent_serves_many_runs_at_once():
    agent, results = busy_workflow(), {}

    async def run(n):
        results[n] = await agent.run(n, state={"goal": n + 3}, deps=n)

    async with anyio.create_task_group() as group:
        for n in range(30):
            group.start_soon(run, n)
    for n in range(30):
        check_run(results[n], n)
    assert len({result.run_id for result in results.values()}) == 30


def test_one_agent_serves_many_threads_at_once():
    agent = busy_workflow()
    with ThreadPoolExecutor(4) as pool:
        for n, result in enumerate(pool.map(lambda n: agent.run_sync(n, state={"goal": n + 3}, deps=n), range(20))):
            check_run(result, n)


async def test_run_sync_in_a_running_loop_says_what_to_call_but_works_in_a_threaded_step():
    agent = FunctionAgent(add_one)
    with pytest.raises(UsageError, match=r"await agent\.run"):
        agent.run_sync(1)
    assert (await SequentialAgent([lambda n: agent.run_sync(n).output]).run(1)).output == 2
