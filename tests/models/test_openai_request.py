import pytest
from pydantic import BaseModel, ConfigDict

from loopwright.core.errors import UsageError
from loopwright.models import Message, OpenAIModel, ToolCall, ToolResult
from tests.support.asking import WEATHER, ask

pytestmark = pytest.mark.anyio


async def body_of(server, *messages, **fields):
    server.add("ok")
    await ask(server.model(), *messages, **fields)
    return server.requests[-1].body


async def test_a_plain_request(server):
    assert await body_of(server, "Hi", instructions="Be brief.", temperature=0, max_tokens=7) == {
        "model": "scripted",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0,
        "max_tokens": 7,
    }


async def test_tools(server):
    body = await body_of(server, tools=[WEATHER], tool_choice="none")
    assert body["tools"][0]["function"]["parameters"] == WEATHER.parameters
    assert (body["parallel_tool_calls"], body["tool_choice"]) == (True, "none")


@pytest.mark.parametrize("arguments", ['{"city": "Par', "", "[1]", '{"x": NaN}', "{}{}"])
async def test_history_holds_only_json_objects(server, arguments):
    calls = Message("assistant", (ToolCall("a", arguments, "1"), ToolCall("a", '{"x":1}', "2")))
    results = Message("tool", (ToolResult("1", "a", "cut off", is_error=True), ToolResult("2", "a", "fine")))
    _, assistant, *told = (await body_of(server, "Hi", calls, results))["messages"]
    assert [call["function"]["arguments"] for call in assistant["tool_calls"]] == ["{}", '{"x":1}']
    assert told == [
        {"role": "tool", "tool_call_id": "1", "content": "Error: cut off"},
        {"role": "tool", "tool_call_id": "2", "content": "fine"},
    ]


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    default: list[int]


class Open(BaseModel):
    x: int


class Nested(Closed):
    inner: Closed | None


class WithDefault(Closed):
    x: int = 1


class HoldsOpen(Closed):
    inner: Open


class HoldsDict(Closed):
    inner: dict[str, int]


@pytest.mark.parametrize("output", [Closed, Nested, Open, WithDefault, HoldsOpen, HoldsDict])
async def test_strict_only_when_the_schema_qualifies(server, output):
    schema = output.model_json_schema()
    described = {"name": "output", "schema": schema, "strict": output in (Closed, Nested)}
    body = await body_of(server, output_schema=schema)
    assert body["response_format"] == {"type": "json_schema", "json_schema": described}


async def test_settings_add_replace_and_remove_fields(server):
    settings = {"seed": 3, "temperature": 1, "parallel_tool_calls": None, "stream": False}
    body = await body_of(server, tools=[WEATHER], temperature=0, settings=settings)
    assert (body["seed"], body["temperature"], body["stream"]) == (3, 1, True)
    assert "parallel_tool_calls" not in body


@pytest.mark.parametrize("settings", [{"n": 2}, {"seed": object()}])
async def test_bad_settings_are_refused_unsent(server, settings):
    with pytest.raises(UsageError, match="setting"):
        await ask(server.model(), settings=settings)
    assert not server.requests


async def test_the_field_for_the_output_limit(server):
    assert OpenAIModel("gpt-5", api_key="k").max_tokens_field == "max_completion_tokens"
    assert OpenAIModel("qwen3", provider="ollama").max_tokens_field == "max_tokens"
    server.add("ok")
    await ask(server.model(max_tokens_field="max_completion_tokens"), max_tokens=7)
    assert {key: value for key, value in server.requests[0].body.items() if "max" in key} == {
        "max_completion_tokens": 7
    }
