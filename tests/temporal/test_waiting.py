"""Timers, signals and expiry on Temporal."""

import asyncio
import contextlib
import dataclasses
import datetime
import time
import uuid

import pytest
from temporalio.client import WorkflowFailureError

from loopwright import (
    Approval,
    BaseAgent,
    FunctionAgent,
    HumanAgent,
    InvalidAnswer,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    RunConflict,
    RunFailed,
    SequentialAgent,
    StepFailed,
    UnknownRun,
    UsageError,
    WaitAgent,
    events,
)
from loopwright.conditions import Fixed
from loopwright.temporal import Host, Remote, runs
from tests.support.command import PATIENCE
from tests.support.temporal import histories

pytestmark = [pytest.mark.slow, pytest.mark.anyio]
RESTLESS = {"history_events": 1, "worker": {"max_cached_workflows": 0}}


@dataclasses.dataclass
class Payment:
    cents: int


async def same(value):
    return value


async def refund(value):
    return "refunded"


async def ended(remote, client, run_id):
    """The result that the run comes to by itself: a completed run is not started again."""
    await asyncio.wait_for(client.get_workflow_handle(run_id).result(), PATIENCE)
    assert (await runs.as_store(client, run_id)).info(run_id).status == "completed"
    return await remote.resume(run_id)


async def until(moment):
    await asyncio.sleep(moment - time.time() + 0.2)


@pytest.fixture
def outage(client):
    """A `Remote`, and a block in which a worker serves it."""

    def make(agent):
        queue = uuid.uuid4().hex
        worker = lambda: Host(agent).worker(client, task_queue=queue, max_cached_workflows=0)  # noqa: E731
        return Remote(agent, client, task_queue=queue), worker

    return make


class Reminder(BaseAgent):
    async def execute(self, input, ctx):
        with contextlib.suppress(StepFailed):
            return await ctx.wait("50ms", signal="reply")
        return await ctx.wait("50ms", signal="reply", default="no reply")


async def test_short_waits_stay_in_place(engine):
    slow = SequentialAgent([WaitAgent("50s"), same], name="slow")
    race = ParallelAgent([slow, SequentialAgent([WaitAgent(at="2001-01-01T00:00Z"), Reminder()], name="own")], first=1)
    async with engine(race) as runner:
        assert (await runner.run()).output == {"own": "no reply"}


async def test_a_sleeping_run_shows_its_wait_adds_no_history_and_is_woken_by_its_signal(on_temporal, client):
    async with on_temporal(WaitAgent("3d", signal="paid", output_type=Payment, default=None)) as remote:
        paused = await remote.run()
        run, handle = paused.run_id, client.get_workflow_handle(paused.run_id)
        assert paused.wake_at.timestamp() == pytest.approx(time.time() + 3 * 86400, abs=60)
        info = (await runs.as_store(client, run)).info(run)
        assert (paused.status, info.status, info.details["message"]) == ("paused", "paused", paused.message)
        assert await (await handle.describe()).memo() == {"asleep": paused.message}
        before = (await handle.fetch_history()).events
        await asyncio.sleep(1)
        assert (await handle.fetch_history()).events == before
        assert before[-1].HasField("timer_started_event_attributes")

        await remote.signal(run, "paid", "not a payment")
        again = await remote.resume(run)
        assert (again.wake_at, "'paid' was invalid" in again.message) == (paused.wake_at, True)
        await remote.signal(run, "paid", {"cents": 5}, key="k")
        assert (await ended(remote, client, run)).output == Payment(5)
        await remote.signal(run, "paid", key="k")
        with pytest.raises(RunConflict, match="has completed"):
            await remote.signal(run, "paid")
        with pytest.raises(UnknownRun):
            await remote.signal("nobody", "paid")
        with pytest.raises(UsageError, match="not empty"):
            await remote.signal(run, " ")


@pytest.mark.parametrize("options", [{}, RESTLESS])
async def test_early_signals_are_kept_in_order_across_pauses_and_a_key_counts_once(on_temporal, client, options):
    collect = LoopAgent(WaitAgent(signal="n"), until=Fixed(4), accumulator={"type": "list"})
    async with on_temporal(SequentialAgent([same, HumanAgent("Go?"), collect]), **options) as remote:
        async with remote.stream(wait=False) as first:
            await remote.signal(run := first.run_id, "n", 1, key="a")
            await first.wait()
        (question,) = (await remote.resume(run)).pending
        await remote.signal(run, "n", 2, key="b")
        await asyncio.gather(remote.signal(run, "n", 9, key="b"), remote.signal(run, "n", 3))
        assert (await remote.resume(run, answers={question.id: True})).message == "Waiting for the signal 'n'."
        await remote.signal(run, "n", 9, key="a")
        await remote.signal(run, "n", 4)
        assert (await ended(remote, client, run)).output == [1, 2, 3, 4]


@pytest.mark.parametrize("options", [{}, RESTLESS])
async def test_a_signal_reaches_a_run_that_is_still_working(on_temporal, client, options):
    busy = LoopAgent(same, until=Fixed(900))
    race = ParallelAgent([WaitAgent(at="9000-01-01T00:00Z", signal="stop"), busy], first=1)
    async with on_temporal(race, **options) as remote, remote.stream(0) as run:
        async for event in run:
            if isinstance(event, events.Progress):
                break
        if not options:
            shown = (await runs.as_store(client, run.run_id)).info(run.run_id)
            assert "Waiting for the signal 'stop' until 9000-01-01" in shown.details["message"]
        await remote.signal(run.run_id, "stop", "stopped")
        assert (await asyncio.wait_for(run.wait(), PATIENCE)).output == {"wait": "stopped"}


async def test_a_loop_of_waits_continues_as_new(on_temporal, client):
    async with on_temporal(LoopAgent(WaitAgent("5ms"), until=Fixed(6)), history_events=80) as remote:
        result = await remote.run(1)
    assert (result.iterations, len(await histories(client, result.run_id)) > 1) == (6, True)


async def test_a_map_waits_for_more_items_than_its_concurrency(on_temporal, client):
    async with on_temporal(MapAgent(WaitAgent(signal="item-${input}"), concurrency=2)) as remote:
        paused = await remote.run(list(range(8)))
        assert paused.message == "Waiting for 8 signals."
        for item in reversed(range(8)):
            await remote.signal(paused.run_id, f"item-{item}", -item)
        assert (await ended(remote, client, paused.run_id)).output == [-item for item in range(8)]


@pytest.mark.parametrize("wait", [False, True])
async def test_questions_expire_with_nobody_there(on_temporal, client, wait):
    gated = FunctionAgent(same, needs_approval=Approval(expires=1, on_denied=refund))
    async with on_temporal(ParallelAgent([gated, HumanAgent("Why?", expires=0.5, default="unsaid")])) as remote:
        async with remote.stream(1, wait=wait) as run:
            assert (await run.wait()).status == ("completed" if wait else "paused")
        assert (await ended(remote, client, run.run_id)).output == {"same": "refunded", "human": "unsaid"}


async def test_a_sleeping_run_is_answered_cancelled_and_resumed(on_temporal, client):
    asks = [HumanAgent("How many?", name=name, output_type=int, expires="1d") for name in "abc"]
    async with on_temporal(ParallelAgent(asks)) as remote:
        paused = await remote.run()
        run, (a, b, c) = paused.run_id, paused.pending
        for answers, problem in [({a.id: "many"}, "was refused"), ({"typo": 1}, "no question with the id")]:
            with pytest.raises(InvalidAnswer, match=problem):
                await remote.resume(run, answers=answers)
        assert await runs.cancel(client, run, PATIENCE) == "cancelled"
        assert (await remote.resume(run)).wake_at == paused.wake_at
        await asyncio.gather(remote.resume(run, answers={a.id: 1}), remote.resume(run, answers={b.id: 2}))
        async with remote.stream_resume(run) as live:
            async for event in live:
                if isinstance(event, events.Question):
                    await live.answer(c.id, 3)
    assert live.result.output == {"a": 1, "b": 2, "c": 3}


async def test_an_expiry_that_failed_the_run_waits_again_when_resumed(on_temporal):
    async with on_temporal(WaitAgent("50ms", signal="paid")) as remote:
        with pytest.raises(RunFailed, match="no signal 'paid' came") as failure:
            await remote.run()
        await remote.signal(run := failure.value.result.run_id, "paid", 5)
        assert (await remote.resume(run)).output == 5


@pytest.mark.parametrize("sleeps", [False, True])
async def test_what_was_sent_before_the_deadline_wins_when_the_workers_were_down(outage, client, sleeps):
    timer = WaitAgent(at="${input}", output_mapping="late", name="timer")
    signalled = WaitAgent(at="${input}", signal="early", default="late", name="early")
    race = ParallelAgent([WaitAgent(signal="rival", name="rival"), timer], first=1, name="race")
    branches = [signalled, WaitAgent(at="${input}", signal="late", default="late", name="late"), race]
    asks = [HumanAgent("?", expires=5, default="late", name=name) for name in ("asked", "asked_late")]
    # A question makes a run with no live reader sleep, and a short wait keeps a run awake.
    remote, worker = outage(ParallelAgent(asks if sleeps else [*branches, *asks]))
    due = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=5)
    async with contextlib.AsyncExitStack() as stack:
        async with worker():
            run = await stack.enter_async_context(remote.stream(due, wait=not sleeps, only=[events.Question]))
            early, late = [(await anext(run)).pending for _ in asks] if not sleeps else (await run.wait()).pending

        def answer(question):
            given = remote.resume(run.run_id, answers={question.id: "in time"})
            return asyncio.create_task(given if sleeps else given.close() or run.answer(question.id, "in time"))

        sent = [answer(early)]
        await remote.signal(run.run_id, "early", "in time")
        await until(late.expires_at.timestamp())
        sent.append(answer(late))
        for name in ("rival", "late"):
            await remote.signal(run.run_id, name, "in time")
        async with worker():
            _, refusal = await asyncio.gather(*sent, return_exceptions=True)
            output = (await ended(remote, client, run.run_id)).output
    assert (type(refusal), "expired" in str(refusal)) == (InvalidAnswer, True)
    others = {} if sleeps else {"early": "in time", "late": "late", "race": {"timer": "late"}}
    assert output == {"asked": "in time", "asked_late": "late", **others}


async def test_a_changed_worker_fails_a_run_that_it_wakes(client):
    old, new = (WaitAgent(signal="go", name="flow", version=version) for version in (1, 2))
    queue = uuid.uuid4().hex
    async with Host(old).worker(client, task_queue=queue, max_cached_workflows=0):
        run = (await Remote(old, client, task_queue=queue).run()).run_id
    async with Host(new).worker(client, task_queue=queue):
        await Remote(new, client).signal(run, "go", 1)
        with pytest.raises(WorkflowFailureError):
            await client.get_workflow_handle(run).result()
        assert "definition differs" in (await runs.as_store(client, run)).info(run).details["message"]
    async with Host(old).worker(client, task_queue=queue):
        assert (await Remote(old, client).resume(run)).output == 1
