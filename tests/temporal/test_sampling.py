"""A vote stops at the same sample on the local engine and on Temporal."""

import pytest

from loopwright import SampleAgent
from loopwright.conditions import Consensus

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


async def test_a_vote_gives_the_same_output_tally_and_state(engine):
    def draw(answers, ctx):
        ctx.state["from"] = number = ctx.loop.iteration
        if answers[number] == "!":
            raise ValueError("no answer")
        return answers[number]

    agent = SampleAgent(draw, until=Consensus(), max_iterations=12, concurrency=3, continue_on_error=True)
    async with engine(agent) as runner:
        result = await runner.run("ba!aaaaa!!!!")
    assert (result.output, result.iterations, result.state, len(result.errors)) == ("a", 8, {"from": 1}, 1)
    assert result.evidence["votes"] == {"a": 6, "b": 1}
