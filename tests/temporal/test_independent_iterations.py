"""Iterations that overlap, on the local engine and on Temporal alike."""

import anyio
import pytest

from loopwright import BaseAgent, FunctionAgent, SequentialAgent
from loopwright.accumulators import Collect
from loopwright.conditions import Fixed

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


class Samples(BaseAgent):
    is_loop = True
    body: BaseAgent
    count: int = 5

    async def execute(self, input, ctx):
        async with ctx.iterate(input, until=Fixed(self.count), accumulator=Collect(), concurrency=3) as run:
            while await run.step(self.body):
                pass
        return run.result


async def test_each_step_sees_its_own_number_and_no_other_samples_output(engine):
    def look(value, ctx):
        return value, ctx.loop.iteration, ctx.loop.input, ctx.loop.output, ctx.loop.accumulated

    async with engine(Samples(body=look)) as runner:
        result = await runner.run("x")
    assert result.output == [("x", number, "x", None, None) for number in range(5)]
    assert result.iterations == 5


async def test_a_cached_step_has_an_entry_for_each_sample(engine):
    async def draw(value, ctx):
        ctx.deps.append(value)
        return len(ctx.deps)

    samples = Samples(body=FunctionAgent(draw, cache=True))
    async with engine(samples, deps=[]) as runner:
        assert sorted((await runner.run("x")).output) == [1, 2, 3, 4, 5]


async def test_no_step_is_repeated_when_samples_end_out_of_order(engine):
    async def first(value, ctx):
        ctx.deps.append(number := ctx.loop.iteration)
        await anyio.sleep(0.3 * (number == 1))
        return number

    started = []
    body = SequentialAgent([FunctionAgent(first, repeatable=False), lambda number: number * 2])
    async with engine(Samples(body=body, count=4), deps=started) as runner:
        assert (await runner.run(None)).output == [0, 2, 4, 6]
    assert sorted(started) == [0, 1, 2, 3]


async def test_an_exit_cancels_the_samples_that_ran_ahead(engine):
    async def leave(value, ctx):
        if ctx.loop.iteration == 1:
            ctx.exit_loop()
        if ctx.loop.iteration > 1:
            await anyio.sleep_forever()
        return ctx.loop.iteration

    async with engine(Samples(body=leave)) as runner:
        result = await runner.run(None)
    assert (result.output, result.stop_reason) == ([0, 1], "exit")
