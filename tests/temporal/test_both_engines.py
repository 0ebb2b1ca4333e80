"""What holds on the local engine and on Temporal alike."""

import itertools
import time
from contextvars import ContextVar
from dataclasses import dataclass

import anyio
import numpy as np
import pandas as pd
import polars as pl
import pytest

from loopwright import (
    BaseAgent,
    BranchAgent,
    FunctionAgent,
    HumanAgent,
    InvalidAnswer,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    Retry,
    RunConflict,
    RunFailed,
    SequentialAgent,
    StepFailed,
    UnknownRun,
    Usage,
    events,
)
from loopwright.accumulators import Collect
from loopwright.conditions import Convergence, Fixed
from loopwright.guards import Budget, Duration, Stuck

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


async def add_one(number):
    return number + 1


def double(number):
    return number * 2


async def hang(value, ctx):
    ctx.deps["started"].set()
    try:
        await anyio.sleep_forever()
    finally:
        ctx.deps["unwound"] = True


@dataclass
class Point:
    place: np.ndarray
    tags: frozenset


async def test_steps_share_state_deps_and_rich_values(engine):
    def move(point, ctx):
        ctx.state["seen"].append(ctx.path)
        del ctx.state["old"]
        return Point(point.place + ctx.deps, point.tags)

    flow = SequentialAgent([move, FunctionAgent(lambda point: point.place.sum(), output_key="sum")], name="flow")
    async with engine(flow, deps=10) as runner:
        result = await runner.run(Point(np.arange(3), frozenset("a")), state={"seen": ["first"], "old": 1})
    assert (result.status, result.output) == ("completed", 33)
    assert result.state == {"seen": ["first", "flow/move"], "sum": 33}


async def test_frames_travel_with_their_types(engine):
    def double(table, ctx):
        ctx.state["rows"] = ctx.state["rows"].with_columns(pl.col("count") * 2)
        return table.assign(count=table["count"] * 2)

    def tables(count):
        hours = pd.date_range("2024-10-27 02:00Z", periods=2, freq="h").tz_convert("Europe/Berlin")
        table = pd.DataFrame({"count": pd.array([count, None]), "kind": pd.Categorical(["b", "a"])}, hours)
        return table, pl.DataFrame({"count": [count], "kind": pl.Series(["a"], dtype=pl.Categorical)})

    (table, rows), (last_table, last_rows) = tables(1), tables(4)
    async with engine(LoopAgent(double, until=Fixed(2))) as runner:
        result = await runner.run(table, state={"rows": rows})
    pd.testing.assert_frame_equal(result.output, last_table)
    assert (result.state["rows"].schema, result.state["rows"].rows()) == (last_rows.schema, last_rows.rows())


async def test_a_loop_converges_and_its_steps_see_it(engine):
    def halve(number, ctx):
        ctx.state.append("seen", (ctx.loop.iteration, ctx.loop.initial, len(ctx.loop.accumulated)))
        return number / 2

    async with engine(LoopAgent(halve, until=Convergence(tolerance=1.5), accumulator=Collect())) as runner:
        result = await runner.run(16)
    assert (result.output, result.stop_reason) == ([8, 4, 2, 1, 0.5], "convergence")
    assert result.state["seen"] == [(n, 16, n) for n in range(5)]


async def test_loops_in_parallel_branches_join_in_order(engine):
    def note(number, ctx):
        ctx.state.append("log", ctx.path)
        return number + 1

    inner = LoopAgent(note, until=Fixed(2), name="inner")
    both = ParallelAgent([LoopAgent(inner, until=Fixed(2), name="a"), LoopAgent(note, until=Fixed(1), name="b")])
    async with engine(both) as runner:
        result = await runner.run(0)
    assert result.output == {"a": 4, "b": 1}
    inside = [f"parallel/a/{outer}/inner/{n}/note" for outer in range(2) for n in range(2)]
    assert result.state["log"] == [*inside, "parallel/b/0/note"]


async def test_a_leaf_exits_an_outer_loop(engine):
    def step(number, ctx):
        if number == 2:
            ctx.exit_loop("outer")
        return number + 1

    async with engine(LoopAgent(LoopAgent(step, until=Fixed(2)), until=Fixed(9), name="outer")) as runner:
        result = await runner.run(0)
    assert (result.output, result.stop_reason) == (3, "exit")


async def test_decisions_are_made_once_whatever_they_read(engine):
    ticks, calls = itertools.count(), []

    async def enough(loop):
        await anyio.sleep(0.001)
        calls.append(loop.elapsed)
        return len(calls) == 3

    choose = BranchAgent(lambda _: next(ticks) % 2, cases={0: add_one, 1: double})
    body = SequentialAgent([choose, lambda number, ctx: number + ctx.loop.params["bonus"]])
    flow = LoopAgent(body, until=enough, params={"bonus": 0}, adapt=lambda loop: {"bonus": 100 * len(calls)})
    async with engine(flow) as runner:
        result = await runner.run(1)
    assert (result.output, next(ticks)) == (305, 3)
    assert len(calls) == 3
    assert all(0 <= elapsed < 90 for elapsed in calls)


async def test_a_predicate_that_raises_fails_the_run(engine):
    async with engine(LoopAgent(add_one, until=lambda loop: {}["gone"])) as runner:
        with pytest.raises(RunFailed, match="KeyError: 'gone'") as caught:
            await runner.run(0)
    assert isinstance(caught.value.__cause__, KeyError)


async def test_a_generator_feeds_a_loop_until_it_fails(engine):
    def rows(count):
        yield from range(count)
        raise OSError("the disk went away")

    flow = LoopAgent(sum, over=rows, batch_size=2, prefetch=1, accumulator=Collect())
    async with engine(flow) as runner:
        with pytest.raises(RunFailed, match="OSError: the disk went away") as caught:
            await runner.run(6)
    assert caught.value.result.output == [1, 5, 9]


async def test_a_map_passes_over_failures(engine):
    async with engine(MapAgent(lambda n: 6 // n, over=lambda: [3, 0, 2], continue_on_error=True)) as runner:
        result = await runner.run(None)
    assert result.output == [2, None, 3]
    assert [(error.index, error.message.split(":")[0]) for error in result.errors] == [(1, "ZeroDivisionError")]


async def test_retries_keep_their_key_and_drop_their_writes(engine):
    keys = []

    class Busy(ConnectionError):
        pass

    def flaky(value, ctx):
        keys.append(ctx.idempotency_key)
        ctx.state["tries"] = len(keys)
        raise Busy if len(keys) < 3 else ValueError

    flow = FunctionAgent(flaky, retry=Retry(5, delay=0.01, on=[OSError]), fallback=double, repeatable=False)
    async with engine(flow) as runner:
        result = await runner.run(4)
    assert (result.output, result.state, len(keys), len(set(keys))) == (8, {}, 3, 1)


async def test_a_failed_run_resumes_without_repeating_a_step(engine):
    done = []

    def work(number):
        done.append(number)
        if done == [0, 1, 2]:
            raise ValueError("not yet")
        return number + 1

    async with engine(LoopAgent(work, until=Fixed(4), name="job")) as runner:
        with pytest.raises(RunFailed, match="ValueError: not yet") as caught:
            await runner.run(0)
        result = await runner.resume(caught.value.result.run_id)
        assert (await runner.resume(result.run_id)).output == 4
    assert (caught.value.path, caught.value.result.output) == ("job/2/work", 2)
    assert (result.output, done) == (4, [0, 1, 2, 2, 3])


async def test_a_timeout_interrupts_the_step(engine):
    deps = {"started": anyio.Event()}
    async with engine(FunctionAgent(hang, timeout=1, fallback=double), deps=deps) as runner:
        assert (await runner.run(2)).output == 4
    assert deps.get("unwound") or not deps["started"].is_set()


async def test_a_timeout_covers_a_whole_loop(engine):
    async def nap(number):
        await anyio.sleep(0.1)

    async with engine(LoopAgent(nap, until=Fixed(100), timeout=0.8)) as runner:
        with pytest.raises(RunFailed, match=r"timeout of 0\.8 s"):
            await runner.run(0)


async def test_a_duration_stops_the_run(engine):
    flow = SequentialAgent([add_one, hang], guards=[Duration(1)])
    async with engine(flow, deps={"started": anyio.Event()}) as runner:
        result = await runner.run(0)
    assert (result.status, result.stop_reason) == ("stopped", "duration")


async def test_a_rate_spaces_starts(engine):
    began = time.monotonic()
    async with engine(MapAgent(FunctionAgent(lambda _: time.monotonic(), rate="3/s"))) as runner:
        starts = sorted((await runner.run([0] * 4)).output)
    assert all(start - began >= number / 3 - 0.01 for number, start in enumerate(starts))


async def test_a_budget_stops_the_run(engine):
    def spend(number, ctx):
        ctx.state.append("spent", ctx.loop.usage.tokens)
        ctx.add_usage(Usage(input_tokens=40))
        return number + 1

    async with engine(LoopAgent(spend, until=Fixed(9), guards=[Budget(tokens=100)])) as runner:
        result = await runner.run(0)
    assert (result.status, result.stop_reason, result.output, result.usage.tokens) == ("stopped", "budget", 3, 120)
    assert result.state["spent"] == [0, 40, 80]


async def test_a_guard_in_one_branch_stops_the_others(engine):
    stuck = LoopAgent(lambda number: number, until=Fixed(50), guards=[Stuck(3)], name="stuck")
    async with engine(ParallelAgent([LoopAgent(add_one, until=Fixed(10**6)), stuck])) as runner:
        result = await runner.run(0)
    assert (result.status, result.stop_reason) == ("stopped", "stuck")
    assert result.loops["parallel/stuck"].iterations == 3


async def test_a_race_cancels_and_awaits_its_losers(engine):
    async def quick(number, ctx):
        await ctx.deps["started"].wait()
        return number

    losers = [FunctionAgent(hang, name=f"slow{n}") for n in range(3)]
    flow = SequentialAgent(
        [ParallelAgent([*losers, quick, add_one], first=2), lambda won, ctx: (won, ctx.deps["unwound"])]
    )
    async with engine(flow, deps={"started": anyio.Event()}) as runner:
        result = await runner.run(1)
    assert result.output == ({"quick": 1, "add_one": 2}, True)


async def test_a_race_does_not_repeat_a_branch_that_failed(engine):
    charges = []

    def charge(number):
        charges.append(number)
        raise ValueError("declined")

    branches = [FunctionAgent(charge, repeatable=False), LoopAgent(add_one, until=Fixed(3))]
    async with engine(ParallelAgent(branches, first=1, concurrency=1)) as runner:
        assert ((await runner.run(0)).output, charges) == ({"loop": 3}, [0])


async def test_a_branch_that_waits_its_turn_does_not_overtake_in_a_race(engine):
    branches = [LoopAgent(add_one, until=Fixed(3), name="work"), LoopAgent(add_one, until=Fixed(0), name="give_up")]
    async with engine(ParallelAgent(branches, first=1, concurrency=1)) as runner:
        assert (await runner.run(0)).output == {"work": 3}


async def test_an_items_clock_starts_with_its_turn(engine):
    async def look(_, ctx):
        seen = time.monotonic(), ctx.loop.elapsed
        await anyio.sleep(0.3)
        return seen

    async with engine(MapAgent(LoopAgent(look, until=Fixed(1)), concurrency=1)) as runner:
        seen = (await runner.run([0] * 5)).output
    assert all(elapsed < now - before for (before, _), (now, elapsed) in itertools.pairwise(seen))


async def test_a_failure_cancels_its_siblings(engine):
    async def fail(value, ctx):
        await ctx.deps["started"].wait()
        raise RuntimeError("broken")

    deps = {"started": anyio.Event()}
    async with engine(ParallelAgent([hang, fail]), deps=deps) as runner:
        with pytest.raises(RunFailed, match="parallel/fail: RuntimeError: broken"):
            await runner.run(0)
        assert deps["unwound"]


async def test_a_cancelled_run_asks_before_it_repeats_what_is_not_repeatable(engine):
    deps = {"started": anyio.Event()}
    flow = SequentialAgent([add_one, ParallelAgent([FunctionAgent(hang, repeatable=False)])])
    async with engine(flow, deps=deps) as runner:
        async with runner.stream(0) as run:
            await deps["started"].wait()
            run.cancel()
            assert (await run.wait()).status == "cancelled"
        assert deps["unwound"]
        (question,) = (await runner.resume(run.run_id)).pending
        result = await runner.resume(run.run_id, answers={question.id: {"output": "it did"}})
    assert (question.kind, result.output) == ("outcome", {"hang": "it did"})


async def test_questions_pause_the_run(engine):
    gated = FunctionAgent(double, needs_approval=lambda number: number > 1)
    async with engine(SequentialAgent([MapAgent(gated), HumanAgent("Keep ${input}?", output_type=bool)])) as runner:
        paused = await runner.run([1, 2, 3])
        first, second = paused.pending
        with pytest.raises(InvalidAnswer, match="no question with the id 'typo'"):
            await runner.resume(paused.run_id, answers={"typo": True})
        (last,) = (await runner.resume(paused.run_id, answers={first.id: True, second.id: 10})).pending
        with pytest.raises(InvalidAnswer, match="was refused"):
            await runner.resume(paused.run_id, answers={last.id: "maybe"})
        result = await runner.resume(paused.run_id, answers={last.id: True})
    assert (paused.status, last.question, result.output) == ("paused", "Keep [2, 4, 20]?", True)


async def test_questions_are_answered_live_while_other_branches_work(engine, answer):
    asking = SequentialAgent([HumanAgent("How many?", output_type=int), double], name="asking")
    flow, progress = ParallelAgent([asking, LoopAgent(add_one, until=Fixed(4))]), []
    async with engine(flow) as runner, runner.stream(0) as run:
        async for event in run:
            if isinstance(event, events.Question):
                with pytest.raises(InvalidAnswer, match="was refused"):
                    await answer(run, event.id, "many")
                await answer(run, event.id, 21)
            elif isinstance(event, events.Progress):
                progress.append((event.iteration, event.total))
    assert run.result.output == {"asking": 42, "loop": 4}
    assert progress[-1] == (4, 4)


async def test_a_denial_stops_the_run(engine, answer):
    async with engine(FunctionAgent(double, needs_approval=True)) as runner, runner.stream(1) as run:
        async for event in run:
            if isinstance(event, events.Question):
                await answer(run, event.id, False)
    assert (run.result.status, run.result.stop_reason) == ("stopped", "denied")


async def test_a_cached_step_is_run_again_when_what_it_read_changes(engine):
    def scale(number, ctx):
        return number * ctx.state["factor"]

    def change(number, ctx):
        ctx.state["factor"] += 1
        return number

    body = SequentialAgent([FunctionAgent(scale, cache=True), change])
    async with engine(LoopAgent(body, over=[5, 5], accumulator=Collect())) as runner:
        assert (await runner.run(None, state={"factor": 1})).output == [5, 10]


async def test_a_users_composite(engine):
    class Careful(BaseAgent):
        risky: BaseAgent
        safe: BaseAgent

        async def execute(self, input, ctx):
            try:
                return await ctx.call(self.risky, input)
            except StepFailed as failure:
                return failure.error_type, await ctx.gather([(self.safe, n, n) for n in range(3)])

    async with engine(Careful(risky=lambda n: 1 / n, safe=double)) as runner:
        assert (await runner.run(0)).output == ("ZeroDivisionError", [0, 2, 4])


async def test_a_run_id_is_used_once(engine, request):
    async with engine(FunctionAgent(double)) as runner:
        await runner.run(1, run_id=request.node.name)
        with pytest.raises(RunConflict):
            await runner.run(1, run_id=request.node.name)
        with pytest.raises(UnknownRun):
            await runner.resume("never-started")


tenant = ContextVar("tenant", default="nobody")


class Swap(BaseAgent):
    """A composite, so that it runs in the workflow itself."""

    step: BaseAgent

    async def execute(self, input, ctx):
        before = tenant.get()
        tenant.set(input)
        await ctx.call(self.step, input)
        return before, tenant.get()


async def test_a_context_variable_stays_with_its_item(engine):
    async with engine(MapAgent(Swap(step=double), concurrency=2)) as runner:
        assert (await runner.run(list("abcd"))).output == [("nobody", name) for name in "abcd"]
