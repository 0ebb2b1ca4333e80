"""Budgets and failing items, on the local engine and on Temporal alike."""

import pytest

from loopwright import FunctionAgent, LlmAgent, LoopAgent, MapAgent, RunFailed, Usage
from loopwright.accumulators import Collect
from loopwright.core.base.model import OutOfCredit
from loopwright.guards import Budget, Failures
from loopwright.testing import FunctionModel

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


async def spend(value, ctx):
    ctx.add_usage(Usage(input_tokens=10, model_calls=1))
    return value


async def strip(text):
    return text.strip()


async def test_spends_is_reserved(engine):
    fan = MapAgent(FunctionAgent(spend, spends=Usage(model_calls=1)), guards=[Budget(model_calls=3)])
    async with engine(fan) as runner:
        assert (await runner.run([0] * 8)).usage.model_calls == 3


async def test_a_dollar_budget_refuses_usage_with_no_cost(engine):
    async with engine(FunctionAgent(spend, guards=[Budget(usd=1)])) as runner:
        with pytest.raises(RunFailed, match="no known price"):
            await runner.run(0)


@pytest.mark.parametrize(("kind", "options"), [(MapAgent, {}), (LoopAgent, {"accumulator": Collect()})])
async def test_no_credit_fails_the_run_and_resuming_loses_no_item(engine, kind, options):
    rows, credit, sent = [f"row{n}" for n in range(3)], [], []

    async def reply(request):
        sent.append(request)
        if not credit:
            raise OutOfCredit("no credit")
        return request.messages[0].text

    body = LlmAgent(FunctionModel(reply))
    async with engine(kind(body, over="input", continue_on_error=True, **options)) as runner:
        with pytest.raises(RunFailed, match="ModelError: no credit") as failed:
            await runner.run(rows)
        assert len(sent) == 3
        credit.append(1)
        result = await runner.resume(failed.value.result.run_id)
    assert (result.output, result.errors) == (rows, [])


async def test_failures_guards_a_map(engine):
    async with engine(MapAgent(strip, concurrency=1, continue_on_error=True, guards=[Failures(2)])) as runner:
        result = await runner.run([0, 0, " a"])
        assert (result.stop_reason, len(result.errors)) == ("failures", 2)
        assert (await runner.resume(result.run_id)).output == [None, None, "a"]
