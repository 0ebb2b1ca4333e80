import pytest

from loopwright import LlmAgent, LoopAgent, RunFailed
from loopwright.conditions import LlmJudge
from loopwright.temporal import PayloadTooLarge
from loopwright.testing import ScriptedModel, call
from tests.support.media import image

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


def look(side: int):
    return {"shot": image(2, side)}


async def test_prompts_results_and_judges(engine):
    model = ScriptedModel([call("look", side=4), "ok", {"reason": "Fine.", "score": 90, "met": True}])
    agent = LlmAgent(prompt="Find ${input}", tools=[look], after_tool=lambda name, text: text.upper())
    async with engine(LoopAgent(agent, until=LlmJudge("Is it ${loop.input}?")), model=model) as runner:
        result = await runner.run(image(1))
    assert result.output == "ok"
    seen = [[media.data for message in request.messages for media in message.media] for request in model.requests]
    assert seen == [[image(1).data], [image(1).data, image(2).data], [image(1).data]]


async def test_an_input_past_the_payload_limit_is_refused(on_temporal):
    async with on_temporal(LlmAgent(), model=ScriptedModel([])) as remote:
        with pytest.raises(PayloadTooLarge, match="--payloads"):
            await remote.run(image(side=1500))


async def test_a_result_past_the_payload_limit_fails_the_run(on_temporal):
    async with on_temporal(LlmAgent(tools=[look]), model=ScriptedModel([call("look", side=1500)])) as remote:
        with pytest.raises(RunFailed, match="--payloads"):
            await remote.run("Go")
