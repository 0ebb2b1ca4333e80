"""Models that wrap others, on the local engine and on Temporal alike."""

import pytest
from pydantic_ai.models.function import FunctionModel as PydanticFunctionModel

from loopwright import LlmAgent
from loopwright.models import LimitedModel, ModelError
from loopwright.testing import FunctionModel, RecordedModel, ScriptedModel

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


def down(request):
    raise ModelError("down", retryable=True)


async def greet(messages, info):
    yield "Hi"


@pytest.mark.parametrize("owner", ["agent", "host"])
@pytest.mark.parametrize("is_listed", [True, False])
async def test_a_list_of_models_and_a_model_object_of_pydantic_ais(engine, owner, is_listed):
    model = PydanticFunctionModel(stream_function=greet)
    model = [LimitedModel(FunctionModel(down), concurrency=1), model] if is_listed else model
    async with engine(LlmAgent(model)) if owner == "agent" else engine(LlmAgent(), model=model) as runner:
        assert (await runner.run("Hello")).output == "Hi"


async def test_a_recording_made_locally_is_replayed(engine, tmp_path):
    await LlmAgent(RecordedModel(tmp_path / "replies.jsonl", ScriptedModel(["Hi"]))).run("Hello")
    async with engine(LlmAgent(RecordedModel(tmp_path / "replies.jsonl"))) as runner:
        assert (await runner.run("Hello")).output == "Hi"
