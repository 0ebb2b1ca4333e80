import functools
import json
import uuid

import pytest
from pydantic import BaseModel, ConfigDict

from loopwright import LlmAgent, Media
from loopwright.core.base.errors import UsageError
from loopwright.models import Message, OpenAIModel, Text, ToolCall, ToolResult
from tests.support.asking import WEATHER, ask, failure
from tests.support.model_server import ModelServer, http_error, turn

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


@pytest.mark.parametrize(
    ("thinking", "settings", "effort"),
    [
        (None, {}, None),
        (False, {}, "none"),
        ("high", {}, "high"),
        ("high", {"reasoning_effort": "minimal"}, "minimal"),
        ("high", {"reasoning": {"max_tokens": 9}}, None),
    ],
)
async def test_thinking(server, thinking, settings, effort):
    assert (await body_of(server, thinking=thinking, settings=settings)).get("reasoning_effort") == effort


async def test_a_query_stays_at_the_end_of_the_url_and_its_key_is_hidden(server):
    server.add(http_error(400, "bad key secret-123"))
    error = await failure(server.model(base_url=f"{server.url}/?version=1&key=secret-123"))
    assert server.requests[0].path == "/v1/chat/completions?version=1&key=secret-123"
    assert "secret" not in str(error)


async def test_a_password_in_the_url_is_sent(server):
    server.add("ok")
    await ask(server.model(base_url=server.url.replace("//", "//me:word@")))
    assert server.requests[0].headers["authorization"] == "Basic bWU6d29yZA=="


async def test_the_environments_headers_reach_its_own_host(server, monkeypatch):
    variables = {"BASE_URL": server.url, "ORG_ID": "o", "PROJECT_ID": "p", "CUSTOM_HEADERS": "X-A: 1\nX-B: 2"}
    for name, value in variables.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    server.add("ok")
    await ask(OpenAIModel("m", headers={"x-b": "given"}))
    sent = server.requests[0].headers
    assert [sent[name] for name in ("openai-organization", "openai-project", "x-a", "x-b")] == ["o", "p", "1", "given"]


async def test_a_proxy_from_the_environment_is_used(server, monkeypatch):
    for name, value in {"http_proxy": server.origin, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    server.add("ok")
    with ModelServer() as behind:
        await ask(behind.model())
    assert server.requests[0].path == f"{behind.url}/chat/completions"


PNG, PDF = Media(b"\x89PNG\r\n\x1a\n"), Media(b"%PDF-1")
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
FILE = {"type": "file", "file": {"filename": "document.pdf", "file_data": "data:application/pdf;base64,JVBERi0x"}}


async def test_media_keeps_its_place_among_the_text(server):
    body = await body_of(server, Message("user", (Text("Is"), PNG, Text("in"), PDF)))
    texts = [{"type": "text", "text": text} for text in ("Is", "in")]
    assert body["messages"] == [{"role": "user", "content": [texts[0], IMAGE, texts[1], FILE]}]


async def test_a_tools_media_follows_all_the_results(server):
    results = Message("tool", (ToolResult("1", "shoot", "", media=(PNG,)), ToolResult("2", "add", "3")))
    first, second, shown = (await body_of(server, results))["messages"]
    assert (first["role"], second["role"], shown["role"]) == ("tool", "tool", "user")
    assert "next message" in first["content"]
    assert shown["content"] == [{"type": "text", "text": "From the tool shoot, call 1:"}, IMAGE]


@pytest.mark.parametrize(
    ("reply", "is_about_media"),
    [
        (http_error(500, "image input is not supported - hint: provide the mmproj"), True),
        (http_error(400, "Content blocks are expected to be either text or image_url type."), True),
        (http_error(404, "No endpoints found that support image input"), True),
        (http_error(404, "model 'tiny-vision' not found"), False),
        (http_error(429, "Too many images a minute"), False),
        (http_error(500, "could not open a file"), False),
    ],
)
async def test_a_refusal_of_media_names_it_and_the_model(server, tmp_path, reply, is_about_media):
    (tmp_path / "scan.png").write_bytes(PNG.data)
    server.add(reply)
    error = await failure(server.model(name="tiny-vision"), Message("user", (Media(tmp_path / "scan.png"),)))
    assert ("'tiny-vision' did not take scan.png (image/png)" in str(error)) == is_about_media
    assert not (is_about_media and error.retryable)


@pytest.fixture
def new_model(server):
    """Makes objects for one model, of which the process has learned nothing yet."""
    return functools.partial(server.model, name=uuid.uuid4().hex)


def refusing(field, message, *, when=lambda body: True):
    return lambda request: http_error(400, message) if field in request.body and when(request.body) else "ok"


EVERYTHING = {"tools": [WEATHER], "output_schema": Open.model_json_schema(), "temperature": 0, "thinking": "low"}


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0 with this model."),
        ("temperature", "temperature is not supported together with reasoning_effort"),
        ("parallel_tool_calls", "Unsupported parameter: 'parallel_tool_calls' is not supported with this model."),
        ("reasoning_effort", "Unrecognized request argument supplied: reasoning_effort"),
        ("reasoning_effort", '"tiny" does not support thinking'),
        ("stream_options", "stream_options: Extra inputs are not permitted"),
        ("response_format", "This response_format type is unavailable now"),
        ("response_format", "json mode cannot be combined with tool/function calling"),
        ("response_format", "Function calling with a response mime type: 'application/json' is unsupported"),
    ],
)
async def test_an_unsupported_field_is_dropped_and_remembered(server, new_model, field, message):
    server.add(*[refusing(field, message)] * 3)
    for _ in range(2):
        assert (await ask(new_model(), **EVERYTHING)).message.text == "ok"
    first, second, third = (request.body for request in server.requests)
    assert first.keys() - second.keys() == {field}
    assert second == third
    assert (json.dumps(EVERYTHING["output_schema"]) in second["messages"][0]["content"]) == (field == "response_format")


async def test_a_refusal_is_remembered_only_for_requests_like_it(server, new_model):
    beside_tools = refusing("response_format", "response_format is unsupported here", when=lambda body: "tools" in body)
    server.add(*[beside_tools] * 3, *[refusing("reasoning_effort", "reasoning_effort 'none' is unsupported")] * 2, "ok")
    await ask(new_model(), **EVERYTHING)
    await ask(new_model(), output_schema=EVERYTHING["output_schema"])
    assert "response_format" in server.requests[2].body
    await ask(new_model(), thinking=False)
    await ask(new_model(), thinking="high")
    assert server.requests[5].body["reasoning_effort"] == "high"


async def test_nothing_is_learned_from_a_request_that_still_fails(server, new_model):
    server.add(*[http_error(400, "temperature is unsupported")] * 2, "ok")
    await failure(new_model(), temperature=0)
    await ask(new_model(), temperature=0)
    assert ["temperature" in request.body for request in server.requests] == [True, False, True]


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        ("Invalid 'temperature': decimal below minimum value.", {"temperature": -1}),
        ("temperature is unsupported", {"temperature": 0, "settings": {"temperature": 0.5}}),
        ("max_tokens is unsupported", {"max_tokens": 5}),
        ("Invalid schema for response_format: 'x' is not permitted", {"output_schema": {}}),
    ],
)
async def test_other_refusals_stand(server, new_model, message, fields):
    server.add(http_error(400, message), "never asked for")
    assert message in str(await failure(new_model(), **fields))


def test_an_agents_schema_is_in_the_instructions_once(server, new_model):
    server.add(http_error(400, "json_schema is not supported"), '{"x": 1}')
    assert LlmAgent(new_model(), output_type=Open).run_sync("Hi").output == Open(x=1)
    assert server.requests[1].body["messages"][0]["content"].count('"properties"') == 1


@pytest.mark.parametrize(
    ("provider", "words", "counted", "warnings"),
    [("ollama", 9000, 4000, 1), ("ollama", 4500, 4096, 1), ("ollama", 9000, 9010, 0), ("openai", 9000, 4000, 0)],
)
async def test_ollamas_silent_cut_is_warned_of_once(server, new_model, caplog, provider, words, counted, warnings):
    for _ in range(2):
        server.add(turn("ok", usage=(counted, 1)))
        await ask(new_model(provider=provider), "word " * words)
    assert caplog.text.count("OLLAMA_CONTEXT_LENGTH") == warnings
