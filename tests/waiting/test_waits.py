"""Timers, signals and the inbox, on each store."""

import dataclasses
import datetime
import time

import anyio
import pytest
from pydantic import BaseModel, model_validator

from loopwright import (
    BaseAgent,
    FunctionAgent,
    HumanAgent,
    LoopAgent,
    MapAgent,
    Media,
    ParallelAgent,
    RunConflict,
    RunFailed,
    SampleAgent,
    SequentialAgent,
    StepFailed,
    UnknownRun,
    UsageError,
    WaitAgent,
    load,
    wake,
    wake_sync,
)
from loopwright.conditions import Fixed
from loopwright.guards import Budget, Duration

DAY = 86400


@dataclasses.dataclass
class Payment:
    cents: int


def flow(*steps, **options):
    return SequentialAgent(list(steps), name="flow", **options)


def test_a_short_wait_sleeps_in_place_and_gives_its_input(runs):
    for store in (None, runs):
        began = time.time()
        result = WaitAgent("50ms").run_sync("in", store=store)
        assert (result.status, result.output, result.wake_at) == ("completed", "in", None)
        assert time.time() - began >= 0.05


def test_a_long_wait_pauses_and_keeps_its_deadline(runs, clock):
    agent = flow(WaitAgent("3d"), lambda text: text.upper())
    first = agent.run_sync("a", store=runs)
    assert (first.status, first.pending) == ("paused", [])
    assert first.wake_at.timestamp() == pytest.approx(time.time() + 3 * DAY, abs=30)
    assert first.message == f"Waiting until {first.wake_at:%Y-%m-%d %H:%M:%S} UTC."

    clock.advance(2 * DAY)
    assert wake_sync([agent], store=runs) == []
    assert agent.resume_sync(first.run_id, store=runs).wake_at == first.wake_at
    clock.advance(DAY)
    [result] = wake_sync([agent], store=runs)
    assert (result.status, result.output, result.wake_at) == ("completed", "A", None)
    assert result.elapsed < 60
    assert wake_sync([agent], store=runs) == []


def test_templates_give_the_time_and_the_name(runs):
    moment = datetime.datetime(2090, 1, 31, 9, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
    agent = WaitAgent(at="${input.due}", signal="paid-${input.id}", name="flow")
    for due in (moment, moment.isoformat()):
        paused = agent.run_sync({"due": due, "id": 7}, store=runs)
        assert paused.wake_at == moment
        runs.signal(paused.run_id, "paid-7", 1)
        assert [result.output for result in wake_sync(agent, store=runs)] == [1]


@pytest.mark.parametrize("due", ["2090-01-31T09:00", "soon", None, 5])
def test_a_moment_without_a_zone_fails_the_step(runs, due):
    with pytest.raises(RunFailed, match=r"time zone|gave None"):
        WaitAgent(at="${input}").run_sync(due, store=runs)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "needs a `duration`"),
        ({"duration": "3 weeks"}, "a span such as"),
        ({"duration": -1}, "from 0 up"),
        ({"duration": True}, "from 0 up"),
        ({"duration": 1, "at": "2090-01-01T00:00Z"}, "not both"),
        ({"at": datetime.datetime(2090, 1, 1)}, "time zone"),
        ({"duration": 1, "default": 0}, "gives its input"),
        ({"signal": "x", "default": None}, "at expiry"),
        ({"signal": "x", "timeout": 5}, "give it a `duration`"),
        ({"signal": " "}, "not empty"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, problem):
    with pytest.raises(ValueError, match=problem):
        WaitAgent(**options)


def test_a_signal_needs_a_store():
    with pytest.raises(RunFailed, match=r"nothing could send.*store="):
        WaitAgent("10ms", signal="paid", default=None).run_sync()


def test_an_early_signal_is_kept(runs):
    def charge(order, ctx):
        runs.signal(ctx.run_id, "paid", {"cents": 5})

    result = flow(charge, WaitAgent(signal="paid", output_type=Payment)).run_sync(store=runs)
    assert (result.status, result.output) == ("completed", Payment(5))


def test_each_signal_ends_one_wait_oldest_first_and_a_key_counts_once(runs):
    agent = LoopAgent(WaitAgent(signal="n", output_type=int), until=Fixed(3), accumulator={"type": "list"}, name="l")
    run = agent.run_sync(store=runs).run_id
    assert [runs.signal(run, "n", value, key=key) for value, key in [(1, "a"), (9, "a"), ("x", None)]] == [1, 0, 1]
    runs.signal(run, "n", 2)
    [paused] = wake_sync([agent], store=runs)
    assert paused.status == "paused"
    assert "'n' was invalid" in paused.message
    assert wake_sync([agent], store=runs) == []

    assert not runs.signal(run, "n", 9, key="a")
    runs.signal(run, "n", 3)
    assert wake_sync([agent], store=runs)[0].output == [1, 2, 3]
    with pytest.raises(RunConflict):
        runs.signal(run, "n", 4)
    with pytest.raises(UnknownRun):
        runs.signal("nobody", "n", 4)


class Cents(BaseModel):
    cents: int

    @model_validator(mode="before")
    @classmethod
    def _unwrapped(cls, event):
        return event["data"]


def test_a_signal_that_breaks_a_validator_is_only_invalid(runs):
    agent = WaitAgent(signal="paid", output_type=Cents, output_mapping="${output.cents}", name="flow")
    run = agent.run_sync(store=runs).run_id
    runs.signal(run, "paid", {})
    assert "KeyError: 'data'" in wake_sync(agent, store=runs)[0].message
    runs.signal(run, "paid", {"data": {"cents": 5}})
    assert wake_sync(agent, store=runs)[0].output == 5


def test_a_signal_carries_media_past_a_pause(runs):
    scan = Media(b"\x89PNG\r\n\x1a\n" + bytes(5000))
    agent = flow(WaitAgent(signal="scan"), WaitAgent(signal="end", output_mapping="${input}"))
    run = agent.run_sync(store=runs).run_id
    for name, value in [("scan", scan), ("end", None)]:
        runs.signal(run, name, value)
        [result] = wake_sync(agent, store=runs)
    assert result.output == scan


def test_the_oldest_wait_gets_the_signal(runs):
    late = SequentialAgent([WaitAgent("50ms"), WaitAgent(signal="go")], name="late")
    agent = ParallelAgent([late, WaitAgent(signal="go", name="early")], name="flow")
    run = agent.run_sync(store=runs).run_id
    for value in ("first", "second"):
        runs.signal(run, "go", value)
        [result] = wake_sync([agent], store=runs)
    assert result.output == {"late": "second", "early": "first"}


@pytest.mark.parametrize(("arrives", "output"), [(2 * DAY, "paid"), (4 * DAY, "late")])
def test_what_arrived_before_the_deadline_wins_however_late_the_wake(runs, clock, arrives, output):
    racing = ParallelAgent(
        [WaitAgent("3d", output_mapping="late", name="timer"), flow(WaitAgent(signal="x"), lambda value: value)],
        first=1,
        name="race",
    )
    single = WaitAgent("3d", signal="x", default="late", name="single")
    ids = [agent.run_sync(store=runs).run_id for agent in (single, racing)]
    clock.advance(arrives)
    for run in ids:
        runs.signal(run, "x", "paid")
    clock.advance(10 * DAY)
    outputs = {result.run_id: result.output for result in wake_sync([single, racing], store=runs)}
    assert outputs == {ids[0]: output, ids[1]: {"flow" if output == "paid" else "timer": output}}


def test_the_loser_of_a_race_takes_no_signal(runs):
    either = ParallelAgent([WaitAgent(signal=name, name=name) for name in "ab"], first=1)
    agent = LoopAgent(either, until=Fixed(4), accumulator={"type": "list"}, name="l")
    run = agent.run_sync(store=runs).run_id
    for number, name in enumerate("baab"):
        runs.signal(run, name, number)
    assert wake_sync([agent], store=runs)[0].output == [{"b": 0}, {"a": 1}, {"a": 2}, {"b": 3}]


@pytest.mark.anyio
async def test_a_signal_reaches_a_run_that_is_still_working(runs):
    async def slow(value, ctx):
        runs.signal(ctx.run_id, "stop", "stopped")
        await anyio.sleep(60)

    race = ParallelAgent([WaitAgent(signal="stop"), flow(WaitAgent("50ms"), slow)], first=1)
    with anyio.fail_after(30):
        assert (await race.run(store=runs)).output == {"wait": "stopped"}


def test_mail_that_arrives_just_as_the_run_pauses_wakes_it(runs):
    agent = ParallelAgent([WaitAgent(signal="go"), lambda _, ctx: time.sleep(0.02) or runs.signal(ctx.run_id, "go", 1)])
    agent = agent.model_copy(update={"name": "flow"})
    result = agent.run_sync(store=runs)
    if result.status == "paused":
        [result] = wake_sync([agent], store=runs)
    assert result.output["wait"] == 1


def test_expiry_without_a_default_fails_and_resuming_waits_again(runs, clock):
    agent = WaitAgent("1h", signal="paid", name="flow")
    run = agent.run_sync(store=runs).run_id
    clock.advance(DAY)
    [failed] = wake_sync([agent], store=runs)
    assert failed.status == "failed"
    assert "no signal 'paid' came by" in failed.message
    assert agent.resume_sync(run, store=runs).wake_at.timestamp() == pytest.approx(time.time() + 3600, abs=30)


def test_an_expiry_that_was_passed_over_stands_until_it_is_retried(runs, clock):
    agent = MapAgent(WaitAgent("1h", signal="${input}"), continue_on_error=True, name="flow")
    run = agent.run_sync(["a", "b"], store=runs).run_id
    runs.signal(run, "a", 1)
    clock.advance(DAY)
    runs.signal(run, "b", 2)
    assert wake_sync([agent], store=runs)[0].output == [1, None]
    assert agent.resume_sync(run, store=runs).output == [1, None]
    assert agent.resume_sync(run, store=runs, retry_failed=True).output == [1, 2]


def test_a_wide_map_waits_for_every_item_at_once(runs):
    agent = MapAgent(WaitAgent(signal="item-${input}"), concurrency=3, name="flow")
    paused = agent.run_sync(list(range(40)), store=runs)
    assert paused.message == "Waiting for 40 signals."
    for item in reversed(range(40)):
        runs.signal(paused.run_id, f"item-{item}", -item)
    assert wake_sync([agent], store=runs)[0].output == [-item for item in range(40)]


def test_samples_wait_too(runs, clock):
    agent = SampleAgent(WaitAgent("1d"), until=Fixed(3), concurrency=3, name="flow")
    assert agent.run_sync("x", store=runs).status == "paused"
    clock.advance(2 * DAY)
    assert [result.output for result in wake_sync([agent], store=runs)] == ["x"]


@pytest.mark.slow
def test_a_wait_counts_toward_neither_a_timeout_nor_a_duration():
    both = ParallelAgent([WaitAgent("400ms", name="a"), WaitAgent("500ms", name="b")])
    result = flow(both, timeout=0.3, guards=[Duration(0.3), Budget(tokens=10)]).run_sync(1)
    assert (result.status, result.output) == ("completed", {"a": 1, "b": 1})


def test_work_beside_a_wait_still_times_out():
    async def endless(_):
        await anyio.sleep(60)

    with pytest.raises(RunFailed, match="timeout"):
        ParallelAgent([WaitAgent("50s"), endless], timeout=0.05).run_sync()


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_cancelled_sleep_keeps_its_deadline(runs, clock):
    agent = WaitAgent("50s", name="flow")
    with anyio.move_on_after(0.5):
        await agent.run("x", store=runs, run_id="r")
    clock.advance(50)
    with anyio.fail_after(30):
        assert (await agent.resume("r", store=runs)).output == "x"


def test_a_guard_that_stops_the_run_ends_its_waits(runs):
    busy = LoopAgent(lambda value: value, until=Fixed(10**9), guards=[Duration(0.05)])
    assert ParallelAgent([WaitAgent("50s"), busy]).run_sync(1, store=runs).status == "stopped"


class Reminder(BaseAgent):
    async def execute(self, input, ctx):
        for reminders in range(5):
            try:
                return reminders, await ctx.wait("1d", signal="reply")
            except StepFailed:
                await ctx.call(FunctionAgent(lambda _: None, name="remind"))


def test_a_composite_of_ones_own_waits_through_its_context(runs, clock):
    agent = Reminder(name="flow")
    run = agent.run_sync(store=runs).run_id
    for _ in range(2):
        clock.advance(DAY + 1)
        assert wake_sync([agent], store=runs)[0].status == "paused"
    runs.signal(run, "reply", "yes")
    assert wake_sync([agent], store=runs)[0].output == (2, "yes")


def test_a_leaf_is_refused_a_wait():
    async def step(_, ctx):
        await ctx.wait(0)

    with pytest.raises(RunFailed, match="WaitAgent"):
        FunctionAgent(step).run_sync()


def test_a_fork_keeps_the_signals_before_its_point(runs):
    agent = flow(WaitAgent(signal="a", name="a"), WaitAgent(signal="b", name="b", input_mapping="${input}"))
    run = agent.run_sync(store=runs).run_id
    for name in "ab":
        runs.signal(run, name, name)
    wake_sync([agent], store=runs)
    assert agent.fork_sync(run, at="flow/b", store=runs).message == "Waiting for the signal 'b'."


def test_a_file_declares_a_wait(runs, tmp_path):
    file = tmp_path / "order.yaml"
    file.write_text("type: wait\nname: order\nat: 2090-01-31T09:00:00+01:00\nsignal: paid\ndefault: null\n")
    assert load(file).run_sync(store=runs).wake_at == datetime.datetime(2090, 1, 31, 8, tzinfo=datetime.UTC)


@pytest.mark.anyio
async def test_wake_needs_distinct_explicit_names(runs):
    with pytest.raises(UsageError, match="give it a `name`"):
        await wake([WaitAgent(1)], store=runs)
    with pytest.raises(UsageError, match="two of the agents"):
        await wake([WaitAgent(1, name="a"), WaitAgent(2, name="a")], store=runs)


@pytest.mark.parametrize("kind", ["signal", "answer"])
def test_mail_that_another_branch_fetched_still_wakes_the_run(runs, kind):
    def send(_, ctx):
        if kind == "signal":
            runs.signal(ctx.run_id, "go", 1)
        else:
            runs.answer(ctx.run_id, runs.pending(ctx.run_id)[0].id, 1)

    first = WaitAgent(signal="go", name="first") if kind == "signal" else HumanAgent("How many?", name="first")
    other = SequentialAgent([lambda _: None, send, WaitAgent("10ms", signal="other", default=None)], name="other")
    agent = ParallelAgent([first, other], concurrency=1, name="flow")
    assert agent.run_sync(store=runs).status == "paused"
    assert [result.output for result in wake_sync([agent], store=runs)] == [{"first": 1, "other": None}]
