"""Acceleration, on the local engine and on Temporal alike."""

import math

import pytest

from loopwright import LoopAgent
from loopwright.conditions import Convergence

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


async def test_a_guess_that_makes_the_body_raise_is_dropped(engine):
    async def step(x, ctx):
        ctx.deps.append(x)
        return x - 0.05 * math.log(x)

    inputs = []
    async with engine(LoopAgent(step, until=Convergence(method="distance"), accelerate=True), deps=inputs) as runner:
        result = await runner.run(30.0)
    assert min(inputs) < 0 and not result.errors and result.iterations == len(inputs) < 60
    assert result.output == pytest.approx(1, abs=1e-6) and result.evidence["distance"] <= 1e-6
