import itertools

import anyio
import pytest

from loopwright import LlmAgent, LoopAgent, RunFailed, SequentialAgent
from loopwright.accumulators import Collect
from loopwright.conditions import Fixed, LlmJudge
from loopwright.testing import ScriptedModel

pytestmark = pytest.mark.anyio


async def add_ten(n):
    return n + 10


async def same(value):
    return value


async def numbers(count):
    for n in range(count):
        yield n


async def test_each_output_is_the_next_input_and_the_original_stays_readable():
    seen = []

    async def grow(box, ctx):
        box["n"] += 10
        seen.append((ctx.loop.iteration, ctx.loop.initial["n"], ctx.loop.input["n"]))
        return box

    result = await LoopAgent(grow, until=Fixed(3)).run({"n": 0})
    assert (result.output, result.iterations, result.stop_reason) == ({"n": 30}, 3, "fixed")
    assert seen == [(0, 0, 0), (1, 0, 10), (2, 0, 20)]


@pytest.mark.parametrize(
    ("options", "output"),
    [
        ({"while_": "input <= 25"}, 35),
        ({"until": "output >= 25"}, 25),
        ({"until": "True"}, 15),
        ({"while_": "input < 25", "until": Fixed(1)}, 15),
        ({"while_": "input < 20", "until": Fixed(9)}, 25),
        ({"while_": "False"}, 5),
        ({"until": Fixed(0)}, 5),
        ({"until": Fixed(0) | "False"}, 5),
        ({"max_iterations": 0}, 5),
        ({"over": []}, 5),
    ],
)
async def test_while_tests_before_and_until_after(options, output):
    result = await LoopAgent(add_ten, **options).run(5)
    assert (result.status, result.output, result.iterations) == ("completed", output, (output - 5) // 10)


async def test_until_sees_the_input_as_it_went_in():
    async def shorten(items):
        del items[max(len(items) - 1, 3) :]
        return items

    assert (await LoopAgent(shorten, until="output == input").run([1] * 6)).iterations == 4


async def test_a_condition_reads_the_state_the_usage_and_the_clock():
    loop = LoopAgent(
        LlmAgent(output_key="last"), until="state.last == 'b' and loop.usage.model_calls == 2 and loop.elapsed > 0"
    )
    assert (await loop.run("go", model=ScriptedModel(["a", "b"]))).iterations == 2


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("source", [lambda: range(5), lambda: iter(range(5)), lambda: numbers(5), lambda: "input"])
@pytest.mark.parametrize(("batch_size", "inputs"), [(None, [0, 1, 2, 3, 4]), (2, [[0, 1], [2, 3], [4]])])
async def test_over_data(source, prefetch, batch_size, inputs):
    loop = LoopAgent(same, over=source(), batch_size=batch_size, prefetch=prefetch, accumulator=Collect())
    result = await loop.run([0, 1, 2, 3, 4])
    assert (result.output, result.stop_reason) == (inputs, "exhausted")


@pytest.mark.parametrize("limit", [{"until": Fixed(3)}, {"until": "output == 2"}, {"max_iterations": 3}])
async def test_over_takes_no_item_that_it_will_not_use(limit):
    source = itertools.count()
    await LoopAgent(same, over=source, **limit).run(None)
    assert next(source) == 3


async def test_while_sees_the_coming_item():
    assert (await LoopAgent(same, over=[1, 2, 9, 3], while_="input < 5", accumulator=Collect()).run(None)).output == [
        1,
        2,
    ]


async def test_prefetch_reads_ahead_while_the_body_runs_but_only_so_far():
    read, ahead = [], anyio.Event()

    async def source():
        for n in itertools.count():
            read.append(n)
            if n == 3:
                ahead.set()
            yield n

    async def wait(n):
        await ahead.wait()
        await anyio.sleep(0.02)
        return n

    with anyio.fail_after(20):
        await LoopAgent(wait, over=source(), prefetch=3, until=Fixed(1)).run(None)
    assert len(read) in (4, 5)


@pytest.mark.parametrize("prefetch", [0, 4])
async def test_a_source_that_raises_fails_the_run_after_its_good_items(prefetch):
    async def source():
        yield 1
        yield 2
        raise OSError("disk")

    with pytest.raises(RunFailed, match="disk") as caught:
        await LoopAgent(same, over=source(), prefetch=prefetch, accumulator=Collect(), continue_on_error=True).run(None)
    assert caught.value.result.output == [1, 2]


async def test_adapt_sets_the_next_params():
    async def step(n, ctx):
        return n + ctx.loop.params["rate"]

    loop = LoopAgent(step, until=Fixed(4), params={"rate": 8}, adapt=lambda loop: {"rate": loop.params["rate"] / 2})
    assert [(await loop.run(0)).output for _ in range(2)] == [15, 15]


async def test_adapt_can_change_the_batch_size():
    async def double(loop):
        return {"batch_size": 2 * len(loop.input)}

    loop = LoopAgent(len, over=range(10), batch_size=1, adapt=double, accumulator=Collect())
    assert (await loop.run(None)).output == [1, 2, 4, 3]


@pytest.mark.parametrize(("params", "message"), [(None, "as a dict"), ({"batch_size": 0}, "whole number")])
async def test_bad_params_fail_the_run(params, message):
    with pytest.raises(RunFailed, match=message):
        await LoopAgent(len, over=range(9), batch_size=2, adapt=lambda loop: params).run(None)


async def test_a_self_refining_loop():
    body = SequentialAgent(
        [
            LlmAgent(name="critique", prompt="Critique: ${input}", output_key="feedback"),
            LlmAgent(name="rewrite", prompt="Rewrite: ${loop.input} / ${state.feedback}"),
        ]
    )
    no, yes = ({"reason": "So", "score": 50, "met": met} for met in (False, True))
    model = ScriptedModel(["dull", "v2", no, "long", "v3", yes])
    result = await LoopAgent(body, until=LlmJudge("Ready?") | Fixed(5)).run("v1", model=model)
    assert (result.output, result.stop_reason, result.usage.model_calls) == ("v3", "llm", 6)
    assert [model.requests[n].messages[0].text for n in (1, 4)] == ["Rewrite: v1 / dull", "Rewrite: v2 / long"]


@pytest.mark.parametrize("stream", [lambda count: (n for n in range(count)), numbers])
@pytest.mark.parametrize("count", [0, 3])
async def test_a_step_can_hand_a_stream_to_a_loop(stream, count):
    each = LoopAgent(same, over="input", accumulator=Collect())
    assert (await SequentialAgent([lambda n: stream(n), each]).run(count)).output == list(range(count))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": {"batch_size": 32}}, "another name"),
        ({"adapt": lambda loop: {"batch_size": 2}}, "another name"),
        ({"batch_size": 2, "adapt": lambda loop: {"batch_size": None}}, "whole number"),
    ],
)
async def test_params_never_switch_between_items_and_batches(options, message):
    with pytest.raises(RunFailed, match=message):
        await LoopAgent(same, over=range(9), **options).run(None)
