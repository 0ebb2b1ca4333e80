"""Resuming after a stop, a failure or a cancellation, and what may change meanwhile."""

import anyio
import pytest

from loopwright import (
    BaseAgent,
    FunctionAgent,
    HumanAgent,
    LlmAgent,
    LoopAgent,
    MapAgent,
    ParallelAgent,
    RunConflict,
    RunFailed,
    SequentialAgent,
    UnknownRun,
    Usage,
    WorkflowChanged,
)
from loopwright.accumulators import Collect, LastN
from loopwright.conditions import Convergence, Fixed
from loopwright.events import AgentFinished, TextDelta
from loopwright.guards import Budget, Failures, MaxIterations, Stuck
from loopwright.store import SqliteStore
from loopwright.testing import FunctionModel, ScriptedModel


def finish(agent, store):
    """Resume the run `r`, which waits on one question, with a yes."""
    [pending] = agent.resume_sync("r", store=store).pending
    return agent.resume_sync("r", store=store, answers={pending.id: True})


def test_run_ids_are_checked(steps, store):
    agent = steps("add")
    agent.run_sync(0, store=store, run_id="r")
    with pytest.raises(RunConflict):
        agent.run_sync(5, store=store, run_id="r")
    with pytest.raises(UnknownRun):
        agent.resume_sync("other", store=store)
    assert (agent.resume_sync("r", store=store).output, steps) == (1, {"add": 1})


def test_a_failed_run_goes_on_from_the_failure(steps, store):
    agent = SequentialAgent([steps("a"), ParallelAgent([steps("b"), SequentialAgent([steps("c"), steps("d")])])])
    steps.broken.add("d")
    with pytest.raises(RunFailed):
        agent.run_sync(0, store=store, run_id="r")
    steps.broken.clear()
    assert agent.resume_sync("r", store=store).output == {"b": 2, "sequential": 3}
    assert steps == {"a": 1, "b": 1, "c": 1, "d": 2}


@pytest.mark.parametrize("interval", [None, 1])
@pytest.mark.parametrize("guard", [MaxIterations, lambda n: Budget(tokens=n * 10 - 1)])
def test_raising_a_limit_goes_on_from_it(guard, interval, store):
    calls = []

    async def spend(value, ctx):
        calls.append(value)
        ctx.add_usage(Usage(input_tokens=10))
        return value + 1

    def limited(n):
        return LoopAgent(spend, until=Fixed(20), guards=[guard(n)], checkpoint_interval=interval)

    assert limited(5).run_sync(0, store=store, run_id="r").status == "stopped"
    for limit, reached in [(5, 5), (2, 5), (8, 8)]:
        result = limited(limit).resume_sync("r", store=store)
        assert (result.status, result.output, result.usage.tokens) == ("stopped", reached, reached * 10)
    assert limited(99).resume_sync("r", store=store).stop_reason == "fixed"
    assert calls == list(range(20))


@pytest.mark.parametrize("limit", [1, 9])
def test_a_loop_that_ended_stays_ended_whatever_its_limit(limit, steps, store):
    def workflow(n):
        return SequentialAgent([LoopAgent(steps("add"), max_iterations=n), steps("last", needs_approval=True)])

    workflow(3).run_sync(0, store=store, run_id="r")
    assert (finish(workflow(limit), store).output, steps) == (4, {"add": 3, "last": 1})


@pytest.mark.parametrize("interval", [None, 1, 2])
@pytest.mark.parametrize("guard", [Stuck(3), Failures(3)], ids=["stuck", "failures"])
def test_resuming_clears_a_tripped_guard(guard, interval, steps, store):
    steps.broken = {"poll"} if isinstance(guard, Failures) else set()
    agent = LoopAgent(steps("poll", abs), guards=[guard], continue_on_error=True, checkpoint_interval=interval)
    results = [agent.run_sync(0, store=store, run_id="r"), *(agent.resume_sync("r", store=store) for _ in range(2))]
    assert [(result.stop_reason, result.iterations) for result in results] == [(guard.type, n) for n in (3, 6, 9)]
    assert steps == {"poll": 9}


@pytest.mark.parametrize("compact", [False, True])
def test_convergence_and_params_survive_a_checkpoint(compact, store):
    async def descend(x, ctx):
        return x - ctx.loop.params["rate"] * x

    def workflow(limit):
        return LoopAgent(
            descend,
            until=Convergence(tolerance=1e-3, window=3),
            params={"rate": 0.1},
            adapt=lambda loop: {"rate": loop.params["rate"] * 1.05},
            accumulator={"all": Collect(), "tail": LastN(2)},
            guards=[MaxIterations(limit)],
            checkpoint_interval=4,
        )

    expected = workflow(99).run_sync(1.0)
    with SqliteStore(store, compact=compact) as opened:
        workflow(expected.iterations - 1).run_sync(1.0, store=opened, run_id="r")
        result = workflow(99).resume_sync("r", store=opened)
        assert (result.output, result.message) == (expected.output, expected.message)
        assert (sum(record.kind == "done" for record in opened.records("r")) <= 4) == compact


@pytest.mark.parametrize("compact", [False, True])
def test_a_checkpoint_is_not_used_for_another_accumulator(compact, steps, store):
    def workflow(accumulator, limit):
        return LoopAgent(steps("add"), accumulator=accumulator, guards=[MaxIterations(limit)], checkpoint_interval=2)

    with SqliteStore(store, compact=compact) as opened:
        workflow(LastN(1), 4).run_sync(0, store=opened, run_id="r")
        if compact:
            with pytest.raises(WorkflowChanged, match="kept only a checkpoint"):
                workflow(Collect(), 5).resume_sync("r", store=opened)
        else:
            assert workflow(Collect(), 5).resume_sync("r", store=opened).output == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("interval", [None, 1])
def test_only_the_items_not_yet_reached_may_change(interval, steps, store):
    def workflow(items, limit):
        options = {"accumulator": Collect(), "guards": [MaxIterations(limit)], "checkpoint_interval": interval}
        return LoopAgent(steps("add"), over=items, **options)

    workflow([1, 2, 3], 2).run_sync(None, store=store, run_id="r")
    for changed in ([1, 9, 3], [1], [2, 1, 3]):
        with pytest.raises(RunFailed, match="the data differs"):
            workflow(changed, 9).resume_sync("r", store=store)
    assert workflow([1, 2, 30, 40], 9).resume_sync("r", store=store).output == [2, 3, 31, 41]
    assert steps == {"add": 4}


def test_an_item_that_passed_the_loops_test_cannot_be_swapped(steps, store):
    def workflow(items, limit):
        return LoopAgent(steps("add"), over=items, while_="input > 0", guards=[MaxIterations(limit)])

    workflow([1, 2], 1).run_sync(None, store=store, run_id="r")
    with pytest.raises(RunFailed, match="the data differs"):
        workflow([1, -2], 9).resume_sync("r", store=store)


def test_a_maps_finished_items_may_not_change(steps, store):
    def workflow(items):
        return MapAgent(steps("add", needs_approval="input > 2"), over=items)

    workflow([1, 2, 3]).run_sync(None, store=store, run_id="r")
    with pytest.raises(RunFailed, match="index 1"):
        workflow([1, 0, 3]).resume_sync("r", store=store)
    assert finish(workflow([1, 2, 3, -5]), store).output == [2, 3, 4, -4]


@pytest.mark.parametrize("kind", [LoopAgent, MapAgent])
@pytest.mark.parametrize("fails_at", [None, 1])
def test_a_flaky_source_that_was_retried_fails_again_in_the_replay(kind, fails_at, steps, store):
    reads = []

    def items(broken):
        for index in range(3):
            if broken and index == fails_at:
                raise ConnectionError("cut off")
            yield index

    def source():
        reads.append(1)
        if len(reads) == 1 and fails_at is None:
            raise ConnectionError("refused")
        return items(broken=len(reads) == 1)

    agent = SequentialAgent([kind(steps("add"), over=source, retry=1), HumanAgent("Good?")])
    agent.run_sync(None, store=store, run_id="r")
    before = dict(steps)
    assert finish(agent, store).status == "completed"
    assert steps == before


def nested(steps, *inner, **options):
    body = SequentialAgent([steps(name, **options.get(name, {})) for name in inner], name="inner")
    middle = SequentialAgent([steps("first"), body], name="middle")
    later = SequentialAgent([steps(name, str) for name in options.get("later", "z")], name="later")
    return SequentialAgent([middle, HumanAgent("Good?"), later], name="top")


@pytest.mark.parametrize(
    ("inner", "options", "words"),
    [
        ("axb", {}, "top/middle/inner/x: it is new"),
        ("ba", {}, "top/middle/inner/a: it was moved"),
        ("a", {}, "top/middle/inner/b: it was moved, renamed or removed"),
        ("ab", {"b": {"version": 2}}, "top/middle/inner/b: its version was None"),
    ],
)
def test_a_change_to_recorded_steps_is_refused_before_anything_runs(inner, options, words, steps, store):
    nested(steps, *"ab").run_sync(0, store=store, run_id="r")
    steps.clear()
    changed = nested(steps, *inner, **options)
    with pytest.raises(WorkflowChanged, match=words):
        changed.resume_sync("r", store=store)
    assert not steps
    assert changed.fork_sync("r", at="top/middle/inner", store=store).output == 1 + len(inner)
    assert steps == dict.fromkeys(inner, 1)


def test_steps_not_yet_reached_may_change(steps, store):
    nested(steps, *"ab").run_sync(0, store=store, run_id="r")
    finish(nested(steps, *"ab", later="xy"), store)
    assert steps == dict.fromkeys(["first", *"abxy"], 1)


def test_a_composite_that_takes_another_way_is_caught(steps, store):
    ways = ["left", "right"]

    class Fickle(BaseAgent):
        async def execute(self, input, ctx):
            return await ctx.call(steps(ways.pop(0)), input)

    agent = SequentialAgent([Fickle(), steps("next"), HumanAgent("Good?")])
    agent.run_sync(0, store=store, run_id="r")
    with pytest.raises(RunFailed, match="not deterministic"):
        agent.resume_sync("r", store=store)


@pytest.mark.parametrize("how", ["race", "failure"])
def test_chance_is_committed_before_the_next_step_starts(how, steps, store):
    steps.broken.add("flaky")
    with SqliteStore(store) as opened:
        look = FunctionAgent(lambda value: {record.kind for record in opened.records("r")})
        race = SequentialAgent([ParallelAgent([steps("a"), steps("b")], first=1), look])
        kinds = (race if how == "race" else steps("flaky", fallback=look)).run_sync(0, store=opened, run_id="r").output
    assert {"race": "race", "failure": "failed"}[how] in kinds


@pytest.mark.anyio
async def test_a_cancelled_run_keeps_its_steps_its_usage_and_the_text_so_far(steps, store):
    class Stalling(FunctionModel):
        async def respond(self, request, on_delta):
            await super().respond(request, on_delta)
            await anyio.sleep_forever()

    agent = SequentialAgent([steps("add"), LlmAgent(name="write")])
    async with agent.stream(0, store=store, model=Stalling(lambda request: "one two three"), only=[TextDelta]) as run:
        async for event in run:
            if event.text == "three":
                run.cancel()
    cancelled = run.result
    assert (cancelled.status, cancelled.output, cancelled.usage.model_calls) == ("cancelled", "one two three", 1)
    with SqliteStore(store) as opened:
        info = opened.info(run.run_id)
        assert (info.status, info.details["output"]) == ("cancelled", "one two three")
        assert "one two three" in [
            opened.decode(r.data).get("partial") for r in opened.records(run.run_id) if r.kind == "unfinished"
        ]

    result = await agent.resume(run.run_id, store=store, model=FunctionModel(lambda request: "whole"))
    assert (result.output, result.usage.tokens, steps) == ("whole", cancelled.usage.tokens + 15, {"add": 1})


@pytest.mark.anyio
async def test_cancelling_a_step_that_is_not_repeatable_leaves_its_outcome_unknown(store):
    async def pay(value, ctx):
        ctx.deps.cancel()
        await anyio.sleep_forever()

    agent = FunctionAgent(pay, repeatable=False)
    with anyio.CancelScope() as scope:
        await agent.run(0, store=store, run_id="r", deps=scope)
    [first] = (await agent.resume("r", store=store)).pending
    with anyio.CancelScope() as scope:
        await agent.resume("r", store=store, answers={first.id: True}, deps=scope)
    [second] = (await agent.resume("r", store=store)).pending
    assert first.kind == second.kind == "outcome"
    assert first.id != second.id


@pytest.mark.anyio
async def test_replayed_steps_make_no_events(steps, store):
    agent = SequentialAgent([steps("a"), steps("b", needs_approval=True)], name="top")
    [pending] = (await agent.run(0, store=store, run_id="r")).pending
    async with agent.stream_resume("r", store=store, answers={pending.id: True}, only=[AgentFinished]) as run:
        assert [event.path async for event in run] == ["top/b", "top"]


def test_a_race_that_pauses_does_not_run_its_failed_branch_again(steps, store):
    agent = ParallelAgent([steps("quick"), steps("careful", needs_approval=True)], first=1, concurrency=1)
    steps.broken.add("quick")
    [pending] = agent.run_sync(0, store=store, run_id="r").pending
    steps.broken.clear()
    result = agent.resume_sync("r", store=store, answers={pending.id: True})
    assert (result.output, [error.path for error in result.errors]) == ({"careful": 1}, ["parallel/quick"])
    assert steps == {"quick": 1, "careful": 1}


def test_the_items_that_wait_when_a_run_stops_have_not_begun(store):
    async def spend(value, ctx):
        ctx.add_usage(Usage(input_tokens=1))

    def workflow(tokens):
        return MapAgent(LoopAgent(spend, until=Fixed(1)), concurrency=1, guards=[Budget(tokens=tokens)])

    assert workflow(2).run_sync([0] * 6, store=store, run_id="r").status == "stopped"
    with SqliteStore(store) as opened:  # a loop's `elapsed`, and its `Duration`, count from this record
        begun = [record.address for record in opened.records("r") if record.address.endswith("loop@started")]
    assert [address.split("/")[-2] for address in begun] == ["0", "1", "2"]
    assert workflow(9).resume_sync("r", store=store).usage.tokens == 6


@pytest.mark.slow
@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_budget_counts_what_later_branches_have_yet_to_replay(concurrency, store):
    model = ScriptedModel(["more"] * 20)
    work = LoopAgent(LlmAgent(model), until=Fixed(10), needs_approval="input == 'risky'")

    def workflow(calls):
        return MapAgent(work, concurrency=concurrency, guards=[Budget(model_calls=calls)])

    [pending] = workflow(12).run_sync(["risky", "safe"], store=store, run_id="r").pending
    for answers in ({pending.id: True}, None):
        result = workflow(12).resume_sync("r", store=store, answers=answers)
        assert (result.status, result.usage.model_calls, len(model.requests)) == ("stopped", 12, 12)
    assert workflow(20).resume_sync("r", store=store).status == "completed"
    model.assert_finished()
