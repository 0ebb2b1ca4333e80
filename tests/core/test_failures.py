"""A failure is never reported as a success."""

import asyncio
import sys

import pytest

from loopwright import BranchAgent, FunctionAgent, LoopAgent, MapAgent, SequentialAgent
from loopwright.conditions import Fixed
from tests.support.steps import CONTAINERS, add_one, boom, echo, failure_of, in_every_container

pytestmark = pytest.mark.anyio


@in_every_container
async def test_a_failing_step_fails_the_run_in_every_pair_of_containers(container):
    error, later = OSError("disk"), []

    async def broken(_, ctx):
        error.path = ctx.path
        raise error

    for outer in CONTAINERS.values():
        failure = await failure_of(SequentialAgent([outer(container(broken)), later.append]), 1)
        assert failure.__cause__ is error
        assert failure.path == error.path
        assert failure.result.status == "failed"
        assert f"{error.path}: OSError: disk" in str(failure)
    assert later == []


def _raise(_):
    raise KeyError("mine")


@pytest.mark.parametrize(
    "agent",
    [
        LoopAgent(echo, until=_raise),
        LoopAgent(echo, while_=_raise),
        LoopAgent(echo, until=_raise, continue_on_error=True),
        LoopAgent(echo, while_=_raise, continue_on_error=True),
        LoopAgent(echo, until=Fixed(2), adapt=_raise, continue_on_error=True),
        BranchAgent(_raise, cases={1: echo}, default=echo),
        MapAgent(echo, over=_raise, continue_on_error=True),
        MapAgent(echo, over=lambda: map(_raise, [1]), continue_on_error=True),
    ],
)
async def test_a_condition_or_a_source_that_raises_fails_the_run(agent):
    later = []
    failure = await failure_of(SequentialAgent([agent, later.append]), 1)
    assert (type(failure.__cause__), later) == (KeyError, [])


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("step", [lambda _: sys.exit(0), lambda _: next(iter(()))], ids=["exit", "StopIteration"])
async def test_errors_that_look_like_a_clean_end_are_failures(step, inline):
    failure = await failure_of(MapAgent(FunctionAgent(step, inline=inline)), [1])
    assert failure.path == "map/0/function"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@in_every_container
async def test_a_cancellation_that_leaks_from_another_task_is_a_failure(container):
    async def leak(_):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    assert isinstance((await failure_of(container(leak))).__cause__, asyncio.CancelledError)


async def test_a_failed_result_has_the_work_so_far():
    agent = SequentialAgent([FunctionAgent(add_one, output_key="first"), add_one, boom], name="flow")
    result = (await failure_of(agent, 0, run_id="r1")).result
    assert (result.run_id, result.output, result.state, result.stop_reason) == ("r1", 2, {"first": 1}, None)


async def test_the_outermost_loop_that_came_last_speaks_for_the_run():
    inner = LoopAgent(add_one, name="inner", until=Fixed(4))
    steps = [LoopAgent(add_one, name="a", until=Fixed(5)), LoopAgent(inner, name="b", until="output > 10")]
    result = await SequentialAgent(steps, name="flow").run(0)
    assert (result.output, result.iterations, result.stop_reason) == (13, 2, "conditional")
    assert {path: loop.last for path, loop in result.loops.items()} == {"flow/a": 5, "flow/b/inner": 13, "flow/b": 13}


async def test_a_stop_keeps_the_work_and_logs_a_warning(caplog):
    result = await LoopAgent(add_one, until="false").run(0)
    assert (result.status, result.stop_reason, result.output) == ("stopped", "max_iterations", 1000)
    assert result.message in caplog.text
