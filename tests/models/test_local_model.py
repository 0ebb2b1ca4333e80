"""The three protocols against a real model. `scripts/local-model/serve` starts one."""

import json

import pytest

from loopwright.models import AnthropicModel, ContextOverflow, Message, OpenAIModel, PydanticAIModel, ToolResult
from tests.support.asking import WEATHER, ask, failure

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["openai", "anthropic", "responses"])
def model(local_model_url, request):
    if (protocol := request.param) == "responses":
        return PydanticAIModel("openai-responses:smol", base_url=local_model_url)
    if protocol == "anthropic":
        return AnthropicModel("smol", base_url=local_model_url.rstrip("/").removesuffix("/v1"))
    return OpenAIModel("smol", base_url=local_model_url)


@pytest.mark.slow
async def test_parallel_calls_and_an_answer(model):
    question, options = "Get the weather in Paris and Tokyo.", {"tools": [WEATHER], "temperature": 0, "max_tokens": 100}
    first = await ask(model, question, **options)
    calls = first.message.calls
    assert [json.loads(call.arguments) for call in calls] == [{"city": "Paris"}, {"city": "Tokyo"}]
    assert first.finish_reason == "tool_calls" and first.usage.input_tokens > 100 and first.usage.output_tokens > 10
    results = [ToolResult(call.id, call.name, text) for call, text in zip(calls, ["17 C", "29 C"], strict=True)]
    answer = await ask(model, question, first.message, Message("tool", tuple(results)), **options)
    assert "17" in answer.message.text and answer.finish_reason == "stop"


async def test_context_overflow(model):
    assert isinstance(await failure(model, "word " * 20_000), ContextOverflow)


async def test_structured_output(local_model_url):
    model = OpenAIModel("smol", base_url=local_model_url)
    city = {"type": "string", "enum": ["Lima", "Paris", "Tokyo"]}
    schema = {"type": "object", "properties": {"city": city}, "required": ["city"], "additionalProperties": False}
    response = await ask(model, "Name the capital of France.", output_schema=schema, temperature=0)
    assert json.loads(response.message.text) == {"city": "Paris"}
