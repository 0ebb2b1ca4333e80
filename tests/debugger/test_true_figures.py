"""A report's figures after a run was interrupted, went back, broke down or kept little."""

import math

import anyio
import pytest

from loopwright import FunctionAgent, LlmAgent, LoopAgent, RunFailed, SequentialAgent, Usage
from loopwright.accumulators import Best
from loopwright.conditions import Convergence, Fixed, LlmJudge, Plateau
from loopwright.core.loops import notes as loop_samples
from loopwright.guards import MaxIterations
from loopwright.store import SqliteStore
from loopwright.testing import FunctionModel, ScriptedModel
from tests.support.command import in_child
from tests.support.reports import data_of, halve, loop_of, values
from tests.support.tape import TapedStore, run_in_virtual_time


def figures(loop):
    return {key: loop[key] for key in ("count", "numbers", "metric", "change", "best", "returned", "rate")}, values(
        loop
    )


def zigzag(interval, **options):
    async def step(last, ctx):
        return {"loss": [5, 1, 4, 3, 6, 2][ctx.loop.iteration]}

    until = Convergence("loss") | Fixed(6)
    return LoopAgent(step, name="go", until=until, checkpoint_interval=interval, **options)


@pytest.mark.parametrize("interval", [None, 1, 2])
def test_a_fork_has_the_whole_curve(interval, store):
    agent = zigzag(interval)
    whole = loop_of(agent, None, store, run_id="run")
    assert (whole["metric"], whole["returned"]) == ([5, 1, 4, 3, 6, 2], 5)
    for number in range(6):
        fork = agent.fork_sync("run", at=f"go/{number}", store=store)
        assert figures(data_of(fork, store)["loops"][0]) == figures(whole), number


@pytest.mark.parametrize("interval", [None, 2])
def test_a_run_that_crashed_anywhere_has_the_whole_curve(interval, store):
    async def check():
        with TapedStore(store) as taped:
            agent = zigzag(interval)
            whole = data_of(await agent.run(store=taped, run_id="run"), store)["loops"][0]
            tape = list(taped.tape)
            kinds = [change[1][0].kind if change[0] == "put" else None for change in tape]
            for cut in range(1, len(tape)):
                if kinds[cut - 1 : cut + 1] != ["checkpoint", "samples"]:  # these two share a commit
                    await taped.crash_after("run", tape[:cut])
                    resumed = data_of(await agent.resume("run", store=taped), store)["loops"][0]
                    assert figures(resumed) == figures(whole), cut

    run_in_virtual_time(check)


@pytest.mark.parametrize("passes_over", [False, True])
def test_a_mended_run_has_the_figures_of_one_that_never_failed(passes_over, store):
    broken = {3}

    async def step(number, ctx):
        if ctx.loop.iteration in broken:
            raise OSError("down")
        return number / 2

    agent = LoopAgent(step, until=Convergence(tolerance=0) | Fixed(4), continue_on_error=passes_over)
    try:
        first = agent.run_sync(8, store=store, run_id="run")
    except RunFailed as failure:
        first = failure.result
    assert data_of(first, store)["loops"][0]["metric"] == [4, 2, 1, None]
    broken.clear()
    mended = data_of(agent.resume_sync("run", store=store, retry_failed=True), store)
    assert figures(mended["loops"][0]) == figures(loop_of(agent, 8, store))
    assert mended["errors"] == []


def test_iterations_that_retry_failed_took_back_are_gone_but_for_their_cost(store):
    outages = [OSError("down")]

    def step(value, ctx):
        ctx.add_usage(Usage(input_tokens=1))
        if outages:
            raise outages.pop()
        if ctx.deps == "leave":
            ctx.exit_loop()
        return 1

    agent = LoopAgent(step, until=Fixed(3), continue_on_error=True)
    agent.run_sync(store=store, run_id="run")
    data = data_of(agent.resume_sync("run", store=store, retry_failed=True, deps="leave"), store)
    assert (data["loops"][0]["count"], data["profile"][0]["tokens"]) == (1, 4)


def test_where_checkpoints_fall_does_not_depend_on_the_clock(monkeypatch, store):
    def records(period):
        monkeypatch.setattr(loop_samples, "_PERIOD", period)
        with SqliteStore(store, synchronous="OFF") as opened:
            result = LoopAgent(halve, until=Plateau() | Fixed(250)).run_sync(1, store=opened)
            return [r.address for r in opened.records(result.run_id) if r.kind not in ("samples", "process")]

    assert records(0) == records(math.inf)


def test_a_curve_does_not_join_two_metrics(store):
    def agent(metric, limit):
        step = FunctionAgent(lambda n: {"up": n, "down": -n}, name="step")
        return LoopAgent(step, over=range(9), until=Plateau(metric, patience=9), guards=[MaxIterations(limit)])

    agent("up", 2).run_sync(store=store, run_id="run")
    loop = data_of(agent("down", 4).resume_sync("run", store=store), store)["loops"][0]
    assert (loop["name"], loop["metric"], loop["measured"]) == ("down", [None, None, -2, -3], 2)


def test_a_reported_metric_counts_only_in_the_iteration_that_reported_it(store):
    def step(value, ctx):
        if ctx.loop.iteration % 2:
            ctx.report(metric=0.5)

    assert loop_of(LoopAgent(step, until=Fixed(5)), None, store)["metric"] == [None, 0.5, None, 0.5, None]


def test_the_iteration_that_exits_can_be_the_best(store):
    def score(number, ctx):
        if number == 9:
            ctx.exit_loop()
        return number

    body = SequentialAgent([FunctionAgent(score, output_mapping="${output * 10}"), abs])
    loop = loop_of(LoopAgent(body, over=[5, 9, 1], accumulator=Best()), None, store)
    assert (loop["best"], values(loop)) == ({"iteration": 1, "value": 90, "mode": "max"}, [("5", "50"), ("9", "90")])


def test_best_gives_its_mode_to_a_convergence_of_the_same_metric(store):
    loop = loop_of(zigzag(None, accumulator=Best("loss", mode="max")), None, store)
    assert loop["best"] == {"iteration": 4, "value": 6, "mode": "max"}


@pytest.mark.slow
def test_values_that_no_chart_can_show_are_told_of(store):
    result = LoopAgent(lambda x: x, over=[1, 2, math.inf, 10**400, math.nan]).run_sync(store=store)
    loop = data_of(result, store)["loops"][0]
    assert loop["broken"] == [[2, "inf"], [3, "inf"], [4, "nan"]]
    assert loop["metric"] == [1, 2, None, None, None]
    assert "output: 1 to nan (3 off the scale)" in in_child("show", result.run_id, "--store", store).out


def test_an_iteration_that_timed_out_has_no_output_and_hands_its_input_on(store):
    async def stall(number, ctx):
        await anyio.sleep(100 * (ctx.loop.iteration == 1))
        return number

    agent = LoopAgent(SequentialAgent([halve, stall], timeout=10), until=Fixed(3), continue_on_error=True)

    async def run():
        with TapedStore(store) as taped:
            return await agent.run(8, store=taped)

    loop = data_of(run_in_virtual_time(run), store)["loops"][0]
    assert values(loop) == [("8", "4.0"), ("4.0", None), ("4.0", "2.0")]


def test_a_failed_iteration_has_the_time_that_it_took(store):
    async def fail(value):
        await anyio.sleep(0.01)
        raise OSError("down")

    loop = loop_of(LoopAgent(fail, until=Fixed(2), continue_on_error=True), None, store)
    assert [seconds >= 0.009 for seconds in loop["seconds"]] == [True, True]


def test_a_judge_that_turns_an_iteration_down_adds_none(store):
    verdicts = [f'{{"reason": "So.", "score": 50, "met": {met}}}' for met in ("true", "false")]
    assert loop_of(LoopAgent(halve, while_=LlmJudge("More?")), 8, store, model=ScriptedModel(verdicts))["count"] == 1


def test_a_retried_loops_attempts_are_told_apart(store):
    divisors = [2, 0, 4, 4]
    agent = LoopAgent(lambda n: n / divisors.pop(0), name="go", until=Fixed(2), retry=1)
    loops = data_of(agent.run_sync(16, store=store), store)["loops"]
    assert [(loop["label"], loop["metric"]) for loop in loops] == [("go (try2)", [4, 1]), ("go", [8, None])]


@pytest.mark.slow
@pytest.mark.parametrize("compact", [False, True])
def test_a_crashed_run_has_all_its_usage_also_once_it_is_cancelled(compact, store):
    def agent(limit):
        return LoopAgent(LlmAgent(), guards=[MaxIterations(limit)], checkpoint_interval=2)

    async def check():
        with TapedStore(store, compact=compact) as taped:
            services = {"store": taped, "model": FunctionModel(lambda request: "More.")}
            await agent(1).run("Go.", run_id="run", **services)
            result = await agent(5).resume("run", **services)
            await taped.crash_after("run", taped.tape[:-1])
            for status in ("crashed", "cancelled"):
                assert status == "crashed" or taped.cancel("run")
                data = data_of(result, store)
                assert (data["run"]["status"], data["run"]["usage"]["model_calls"]) == (status, 5)
                assert (data["tokens"][1][-1], data["partial"]) == (result.usage.tokens, compact)
                assert data["run"]["iterations"] is None

    run_in_virtual_time(check)
