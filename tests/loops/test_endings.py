"""Failed iterations, exits and limits."""

import anyio
import pytest

from loopwright import FunctionAgent, LoopAgent, ParallelAgent, RunFailed, SequentialAgent
from loopwright.accumulators import Collect
from loopwright.conditions import Convergence, Fixed
from loopwright.guards import Duration

pytestmark = pytest.mark.anyio


async def add_one(n):
    return n + 1


def leave_on_round(number, name=None):
    async def leave(n, ctx):
        if ctx.loop.iteration + 1 == number:
            ctx.exit_loop(name)
        return n

    return leave


async def test_a_failure_names_the_iteration_and_keeps_the_work():
    body = FunctionAgent(lambda n: 6 // n, name="divide")
    with pytest.raises(RunFailed) as caught:
        await LoopAgent(body, over=[1, 2, 0, 3], accumulator=Collect(), name="each").run(None)
    assert (caught.value.path, caught.value.result.output) == ("each/2/divide", [6, 3])


async def test_a_failed_iteration_counts_is_hidden_and_passes_its_input_on():
    tested = []

    async def flaky(box, ctx):
        box["n"] += 1
        if ctx.loop.iteration % 2:
            raise ValueError("odd")
        return box

    until = Fixed(4) | (lambda loop: tested.append(loop.iteration))
    result = await LoopAgent(flaky, until=until, accumulator=Collect(), continue_on_error=True).run({"n": 0})
    assert (result.output, result.iterations, tested) == ([{"n": 1}, {"n": 2}], 4, [1, 3])
    assert [(error.index, error.input) for error in result.errors] == [(1, {"n": 1}), (3, {"n": 2})]


async def test_failed_iterations_are_not_convergence():
    loop = LoopAgent(lambda n: 1 / 0, until=Convergence(), max_iterations=9, continue_on_error=True)
    result = await loop.run(1.0)
    assert (result.stop_reason, len(result.errors)) == ("max_iterations", 9)


async def test_a_failed_iteration_can_be_the_one_that_completes_all_of():
    async def fail_from_three(n, ctx):
        assert ctx.loop.iteration < 2
        return n + 1

    loop = LoopAgent(fail_from_three, until=Fixed(2) & Fixed(4), continue_on_error=True)
    assert (await loop.run(0)).iterations == 4


async def test_an_exit_leaves_only_the_nearest_loop():
    inner = LoopAgent(SequentialAgent([add_one, leave_on_round(5)]))
    outer = LoopAgent(SequentialAgent([inner, leave_on_round(5)]))
    result = await SequentialAgent([outer, str]).run(0)
    assert (result.output, result.stop_reason, result.iterations) == ("25", "exit", 5)


async def test_leaving_the_outer_loop_takes_its_name():
    inner = LoopAgent(SequentialAgent([add_one, leave_on_round(5, "outer")]))
    outer = LoopAgent(SequentialAgent([inner, lambda n: -1]), name="outer")
    assert (await SequentialAgent([outer, str]).run(0)).output == "5"


async def test_an_exit_skips_the_rest_of_a_sequence():
    body = SequentialAgent([add_one, leave_on_round(2), lambda n: n * 10])
    assert (await LoopAgent(body, accumulator=Collect()).run(0)).output == [10, 11]


async def test_an_exit_with_none_keeps_the_last_whole_output():
    async def leave(n, ctx):
        return ctx.exit_loop() if n == 3 else n

    assert (await LoopAgent(SequentialAgent([add_one, leave])).run(0)).output == 2


async def test_an_exit_with_none_keeps_it_as_it_was():
    async def grow(items):
        items.append(len(items))
        return items

    async def leave(items, ctx):
        return ctx.exit_loop() if len(items) == 3 else items

    assert (await LoopAgent(SequentialAgent([grow, leave])).run([])).output == [0, 1]


async def test_parallel_siblings_finish_after_an_exit():
    async def slow(n, ctx):
        await anyio.sleep(0.02)
        ctx.state["finished"] = True

    result = await LoopAgent(ParallelAgent([leave_on_round(1), slow])).run(0)
    assert (result.iterations, result.state) == (1, {"finished": True})


async def test_a_step_that_fails_has_not_exited():
    async def leave_and_fail(n, ctx):
        ctx.exit_loop()
        raise ValueError

    assert (await LoopAgent(leave_and_fail, until=Fixed(3), continue_on_error=True).run(0)).iterations == 3


async def test_an_unknown_loop_cannot_be_left():
    with pytest.raises(RunFailed, match="Did you mean 'outer'"):
        await LoopAgent(leave_on_round(1, "outr"), name="outer").run(0)


@pytest.mark.parametrize(("until", "warns"), [("output > 9", True), ("output == 3", False), (None, False)])
async def test_max_iterations_warns_if_it_cut_a_condition_short(until, warns, caplog):
    result = await LoopAgent(add_one, until=until, max_iterations=3).run(0)
    assert (result.status, result.output, "limit of 3" in caplog.text) == ("completed", 3, warns)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"until": "False"},
        {"while_": "True"},
        {"until": Fixed(5) & "False"},
        {"guards": [Duration(99, action="warn")]},
    ],
)
async def test_an_unbounded_loop_is_stopped_at_a_thousand(options):
    result = await LoopAgent(add_one, **options).run(0)
    assert (result.status, result.stop_reason, result.output) == ("stopped", "max_iterations", 1000)


@pytest.mark.parametrize(
    "options",
    [
        {"until": Fixed(1100)},
        {"until": Fixed(1100) | "False"},
        {"over": range(1100)},
        {"max_iterations": 1100},
        {"until": "output == 1100", "guards": [Duration(99)]},
    ],
)
async def test_a_bounded_loop_may_run_longer(options):
    result = await LoopAgent(add_one, **options).run(0)
    assert (result.status, result.iterations) == ("completed", 1100)


async def test_the_result_speaks_for_the_last_outermost_loop():
    first = LoopAgent(add_one, until=Fixed(7), name="first")
    second = LoopAgent(LoopAgent(add_one, until=Fixed(3), name="inner"), until="output > 10", name="second")
    result = await SequentialAgent([first, second], name="flow").run(0)
    assert (result.iterations, result.stop_reason) == (2, "conditional")
    assert {path: loop.last for path, loop in result.loops.items()} == {
        "flow/first": 7,
        "flow/second": 13,
        "flow/second/inner": 13,
    }


async def test_a_limit_warns_when_no_iteration_got_as_far_as_the_condition(caplog):
    await LoopAgent(lambda n: n / 0, until=Convergence(), max_iterations=3, continue_on_error=True).run(1)
    assert "limit of 3 iterations. No iteration succeeded." in caplog.text
