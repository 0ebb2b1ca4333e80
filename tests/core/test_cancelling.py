"""However a run is cancelled, it ends promptly, cleans up, and leaves no task."""

import asyncio
import threading

import anyio
import pytest

from loopwright import FunctionAgent, LoopAgent, MapAgent, ParallelAgent, RunFailed, SequentialAgent
from loopwright.conditions import Fixed
from loopwright.events import RunFinished
from tests.support.steps import CONTAINERS, add_one, boom, count_tasks, echo, in_every_container

pytestmark = pytest.mark.anyio


class Hanging:
    """A step that waits to be cancelled, and then takes a while to clean up."""

    def __init__(self):
        self.started, self.cleaning, self.may_end = anyio.Event(), anyio.Event(), anyio.Event()
        self.cleaned = 0

    async def step(self, _, ctx):
        ctx.state["unfinished"] = True
        self.started.set()
        try:
            await anyio.sleep_forever()
        finally:
            self.cleaning.set()
            with anyio.move_on_after(0.005, shield=True):
                await self.may_end.wait()
            self.cleaned += 1


async def by_cancel(agent, started):
    async with agent.stream(0) as run:
        await started.wait()
        run.cancel()
        events = [event async for event in run]
    assert isinstance(events[-1], RunFinished)
    return run.result


async def from_a_thread(agent, started):
    async with agent.stream(0) as run:
        await started.wait()
        thread = threading.Thread(target=run.cancel)
        thread.start()
        result = await run.wait()
    await anyio.to_thread.run_sync(thread.join)
    return result


async def by_leaving(agent, started):
    async with agent.stream(0) as run:
        await started.wait()
    return run.result


async def by_raising(agent, started):
    with pytest.raises(KeyError):
        async with agent.stream(0) as run:
            await started.wait()
            raise KeyError
    return run.result


async def by_cancelling_the_reader(agent, started):
    with anyio.CancelScope() as scope:
        async with agent.stream(0) as run:
            await started.wait()
            scope.cancel()
            await run.wait()
    assert scope.cancelled_caught
    return run.result


@in_every_container
@pytest.mark.parametrize("cancel", [by_cancel, from_a_thread, by_leaving, by_raising, by_cancelling_the_reader])
async def test_cancelling_mid_step_keeps_the_finished_work(container, cancel):
    hanging, later, tasks = Hanging(), [], count_tasks()
    inner = SequentialAgent([FunctionAgent(add_one, output_key="done"), hanging.step], retry=2, fallback=later.append)
    result = await cancel(SequentialAgent([container(inner), later.append]), hanging.started)
    assert result.status == "cancelled"
    assert result.state == ({} if container is CONTAINERS["race"] else {"done": 1})  # only a race's winners write
    assert result.output in (1, [1], {"sequential": 1})
    assert (hanging.cleaned, later, count_tasks()) == (1, [], tasks)


@in_every_container
async def test_cancelling_the_callers_scope(container):
    hanging, tasks = Hanging(), count_tasks()
    async with anyio.create_task_group() as group:
        group.start_soon(container(hanging.step).run)
        await hanging.started.wait()
        group.cancel_scope.cancel()
    assert (hanging.cleaned, count_tasks()) == (1, tasks)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("times", [1, 3])
async def test_cancelling_the_callers_asyncio_task_waits_for_every_branch(times):
    hanging, tasks = Hanging(), count_tasks()
    inner = MapAgent(hanging.step, over=[1, 2], continue_on_error=True)
    task = asyncio.create_task(ParallelAgent([inner, inner], retry=2, timeout=600).run())
    await anyio.wait_all_tasks_blocked()
    for _ in range(times):
        task.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (hanging.cleaned, count_tasks()) == (4, tasks)


async def test_a_threaded_step_is_abandoned_and_can_see_that():
    started, release, ended, noticed = threading.Event(), threading.Event(), threading.Event(), []

    def work(_, ctx):
        started.set()
        release.wait(30)
        noticed.append(ctx.cancelled)
        ended.set()

    async with ParallelAgent([work]).stream() as run:
        await anyio.to_thread.run_sync(started.wait, 30)
    assert (run.result.status, noticed) == ("cancelled", [])
    release.set()
    await anyio.to_thread.run_sync(ended.wait, 30)
    assert noticed == [True]


@pytest.mark.parametrize("repeat", [lambda step: LoopAgent(step, until=Fixed(50)), lambda step: MapAgent(step)])
async def test_no_step_starts_once_the_run_is_cancelled(repeat):
    calls = []

    async def step(value):
        calls.append(value)
        if len(calls) == 20:
            run.cancel()

    async with ParallelAgent([repeat(step)]).stream(range(50), only=[]) as run:
        assert (await run.wait()).status == "cancelled"
    assert len(calls) == 20


@pytest.mark.parametrize("agent", [LoopAgent(echo, until=Fixed(10**12)), MapAgent(echo, over=range(50_000))])
async def test_work_that_never_waits_lets_other_tasks_run(agent):
    async with agent.stream(only=[]) as run:
        for _ in range(10):
            await anyio.sleep(0)
    assert run.result.status == "cancelled"


async def test_cancelling_before_the_start_or_after_the_end():
    calls = []
    async with FunctionAgent(calls.append, inline=True).stream() as run:
        run.cancel()
    assert (run.result.status, calls) == ("cancelled", [])
    async with FunctionAgent(add_one).stream(1) as run:
        await run.wait()
        run.cancel()
    assert (run.result.status, run.result.output) == ("completed", 2)


async def test_a_failure_comes_before_a_cancellation():
    cleaning = anyio.Event()

    async def slow_to_end(_):
        try:
            await anyio.sleep_forever()
        finally:
            run.cancel()
            with anyio.CancelScope(shield=True):
                await anyio.wait_all_tasks_blocked()
            cleaning.set()

    async def fail_later(value):
        await anyio.wait_all_tasks_blocked()
        await boom(value)

    with pytest.raises(RunFailed, match="boom"):
        async with ParallelAgent([FunctionAgent(echo, output_key="lost"), slow_to_end, fail_later]).stream() as run:
            await run.wait()
    assert cleaning.is_set()
    assert run.result.state == {}
