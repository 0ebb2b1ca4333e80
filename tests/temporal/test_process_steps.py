"""Steps with `process=True`, on a Temporal worker."""

import os

import pytest

from loopwright import FunctionAgent, HumanAgent, LoopAgent, SequentialAgent, Usage

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


def work(n, ctx):
    ctx.state.append("pids", os.getpid())
    ctx.add_usage(Usage(input_tokens=ctx.deps))
    if ctx.loop.iteration == 1:
        ctx.exit_loop()
    return n + 1


def flow(process):
    before, after = (LoopAgent(FunctionAgent(work, process=process), name=name) for name in ("before", "after"))
    return SequentialAgent([before, HumanAgent("From where?", output_type=int), after], name="flow")


async def test_a_run_paused_with_processes_goes_on_without_them(on_temporal):
    async with on_temporal(flow(True), deps=3) as runner:
        paused = await runner.run(0)
    assert (paused.status, paused.usage.input_tokens) == ("paused", 6)
    async with on_temporal(flow(False), deps=3) as runner:
        result = await runner.resume(paused.run_id, answers={paused.pending[0].id: 10})
    assert result.output == 12
    assert [pid == os.getpid() for pid in result.state["pids"]] == [False, False, True, True]
