"""Duration, Resources and Budget."""

import threading
import time
from types import SimpleNamespace

import anyio
import psutil
import pytest

from loopwright import FunctionAgent, LlmAgent, LoopAgent, MapAgent, ParallelAgent, RunFailed, SequentialAgent
from loopwright.conditions import Fixed, LlmJudge
from loopwright.guards import Budget, Duration, Resources
from loopwright.models import Price
from loopwright.testing import FunctionModel, ScriptedModel

pytestmark = pytest.mark.anyio


async def add_one(n):
    return n + 1


async def hang(_):
    await anyio.sleep_forever()


@pytest.mark.slow
@pytest.mark.parametrize(("action", "status"), [("stop", "stopped"), ("exit", "completed")])
async def test_duration_interrupts_a_hanging_step_and_keeps_whole_iterations(action, status):
    cleaned = []

    async def hang_at_three(n):
        if n == 3:
            try:
                await anyio.sleep_forever()
            finally:
                cleaned.append(n)
        return n

    loop = LoopAgent(SequentialAgent([add_one, hang_at_three]), guards=[Duration(0.4, action=action)])
    result = await loop.run(0)
    assert (result.status, result.stop_reason, result.output, result.iterations) == (status, "duration", 2, 2)
    assert cleaned == [3]


async def test_exit_drops_the_writes_of_the_unfinished_iteration():
    body = SequentialAgent([FunctionAgent(add_one, output_key="n"), hang])
    assert (await LoopAgent(body, guards=[Duration(0.05, action="exit")]).run(0)).state == {}


async def test_duration_is_not_a_failure_to_retry_or_pass_over():
    body = ParallelAgent([FunctionAgent(hang, retry=3, fallback=add_one), hang], continue_on_error=True)
    result = await LoopAgent(body, continue_on_error=True, guards=[Duration("30ms")]).run(0)
    assert (result.status, result.errors) == ("stopped", [])


async def test_duration_ends_a_loop_that_never_waits():
    assert (await LoopAgent(add_one, guards=[Duration(0.05)]).run(0)).stop_reason == "duration"


async def test_duration_does_not_wait_for_a_thread():
    release = threading.Event()
    result = await FunctionAgent(lambda _: release.wait(), guards=[Duration(0.05)]).run(None)
    release.set()
    assert result.stop_reason == "duration"


async def test_duration_interrupts_a_judge_and_a_source():
    async def silent():
        yield await anyio.sleep_forever()

    for options in ({"until": LlmJudge("Good?", model=FunctionModel(hang))}, {"over": silent()}):
        assert (await LoopAgent(add_one, guards=[Duration(0.05)], **options).run(0)).stop_reason == "duration"


async def test_resources_trips_as_memory_grows():
    hoard = []

    async def grow(n):
        hoard.append(b"x" * 40 * 2**20)
        await anyio.sleep(0.015)
        return n + 1

    limit = psutil.Process().memory_info().rss / 2**20 + 100
    result = await LoopAgent(grow, until=Fixed(10), guards=[Resources(memory_mb=limit)]).run(0)
    hoard.clear()
    assert result.stop_reason == "resources" and 1 <= result.iterations < 10


async def test_resources_samples_by_the_clock_not_by_the_step(monkeypatch):
    samples = []
    monkeypatch.setattr(psutil.Process, "memory_info", lambda self: samples.append(1) or SimpleNamespace(rss=0))
    inner = LoopAgent(add_one, until=Fixed(1000))
    result = await LoopAgent(inner, until=Fixed(2), guards=[Resources(memory_mb=10)]).run(0)
    assert 1 <= len(samples) <= result.elapsed / 0.01 + 2


@pytest.mark.slow
async def test_resources_slows_the_run_to_its_share_of_the_cpu():
    async def burn(n):
        start = time.process_time()
        while time.process_time() - start < 0.012:
            pass
        return n + 1

    result = await LoopAgent(burn, until=Fixed(4), guards=[Resources(cpu_percent=10)]).run(0)
    assert result.status == "completed" and result.elapsed >= 3 * 0.012 * 10 * 0.95


@pytest.mark.parametrize("kind", [Resources, Budget])
def test_a_guard_with_no_limit_is_refused(kind):
    with pytest.raises(ValueError, match="limit"):
        kind()


async def slow_reply(request):
    await anyio.sleep(0.002)
    return "ok"


async def test_a_call_budget_holds_across_parallel_branches():
    fan = MapAgent(LoopAgent(LlmAgent(), until=Fixed(5)), concurrency=8, guards=[Budget(model_calls=11)])
    result = await fan.run(["hi"] * 8, model=FunctionModel(slow_reply))
    assert (result.status, result.stop_reason, result.usage.model_calls) == ("stopped", "budget", 11)


async def test_a_token_budget_holds_across_parallel_branches():
    fan = MapAgent(LlmAgent(max_tokens=5), concurrency=8, guards=[Budget(tokens=70)])
    result = await fan.run(["a question of about ten tokens"] * 16, model=FunctionModel(slow_reply))
    assert result.status == "stopped" and 45 <= result.usage.tokens <= 70


async def test_a_budget_that_is_just_enough_does_not_trip():
    fan = MapAgent(LlmAgent(), guards=[Budget(model_calls=8)])
    assert (await fan.run(["hi"] * 8, model=FunctionModel(slow_reply))).status == "completed"


@pytest.mark.parametrize("action", ["stop", "exit"])
async def test_a_budget_covers_the_judge(action):
    model = ScriptedModel([{"reason": "No", "score": 1, "met": False}] * 3)
    loop = LoopAgent(add_one, until=LlmJudge("Good?"), guards=[Budget(model_calls=3, action=action)])
    result = await loop.run(0, model=model)
    model.assert_finished()
    assert (result.stop_reason, result.usage.model_calls) == ("budget", 3)


async def test_a_dollar_budget_needs_a_price():
    loop = LoopAgent(LlmAgent(), guards=[Budget(usd=0.1)])
    result = await loop.run("hi", model=FunctionModel(slow_reply, price=Price(input=1000, output=1000)))
    assert result.stop_reason == "budget" and 0.07 < result.usage.usd <= 0.11
    unpriced = ScriptedModel(["ok"])
    with pytest.raises(RunFailed, match="no known price"):
        await loop.run("hi", model=unpriced)
    assert unpriced.requests == []
