"""Waits and questions beside branches that go on."""

import anyio
import pytest

from loopwright import (
    Approval,
    BaseAgent,
    FunctionAgent,
    HumanAgent,
    InvalidAnswer,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    RunFailed,
    SequentialAgent,
    WaitAgent,
    wake,
    wake_sync,
)
from loopwright.conditions import Fixed
from loopwright.core.base.model import ModelUnusable
from loopwright.guards import Duration

pytestmark = pytest.mark.anyio


async def asked(runs, run):
    while not (pending := runs.pending(run)):
        await anyio.sleep(0.02)
    return pending[0].id


async def test_an_answer_beats_a_timer_that_sleeps_in_place(runs):
    async def person(_, ctx):
        runs.answer(ctx.run_id, await asked(runs, ctx.run_id), "yes")

    race = ParallelAgent([HumanAgent("Well?"), WaitAgent("50s")], first=1, name="race")
    with anyio.fail_after(30):
        assert (await ParallelAgent([race, person]).run(store=runs)).output["race"] == {"human": "yes"}


async def test_an_approval_expires_on_time_while_another_branch_works(runs):
    declined = anyio.Event()

    async def decline(_):
        declined.set()

    async def work(_):
        await declined.wait()

    pay = FunctionAgent(abs, needs_approval=Approval(expires=0.05, on_denied=decline))
    with anyio.fail_after(30):
        assert (await ParallelAgent([pay, work]).run(1, store=runs)).status == "completed"


async def test_a_question_frees_the_lock_of_a_users_composite(runs):
    lock = anyio.Lock()

    class OneAtATime(BaseAgent):
        body: BaseAgent

        async def execute(self, input, ctx):
            async with lock:
                return await ctx.call(self.body, input)

    with anyio.fail_after(30):
        assert len((await MapAgent(OneAtATime(body=HumanAgent("Well?"))).run([1, 2], store=runs)).pending) == 2


async def test_a_map_that_doubts_its_model_does_not_stay_up_for_a_wait(runs):
    async def model(item):
        if item:
            raise ModelUnusable("no key")

    body = SequentialAgent([model, WaitAgent("3d")])
    inner = MapAgent(body, continue_on_error=True, concurrency=2)
    with anyio.fail_after(30), pytest.raises(RunFailed, match="No item has succeeded"):
        await MapAgent(inner).run([[0], [1, 2]], store=runs)


@pytest.mark.slow
@pytest.mark.parametrize(("is_loop", "concurrency"), [(False, 1), (True, 2)])
async def test_a_duration_does_not_count_what_another_branch_did_during_its_wait(runs, is_loop, concurrency):
    async def slow(_):
        await anyio.sleep(0.7)

    steps, guards = [WaitAgent(signal="go"), abs], [Duration(0.6)]
    timed = SequentialAgent(steps, guards=guards)
    if is_loop:
        timed = LoopAgent(SequentialAgent(steps), until=Fixed(1), guards=guards)
    agent = ParallelAgent([timed, slow], concurrency=concurrency, name="flow")
    runs.signal((await agent.run(store=runs)).run_id, "go", 1)
    assert [result.status for result in await wake(agent, store=runs)] == ["completed"]


def test_a_question_that_lost_its_race_takes_no_answer(runs, clock):
    race = ParallelAgent([FunctionAgent(abs, needs_approval=True), WaitAgent("1h")], first=1)
    agent = SequentialAgent([race, WaitAgent(signal="end")], name="flow")
    paused = agent.run_sync(1, store=runs)
    clock.advance(7200)
    wake_sync(agent, store=runs)
    with pytest.raises(InvalidAnswer, match="no question"):
        runs.answer(paused.run_id, paused.pending[0].id, True)


@pytest.mark.slow
async def test_a_denial_stands_when_its_waker_is_shut_down_before_the_run_has_stopped(runs):
    async def work(_, ctx):
        runs.answer(ctx.run_id, paused.pending[0].id, False)
        await anyio.sleep(0.5)  # the run looks for mail meanwhile
        ctx.deps.cancel()
        await anyio.sleep_forever()

    gated = FunctionAgent(abs, needs_approval=True)
    agent = ParallelAgent([gated, SequentialAgent([WaitAgent(signal="go"), work])], name="flow")
    paused = await agent.run(1, store=runs)
    runs.signal(paused.run_id, "go")
    with anyio.fail_after(30), anyio.CancelScope() as scope:
        await wake(agent, store=runs, deps=scope)
    assert [(each.status, each.stop_reason) for each in await wake(agent, store=runs)] == [("stopped", "denied")]


def _payment(paid, name="pay"):
    return FunctionAgent(paid.append, name=name, needs_approval=True)


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize("how", ["inbox", "resume"])
@pytest.mark.parametrize("is_late", [False, True])
def test_what_came_first_wins_a_race_whatever_its_concurrency(runs, clock, concurrency, how, is_late):
    paid = []
    branches = [_payment(paid), WaitAgent(signal="never", name="other"), WaitAgent("1h", name="timer")]
    race = ParallelAgent(branches if is_late else branches[::-1], first=1, concurrency=concurrency, name="race")
    paused = race.run_sync(5, store=runs)
    clock.advance(7200 * is_late)
    if how == "inbox":
        runs.answer(paused.run_id, paused.pending[0].id, True)
        clock.advance(7200)
        [result] = wake_sync(race, store=runs)
    else:
        result = race.resume_sync(paused.run_id, store=runs, answers={paused.pending[0].id: True})
    assert (result.output, paid) == (({"timer": 5}, []) if is_late else ({"pay": None}, [5]))


def test_a_deadline_between_two_approvals_of_one_branch_lets_only_the_first_pay(runs, clock):
    early, late = [], []
    both = ParallelAgent([_payment(late, "late"), _payment(early, "early")])
    race = ParallelAgent([both, WaitAgent("1h", name="timer")], first=1, concurrency=1, name="race")
    paused = race.run_sync(5, store=runs)
    for question in reversed(paused.pending):
        runs.answer(paused.run_id, question.id, True)
        clock.advance(7200)
    assert (wake_sync(race, store=runs)[0].output, early, late) == ({"timer": 5}, [5], [])


def test_a_late_approval_loses_a_race_that_was_cut_off_after_its_deadline(runs, clock):
    def remind(value, ctx):
        if ctx.deps:
            raise RuntimeError("the mail server is down")
        return value

    paid = []
    race = ParallelAgent([_payment(paid), WaitAgent("1h", name="timer")], first=1, concurrency=1, name="race")
    agent = ParallelAgent([SequentialAgent([WaitAgent(signal="go"), remind]), race], concurrency=1, name="flow")
    paused = agent.run_sync(5, store=runs)
    runs.signal(paused.run_id, "go")
    assert [result.status for result in wake_sync(agent, store=runs, deps=True)] == ["failed"]
    clock.advance(7200)
    result = agent.resume_sync(paused.run_id, store=runs, answers={paused.pending[0].id: True})
    assert (result.output["race"], paid) == ({"timer": 5}, [])


async def test_a_resumed_race_works_on_no_more_branches_at_once_than_its_concurrency(runs, clock, monkeypatch):
    monkeypatch.setattr("loopwright.core.execution.idleness._HEAD_START", 0.0)
    working, most = set(), []

    async def work(_, ctx):
        working.add(ctx.path)
        most.append(len(working))
        await anyio.sleep(0.1)
        working.remove(ctx.path)

    branches = [SequentialAgent([WaitAgent("1h"), work], name=f"branch{number}") for number in range(5)]
    race = ParallelAgent(branches, first=5, concurrency=2, name="race")
    await race.run(store=runs)
    clock.advance(7200)
    assert [result.status for result in await wake(race, store=runs)] == ["completed"]
    assert len(most) == 5
    assert max(most) <= 2
