"""`retry_failed`, `fork` and `cache`."""

import anyio
import pytest

from loopwright import FunctionAgent, LoopAgent, MapAgent, ParallelAgent, Retry, SequentialAgent, Usage, UsageError
from loopwright.accumulators import Collect
from loopwright.conditions import Fixed
from loopwright.guards import MaxIterations
from loopwright.store import SqliteStore


def test_retry_failed_redoes_the_failed_branch_and_what_follows(steps, store):
    branches = [steps("good"), SequentialAgent([steps("early"), steps("bad", retry=1)], name="slow")]
    agent = SequentialAgent([steps("first"), ParallelAgent(branches, continue_on_error=True), steps("last", dict)])
    steps.broken.add("bad")
    assert agent.run_sync(0, store=store, run_id="r").output == {"good": 2, "slow": None}
    steps.broken.clear()
    steps.clear()
    assert (len(agent.resume_sync("r", store=store).errors), steps) == (1, {})
    result = agent.resume_sync("r", store=store, retry_failed=True)
    assert (result.output, result.errors, steps) == ({"good": 2, "slow": 3}, [], {"bad": 1, "last": 1})


def test_what_a_failed_item_spent_stays_spent(store):
    async def work(item, ctx):
        ctx.add_usage(Usage(input_tokens=10))
        return 1 / (item + ctx.deps)

    agent = MapAgent(work, continue_on_error=True)
    assert agent.run_sync([1, 0, 1], store=store, run_id="r", deps=0).usage.tokens == 30
    assert agent.resume_sync("r", store=store, retry_failed=True, deps=1).usage.tokens == 40
    assert agent.resume_sync("r", store=store, deps=1).usage.tokens == 40


async def grow(value, ctx):
    ctx.deps.append(ctx.path)
    return value + ctx.state["step"]


@pytest.mark.parametrize("interval", [None, 1])
def test_a_fork_changes_the_state_from_its_point_on(interval, store):
    def workflow(limit=9):
        guards = [MaxIterations(limit)]
        return LoopAgent(grow, until=Fixed(5), accumulator=Collect(), guards=guards, checkpoint_interval=interval)

    workflow().run_sync(0, state={"step": 1}, store=store, run_id="r", deps=[])
    ran = []
    workflow(3).fork_sync("r", at="loop/2", state={"step": 10}, store=store, run_id="f", deps=ran)
    assert workflow().resume_sync("f", store=store, deps=ran).output == [1, 2, 12, 22, 32]
    assert ran == ["loop/2/grow", "loop/3/grow", "loop/4/grow"]

    def fork_of_fork(at, **state):
        return workflow().fork_sync("f", at=at, state=state, store=store, deps=[]).output

    assert fork_of_fork("loop/4/grow", step=100) == [1, 2, 12, 22, 122]
    assert fork_of_fork("loop/3") == [1, 2, 12, 22, 32]
    assert fork_of_fork("loop/0", step=2) == [2, 4, 6, 8, 10]
    assert fork_of_fork("loop/1") == [1, 2, 3, 4, 5]
    assert workflow().resume_sync("r", store=store).output == [1, 2, 3, 4, 5]


def test_a_fork_in_one_branch_keeps_the_others_and_asks_again(steps, store):
    agent = SequentialAgent(
        [ParallelAgent([steps("a", needs_approval=True), steps("b")]), steps("last", dict)], name="top"
    )
    [pending] = agent.run_sync(0, store=store, run_id="r").pending
    agent.resume_sync("r", store=store, answers={pending.id: True})
    steps.clear()
    [pending] = agent.fork_sync("r", at="top/parallel/a", store=store, run_id="f").pending
    assert agent.resume_sync("f", store=store, answers={pending.id: 5}).output == {"a": 6, "b": 1}
    assert steps == {"a": 1, "last": 1}


def test_a_fork_after_retry_failed_keeps_what_came_before_its_point(store):
    async def look(value, ctx):
        ctx.add_usage(Usage(input_tokens=1))
        return value

    async def pay(order, ctx):
        if order in ctx.deps["down"]:
            raise ConnectionError("down")
        ctx.deps["paid"].append(order)

    world = {"down": "A", "looks": 3, "paid": []}
    looks = LoopAgent(look, until=lambda loop: loop.iteration == world["looks"], name="looks")
    agent = LoopAgent(SequentialAgent([looks, pay]), over=list("ABCD"), continue_on_error=True, name="orders")
    agent.run_sync(None, store=store, run_id="r", deps=world)
    world.update(down="", looks=1)
    agent.resume_sync("r", store=store, deps=world, retry_failed=True)
    world.update(paid=[])
    agent.fork_sync("r", at="orders/3", store=store, deps=world)
    assert world["paid"] == ["D"]
    with pytest.raises(UsageError, match="no step or iteration"):  # only the work that was undone got there
        agent.fork_sync("r", at="orders/3/looks/2", store=store, deps=world)


@pytest.mark.parametrize("flaky", ["fetch", "send"])
def test_a_fork_changes_the_state_in_whichever_attempt_gets_to_its_point(flaky, store):
    def step(name):
        async def work(item, ctx):
            if ctx.deps.get((name, item)):
                ctx.deps[name, item] -= 1
                raise ConnectionError("down")
            return item * ctx.state["rate"] if name == "price" else item

        return FunctionAgent(work, name=name)

    body = SequentialAgent([step("fetch"), step("price"), step("send")], name="one", retry=Retry(1, delay=0))
    agent = LoopAgent(body, over=[1, 2], accumulator=Collect(), continue_on_error=True, name="bill")
    agent.run_sync(None, state={"rate": 1}, store=store, run_id="r", deps={("fetch", 1): 2, (flaky, 2): 1})
    options = {"state": {"rate": 10}, "store": store}
    assert agent.fork_sync("r", at="bill/1/one/price", run_id="f", deps={}, **options).output == [20]
    assert agent.resume_sync("f", store=store, deps={}, retry_failed=True).output == [1, 20]
    agent.run_sync(None, state={"rate": 1}, store=store, run_id="smooth", deps={})
    assert agent.fork_sync("smooth", at="bill/1/one/price", deps={("send", 20): 1}, **options).output == [1, 20]


def test_a_fork_needs_a_point_that_the_run_reached(steps, store):
    agent = SequentialAgent([steps("draft"), steps("review")], name="top")
    agent.run_sync(0, store=store, run_id="r")
    with pytest.raises(UsageError, match="Did you mean 'top/review'"):
        agent.fork_sync("r", at="top/reveiw", store=store)


def test_a_compact_run_cannot_go_back(steps, store):
    agent = steps("add")
    with SqliteStore(store, compact=True) as opened:
        agent.run_sync(0, store=opened, run_id="r")
    with pytest.raises(UsageError, match="whole history"):
        agent.fork_sync("r", at="add", store=store)
    with pytest.raises(UsageError, match="whole history"):
        agent.resume_sync("r", store=store, retry_failed=True)


async def scale(value, ctx):
    ctx.deps.append(value)
    ctx.add_usage(Usage(input_tokens=10))
    ctx.state.append("seen", value)
    return [value * ctx.state["factor"]]


def test_the_cache_is_keyed_by_input_version_and_the_state_that_was_read(store):
    def run(value, version=1, **state):
        agent, ran = FunctionAgent(scale, cache=True, version=version), []
        result = agent.run_sync(value, state={"factor": 2, "seen": [], **state}, store=store, deps=ran)
        assert result.usage.tokens == 10 * len(ran)
        return result.output, result.state["seen"], bool(ran)

    assert run(3) == ([6], [3], True)
    assert run(3) == run(3, unread=1) == ([6], [3], False)
    assert run(3, seen=[0]) == ([6], [0, 3], False)
    assert run(3.0)[2] and run(3, version=2)[2]
    assert run(3, factor=5) == ([15], [3], True)


def test_a_cached_step_still_needs_its_approval(store):
    agent, ran = FunctionAgent(scale, cache=True, needs_approval=True), []
    for run_id in "ab":
        [pending] = agent.run_sync(3, state={"factor": 2}, store=store, run_id=run_id).pending
        assert agent.resume_sync(run_id, store=store, answers={pending.id: True}, deps=ran).output == [6]
    assert ran == [3]


def test_a_step_that_looks_at_its_loop_is_not_cached(store):
    async def count(value, ctx):
        return ctx.loop.iteration

    agent = LoopAgent(FunctionAgent(count, cache=True), over=[0, 0, 0], accumulator=Collect())
    assert agent.run_sync(None, store=store).output == [0, 1, 2]


def test_an_input_that_hides_its_content_is_not_cached():
    async def count_to(limit):
        return (number for number in range(limit))

    body = SequentialAgent([count_to, FunctionAgent(sum, cache=True, inline=True)])
    assert LoopAgent(body, over=range(2, 8), accumulator=Collect()).run_sync().output == [1, 3, 6, 10, 15, 21]


@pytest.mark.slow
def test_retry_failed_asks_each_time_before_repeating_a_step_that_timed_out(store):
    async def pay(order, ctx):
        ctx.deps.append(order)
        await anyio.sleep_forever()

    agent, paid = MapAgent(FunctionAgent(pay, timeout=0.2, repeatable=False), continue_on_error=True), []
    agent.run_sync(["order"], store=store, run_id="r", deps=paid)
    for payments in (1, 2):
        [pending] = agent.resume_sync("r", store=store, deps=paid, retry_failed=True).pending
        assert (pending.kind, len(paid)) == ("outcome", payments)
        assert agent.resume_sync("r", store=store, deps=paid, answers={pending.id: True}).errors
