import itertools
import operator

import anyio
import numpy
import pytest

from loopwright import FunctionAgent, LoopAgent, MapAgent, ParallelAgent, SequentialAgent, StateConflict
from loopwright.conditions import Fixed
from tests.support.steps import add_one, boom, count_tasks, echo, failure_of, hang, named

pytestmark = pytest.mark.anyio
every_order = pytest.mark.parametrize("order", ["".join(order) for order in itertools.permutations("abc")])


def finishing_in(order, work):
    """Branches a, b and c, which call `work(name, state)` and finish in the given order."""
    turns = {name: anyio.Event() for name in order}
    turns[order[0]].set()

    def branch(name):
        async def step(_, ctx):
            await turns[name].wait()
            for following in order[order.index(name) + 1 :][:1]:
                turns[following].set()
            return work(name, ctx.state)

        return named(name, step)

    return [branch(name) for name in "abc"]


@every_order
@pytest.mark.parametrize(
    "add",
    [
        lambda name, state: state.append("xs", name),
        lambda name, state: state.setdefault("xs", []).append(name),
        lambda name, state: state.update(xs=operator.iadd(state["xs"], [name])),
    ],
    ids=["append", "in place", "+="],
)
async def test_appends_join_in_declared_order(order, add):
    result = await ParallelAgent(finishing_in(order, add)).run(state={"xs": ["start"]})
    assert (list(result.output), result.state) == (["a", "b", "c"], {"xs": ["start", "a", "b", "c"]})


@every_order
async def test_a_reducer_combines_writes_in_declared_order(order):
    branches = finishing_in(order, lambda name, state: state.update(xs=[name]))
    assert (await ParallelAgent(branches, reducers={"xs": operator.add}).run()).state == {"xs": ["a", "b", "c"]}


@every_order
async def test_a_clash_names_the_key_and_both_writers_and_merges_nothing(order):
    branches = finishing_in(order, lambda name, state: state.update({"own" if name == "b" else "best": name}))
    failure = await failure_of(ParallelAgent(branches, continue_on_error=True))
    assert isinstance(failure.__cause__, StateConflict)
    assert "'parallel/a' and 'parallel/c' both wrote state['best']" in str(failure)
    assert failure.result.state == {}


@pytest.mark.parametrize("other", [lambda state: state.update(xs=[]), lambda state: state.pop("xs")])
@pytest.mark.parametrize("step", [1, -1])
async def test_an_append_clashes_with_a_write_or_a_deletion(other, step):
    branches = [lambda ctx: ctx.state.append("xs", 1), lambda ctx: other(ctx.state)][::step]
    assert isinstance((await failure_of(ParallelAgent(branches), state={"xs": [0]})).__cause__, StateConflict)


async def test_a_reducer_that_forgets_to_return_fails_the_run():
    agent = MapAgent(FunctionAgent(echo, output_key="xs"), reducers={"xs": list.extend})
    assert "must return the combined value" in str(await failure_of(agent, [[1], [2]]))


@every_order
async def test_branches_see_the_state_as_it_was_at_the_fork(order):
    def work(name, state):
        state[name] = True
        return sorted(state)

    result = await ParallelAgent(finishing_in(order, work)).run(state={"0": True})
    assert result.output == {name: ["0", name] for name in "abc"}


async def test_a_failure_is_reported_after_the_siblings_have_cleaned_up():
    cleaned, tasks = [], count_tasks()

    async def sibling(_, ctx):
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.005)
            cleaned.append(ctx.path)
            raise OSError("in clean-up")

    async def fail_later(value):
        await anyio.wait_all_tasks_blocked()
        await boom(value)

    agent = ParallelAgent([sibling, FunctionAgent(echo, output_key="lost"), fail_later, ParallelAgent([sibling])])
    failure = await failure_of(agent)
    assert (failure.path, str(failure.__cause__), failure.result.state) == ("parallel/fail_later", "boom", {})
    assert (len(cleaned), count_tasks()) == (2, tasks)


async def test_a_sibling_starts_no_further_step_after_a_failure():
    gate, later = anyio.Event(), []

    async def fail(value):
        await anyio.wait_all_tasks_blocked()
        gate.set()
        await boom(value)

    async def wait():
        await gate.wait()

    await failure_of(ParallelAgent([SequentialAgent([wait, FunctionAgent(later.append, inline=True)]), fail]))
    assert later == []


async def test_continue_on_error_gives_the_good_results_beside_the_error():
    half_done = SequentialAgent([FunctionAgent(echo, output_key="kept"), boom], name="bad")
    result = await ParallelAgent([half_done, add_one], continue_on_error=True).run(1)
    assert (result.output, result.state) == ({"bad": None, "add_one": 2}, {"kept": 1})
    assert [(error.path, error.index, error.input) for error in result.errors] == [("parallel/bad/boom", 0, 1)]


@every_order
async def test_a_race_gives_its_winners_in_declared_order_and_only_their_writes(order):
    result = await ParallelAgent(finishing_in(order, lambda name, state: state.append("won", name)), first=2).run()
    assert list(result.output) == result.state["won"] == sorted(order[:2])


async def test_a_race_cancels_its_losers_and_drops_their_finished_steps():
    async def winner(value):
        await anyio.wait_all_tasks_blocked()
        return value

    loser = SequentialAgent([FunctionAgent(echo, output_key="lost"), hang])
    result = await ParallelAgent([loser, boom, winner], first=1).run(1)
    assert (result.output, result.state) == ({"winner": 1}, {})
    assert [error.path for error in result.errors] == ["parallel/boom"]


async def test_a_race_fails_once_it_cannot_be_won():
    assert (await failure_of(ParallelAgent([hang, boom, boom], first=2))).path == "parallel/boom"


async def test_siblings_finish_when_one_exits_the_loop():
    async def leave(n, ctx):
        ctx.exit_loop()
        return "left"

    body = SequentialAgent([ParallelAgent([leave, FunctionAgent(add_one, output_key="n")], concurrency=1), boom])
    result = await LoopAgent(body, until=Fixed(3)).run(0)
    assert (result.output, result.state, result.stop_reason) == ({"leave": "left", "add_one": 1}, {"n": 1}, "exit")


async def test_a_branch_that_exits_with_none_keeps_the_last_whole_iterations_output():
    async def check(n, ctx):
        if n == 2:
            ctx.exit_loop()

    review = ParallelAgent([check, FunctionAgent(echo, output_key="seen")])
    result = await LoopAgent(SequentialAgent([review, lambda both: both["echo"] + 1])).run(0)
    assert (result.output, result.state) == (2, {"seen": 2})


@pytest.mark.parametrize("names", [("inner", "outer"), ("outer", "inner")])
async def test_when_branches_exit_different_loops_the_outermost_ends(names):
    body = ParallelAgent([lambda _, ctx, name=name: ctx.exit_loop(name) for name in names])
    result = await LoopAgent(LoopAgent(body, name="inner"), name="outer", until=Fixed(3)).run()
    assert (result.iterations, result.stop_reason) == (1, "exit")


async def count(_, ctx):
    ctx.state["count"] = ctx.state.get("count", 0) + 1


@pytest.mark.parametrize(
    ("reducer", "start", "end"),
    [
        (lambda merged, value, start: merged + value - start, {"count": 10}, 16),
        (lambda merged, value, start: merged + value - (0 if start is None else start), {}, 6),
        (lambda merged, value, before=0: merged + value - before, {"count": 10}, 16),
        (lambda merged, value, before=0: merged + value - before, {}, 6),
        (lambda merged, value, *, before: merged + value - before, {"count": 10}, 16),
        (lambda merged, value, floor=0: max(merged, value) + floor, {"count": 10}, 12),
        (numpy.maximum, {"count": 10}, 12),
        (max, {"count": 10}, 12),
    ],
)
async def test_a_reducer_may_ask_for_the_value_at_the_fork(reducer, start, end):
    loop = LoopAgent(MapAgent(count, over=range(3), reducers={"count": reducer}), until=Fixed(2))
    assert (await loop.run(state=start)).state == {"count": end}


async def test_a_reducer_cannot_change_the_value_at_the_fork():
    seen = []

    def spoil(merged, value, before):
        seen.append(list(before))
        before.clear()
        return value

    await MapAgent(FunctionAgent(echo, output_key="xs"), reducers={"xs": spoil}).run([1, 2, 3], state={"xs": [0]})
    assert seen == [[0], [0]]
