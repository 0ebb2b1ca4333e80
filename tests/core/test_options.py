"""The options that every agent has."""

import threading
import time

import anyio
import pytest

from loopwright import FunctionAgent, LoopAgent, MapAgent, Retry, SequentialAgent, Usage
from loopwright.conditions import Fixed
from loopwright.events import Retrying
from tests.support.steps import add_one, boom, echo, failure_of, hang, in_every_container, named

pytestmark = pytest.mark.anyio


async def test_mappings_reshape_and_output_key_stores_the_mapped_output():
    agent = FunctionAgent(
        add_one,
        input_mapping="${input.n * state.scale}",
        output_mapping={"from": "${input}", "to": ["${output}", "is ${output}"]},
        output_key="moved",
    )
    result = await agent.run({"n": 2}, state={"scale": 10})
    assert result.output == result.state["moved"] == {"from": 20, "to": [21, "is 21"]}


async def test_output_mapping_reads_the_input_as_it_was_given():
    agent = FunctionAgent(lambda items: items.pop(), output_mapping=["${input}", "${output}"])
    assert (await agent.run([1, 2])).output == [[1, 2], 2]


async def test_output_key_keeps_its_own_copy():
    steps = [FunctionAgent(echo, output_key="kept"), lambda items: items.clear()]
    assert (await SequentialAgent(steps).run([1])).state == {"kept": [1]}


@pytest.mark.parametrize("option", ["input_mapping", "output_mapping"])
async def test_a_mapping_that_cannot_be_filled_in_fails_the_step(option):
    agent = FunctionAgent(echo, output_key="kept", **{option: "${state.totl}"})
    failure = await failure_of(SequentialAgent([agent], name="flow"), state={"total": 1})
    assert failure.path == "flow/echo"
    assert "Did you mean 'total'?" in str(failure)
    assert "kept" not in failure.result.state


async def test_each_attempt_starts_from_the_original_input_and_state():
    seen = []

    async def prepare(items, ctx):
        seen.append((list(items), dict(ctx.state), ctx.idempotency_key))
        items.append("changed")
        ctx.state["count"] += 1
        ctx.state.append("log", len(seen))
        ctx.add_usage(Usage(input_tokens=5))
        return items

    async def flaky(items):
        if len(seen) < 3:
            raise OSError("not yet")
        return items

    result = await SequentialAgent([prepare, flaky], retry=2).run([], state={"count": 0})
    assert seen == [([], {"count": 0}, seen[0][2])] * 3
    assert (result.output, result.state, result.errors) == (["changed"], {"count": 1, "log": [3]}, [])
    assert result.usage.input_tokens == 15


async def test_the_last_attempts_error_fails_the_run_after_growing_waits():
    attempts = iter(range(1, 10))

    async def fail(_):
        raise OSError(f"attempt {next(attempts)}")

    agent = FunctionAgent(fail, retry=Retry(3, delay=0.001, backoff=3, max_delay=0.005))
    events = []
    with pytest.raises(Exception, match="attempt 4"):
        async with agent.stream(only=[Retrying]) as run:
            async for event in run:
                events.append((event.attempt, event.delay))
    assert events == [(2, 0.001), (3, 0.003), (4, 0.005)]


@pytest.mark.parametrize(("on", "calls"), [(OSError, 3), ("OSError", 3), ([KeyError, ValueError], 1)])
async def test_retry_on_picks_errors_by_class_or_base(on, calls):
    made = []

    async def fail(_):
        made.append(1)
        raise ConnectionError

    await failure_of(FunctionAgent(fail, retry=Retry(2, on=on)))
    assert len(made) == calls


async def test_the_fallback_runs_after_the_last_attempt_on_the_original_input_and_state():
    calls = []

    async def spoil(items, ctx):
        calls.append("try")
        items.clear()
        ctx.state["dirty"] = True

    async def rescue(items, ctx):
        calls.append(ctx.path)
        return [*items, dict(ctx.state)]

    agent = SequentialAgent([spoil, boom], name="main", retry=1, fallback=rescue, output_key="out")
    result = await agent.run([1])
    assert calls == ["try", "try", "main/rescue"]
    assert result.state == {"out": [1, {}]}


async def test_a_fallback_that_fails_fails_the_run():
    failure = await failure_of(FunctionAgent(boom, fallback=named("spare", lambda _: 1 / 0)))
    assert failure.path == "boom/spare"
    assert isinstance(failure.__cause__, ZeroDivisionError)


@in_every_container
async def test_a_timeout_interrupts_everything_beneath_and_drops_its_writes(container):
    agent = SequentialAgent([FunctionAgent(echo, output_key="early"), container(hang)], name="slow", timeout="20ms")
    failure = await failure_of(agent)
    assert (failure.path, type(failure.__cause__), failure.result.state) == ("slow", TimeoutError, {})
    assert "0.02 s" in str(failure)


async def test_a_timeout_is_for_each_attempt_and_can_fall_back():
    started = []

    async def slow(_):
        started.append(1)
        await anyio.sleep_forever()

    result = await FunctionAgent(slow, timeout=0.05, retry=1, fallback=add_one).run(1)
    assert (result.output, len(started)) == (2, 2)


async def test_a_timeout_interrupts_a_loop_that_never_waits():
    failure = await failure_of(LoopAgent(add_one, until=Fixed(10**12), timeout=0.02), 0)
    assert isinstance(failure.__cause__, TimeoutError)


async def test_an_inner_retry_does_not_see_an_outer_timeout():
    calls = []

    async def slow(_):
        calls.append(1)
        await anyio.sleep_forever()

    agent = SequentialAgent([FunctionAgent(slow, retry=5, fallback=echo)], name="outer", timeout=0.1)
    assert (await failure_of(agent)).path == "outer"
    assert len(calls) <= 1


async def test_a_thread_that_outlives_its_timeout_writes_nothing():
    release, done, noticed = threading.Event(), threading.Event(), []

    def slow(_, ctx):
        release.wait(30)
        noticed.append(ctx.cancelled)
        ctx.state["late"] = True
        done.set()

    async def let_it_finish(value):
        release.set()
        await anyio.to_thread.run_sync(done.wait, 30)

    result = await SequentialAgent([FunctionAgent(slow, timeout=0.3, fallback=echo), let_it_finish]).run()
    assert (result.state, noticed) == ({}, [True])


async def test_a_rate_spaces_every_attempt_across_branches():
    starts = []

    async def call(_):
        starts.append(time.perf_counter())
        if len(starts) <= 2:
            raise OSError

    began = time.perf_counter()
    await MapAgent(FunctionAgent(call, rate="50/s", retry=2)).run(range(4))
    assert len(starts) == 6
    assert all(start - began >= 0.02 * index - 0.003 for index, start in enumerate(starts))


async def test_each_run_has_its_own_rate_and_the_first_call_does_not_wait():
    agent = FunctionAgent(add_one, rate="1/day")
    with anyio.fail_after(30):
        assert [(await agent.run(n)).output for n in range(2)] == [1, 2]


async def test_a_loop_exit_is_not_retried_and_keeps_its_writes():
    async def leave(n, ctx):
        ctx.state.append("calls", n)
        ctx.exit_loop()
        return n + 1

    body = FunctionAgent(leave, retry=3, fallback=boom, timeout=60, output_key="last")
    result = await LoopAgent(body, until=Fixed(5)).run(0)
    assert (result.output, result.state) == (1, {"calls": [0], "last": 1})
