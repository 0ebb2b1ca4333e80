"""A sync step keeps its freedoms when it is called many times in a row, and the run takes shortcuts to its thread."""

import asyncio
import contextvars
import gc
import os
import sqlite3
import subprocess
import sys
import threading
import weakref

import anyio
import anyio.from_thread
import pytest

from loopwright import FunctionAgent, LoopAgent, MapAgent, ParallelAgent, RunFailed, SequentialAgent
from loopwright.accumulators import Collect
from loopwright.conditions import Convergence, Fixed
from loopwright.core.runtime import engine, threads
from loopwright.guards import MaxIterations

pytestmark = pytest.mark.anyio

LAST = 40
variable = contextvars.ContextVar("variable", default="unset")


@pytest.fixture(autouse=True)
def borrowing_at_once(monkeypatch):
    monkeypatch.setattr(threads, "_STREAK", 0)  # a busy machine would break the streak


@pytest.fixture(params=["parked", "unparked", "either"])
def parking(request, monkeypatch):
    """For steps that never wait for the event loop: it is parked for all of them, for none, or as timing has it."""
    if request.param != "either":
        monkeypatch.setattr(threads, "_PATIENCE", 60 if request.param == "parked" else 0)


@pytest.fixture(params=["relayed", "handed over"])
def ending_in(request):
    """Builds a loop that counts up from 0, and calls `last` in its last step. A predicate rules out a relay."""

    def build(last, **options):
        def step(number, ctx):
            return number + 1 if number < LAST else last(ctx)

        until = Fixed(LAST + 1) if request.param == "relayed" else lambda loop: loop.iteration > LAST
        return LoopAgent(step, until=until, input_mapping=0, **options)

    return build


def add_one(number):
    return number + 1


async def outcome(agent):
    try:
        return await agent.run(0)
    except RunFailed as failed:
        return failed.result


async def test_a_step_that_blocks_holds_up_no_other_branch(ending_in):
    blocked, freed = threading.Event(), threading.Event()

    def block(ctx):
        blocked.set()
        return freed.wait(60)

    async def free():
        await anyio.to_thread.run_sync(blocked.wait, 60)
        await anyio.lowlevel.checkpoint()
        freed.set()

    assert (await ParallelAgent([ending_in(block), free]).run()).output["loop"] is True


async def test_steps_that_block_run_at_the_same_time(ending_in):
    barrier = threading.Barrier(8)
    result = await MapAgent(ending_in(lambda ctx: barrier.wait(60)), concurrency=8).run(range(8))
    assert sorted(result.output) == list(range(8))


async def test_a_step_that_blocks_is_abandoned_on_a_cancel_and_can_see_that(ending_in):
    blocked, freed, ended, seen = threading.Event(), threading.Event(), threading.Event(), []

    def block(ctx):
        ctx.state["late"] = True
        blocked.set()
        freed.wait(60)
        try:
            anyio.from_thread.check_cancelled()
        except BaseException:
            seen.append(ctx.cancelled)
        ended.set()

    async with anyio.create_task_group() as group:
        group.start_soon(SequentialAgent([ending_in(block), seen.append]).run)
        await anyio.to_thread.run_sync(blocked.wait, 60)
        group.cancel_scope.cancel()
    freed.set()
    await anyio.to_thread.run_sync(ended.wait, 60)
    assert seen == [True]


async def test_a_step_that_blocks_times_out_and_the_run_goes_on_in_another_thread(ending_in):
    freed = threading.Event()
    after = LoopAgent(add_one, until=Fixed(LAST))
    result = await ending_in(lambda ctx: freed.wait(60), timeout=0.05, fallback=after).run()
    freed.set()
    assert (result.status, result.output) == ("completed", LAST)


@pytest.mark.parametrize("start", [anyio.run, lambda work: asyncio.run(work()), anyio.from_thread.run])
async def test_a_step_can_start_an_event_loop_or_call_into_the_runs(ending_in, start):
    async def work():
        await anyio.sleep(0)
        return "done"

    assert (await ending_in(lambda ctx: start(work)).run()).output == "done"


async def test_a_step_can_start_a_run(ending_in, parking):
    inner = LoopAgent(add_one, until=Fixed(LAST))
    assert (await ending_in(lambda ctx: inner.run_sync(0).output).run()).output == LAST


async def test_an_awaitable_that_a_step_returns_is_awaited_on_the_event_loop(ending_in, parking):
    async def where():
        await anyio.sleep(0)
        return threading.get_ident()

    assert (await ending_in(lambda ctx: where()).run()).output == threading.get_ident()


@pytest.mark.parametrize("error", [KeyError("gone"), StopIteration(), SystemExit(0)])
async def test_a_steps_error_fails_the_run_at_that_step(ending_in, parking, error):
    def fail(ctx):
        ctx.state["late"] = True
        raise error

    result = await outcome(ending_in(fail))
    assert (result.status, result.iterations, result.state) == ("failed", LAST, {})
    assert f"loop/{LAST}/step" in result.message


@pytest.mark.parametrize("over", [None, range(LAST)])
async def test_each_step_sees_the_callers_context_variables_and_not_the_last_steps(parking, over):
    def step():
        seen = variable.get()
        variable.set("a step's")
        return seen

    variable.set("the caller's")
    result = await LoopAgent(step, over=over, until=Fixed(LAST), accumulator=Collect()).run()
    assert result.output == [variable.get()] * LAST == ["the caller's"] * LAST


def test_steps_in_turn_share_one_thread_and_users_other_code_stays_on_the_event_loop(parking, monkeypatch):
    monkeypatch.setattr(threads, "_LINGER", 0.0001)  # so that the thread is also given back on the way
    here, opened = sqlite3.connect(":memory:"), []

    def step(number):
        if not opened:
            opened.append(sqlite3.connect(":memory:"))
        return opened[0].execute("SELECT ? + 1", (number,)).fetchone()[0]

    def ask(*_):
        return here.execute("SELECT 0").fetchone()[0]

    async def pause(number):
        await anyio.sleep(0.001)
        return number + ask()

    loops = [
        LoopAgent(step, until=Fixed(LAST)),
        LoopAgent(step, until=Fixed(LAST) | ask),
        LoopAgent(step, until=Fixed(LAST) | Convergence(lambda loop: loop.output + ask())),
        LoopAgent(step, until=Fixed(LAST), adapt=lambda loop: {"zero": ask()}),
        LoopAgent(SequentialAgent([step, pause]), until=Fixed(LAST)),
        LoopAgent(SequentialAgent([step, FunctionAgent(lambda n: n + ask(), inline=True)]), until=Fixed(LAST)),
        LoopAgent(FunctionAgent(step, timeout=60), until=Fixed(LAST)),
        LoopAgent(step, over=lambda start: (start + n + ask() for n in range(LAST))),
    ]
    result = SequentialAgent([*loops, lambda number: opened[0].close() or number]).run_sync(0)
    here.close()
    assert result.output == LAST * len(loops), result.message


def leave_at_last(number, ctx):
    ctx.state.append("seen", number)
    if number == LAST:
        ctx.exit_loop()
    return number + 1


def nested(step, depth):
    return step if not depth else SequentialAgent([step, nested(step, depth - 1)])


@pytest.mark.parametrize(
    "build",
    [
        lambda step: LoopAgent(step(leave_at_last)),
        lambda step: LoopAgent(step(lambda x: x / 2 + 1), until=Convergence(tolerance=1e-12) | "output > 5"),
        lambda step: LoopAgent(step(add_one, output_key="n"), while_="input < 40", accumulator=Collect()),
        lambda step: LoopAgent(step(add_one), until="1 / (40 - output) > 5"),
        lambda step: LoopAgent(step(add_one), max_iterations=LAST, until="output < 0"),
        lambda step: LoopAgent(step(add_one), guards=[MaxIterations(LAST)]),
        lambda step: LoopAgent(step(sum), over=list(range(100)), batch_size=3, accumulator=Collect()),
        lambda step: LoopAgent(nested(step(add_one), 25), until=Fixed(3)),
    ],
)
async def test_a_relayed_loop_ends_as_an_inline_one_does(parking, build):
    relayed = await outcome(build(FunctionAgent))
    inline = await outcome(build(lambda call, **options: FunctionAgent(call, inline=True, **options)))
    for part in ("status", "output", "state", "iterations", "stop_reason", "message"):
        assert getattr(relayed, part) == getattr(inline, part)


async def test_a_relay_makes_many_steps_for_one_handover(monkeypatch):
    monkeypatch.setattr(threads, "_PATIENCE", 60)
    monkeypatch.setattr(threads, "_LINGER", 60)
    monkeypatch.setattr(engine, "TIME_SLICE", 60)
    copied_in = set()

    class Output:
        def __deepcopy__(self, memo):
            copied_in.add(threading.get_ident())
            return self

    await LoopAgent(FunctionAgent(lambda: Output(), output_key="last"), until=Fixed(LAST)).run()
    assert copied_in - {threading.get_ident()}


async def test_a_loop_of_quick_steps_lets_other_tasks_run_and_starts_no_step_after_a_cancel(parking):
    calls = []
    async with anyio.create_task_group() as group:
        group.start_soon(LoopAgent(calls.append, until=Fixed(10**12)).run)
        while len(calls) < 1000:
            await anyio.sleep(0.001)
        group.cancel_scope.cancel()
        before = len(calls)
    assert len(calls) <= before + 1  # one may have been in its thread already


async def test_a_run_leaves_no_task_and_keeps_no_value(parking):
    class Output:
        pass

    tasks = len(anyio.get_running_tasks())
    last = weakref.ref((await LoopAgent(lambda: Output(), until=Fixed(LAST)).run()).output)
    assert len(anyio.get_running_tasks()) == tasks
    with anyio.fail_after(60):
        while last() is not None:  # a thread lets go of its result just after handing it over
            await anyio.sleep(0.01)
            gc.collect()


FORKS = """
import asyncio, os, threading
from loopwright import LoopAgent, SequentialAgent
from loopwright.conditions import Fixed
from loopwright.core.runtime import engine, threads

threads._STREAK, threads._LINGER = 0, 600
count = LoopAgent(lambda number: number + 1, until=Fixed(40))

async def in_child():
    return await engine.in_thread(int) + (await count.run(0)).output

async def fork(number):
    if not (child := os.fork()):
        os._exit(asyncio.run(in_child()))
    return number + os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

print(SequentialAgent([count, fork, count]).run_sync(0).output)
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join()
"""

if hasattr(os, "fork"):

    def test_a_fork_gets_threads_of_its_own_and_none_outlasts_the_event_loop():
        done = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stdout) == (0, "120\n"), done.stderr
