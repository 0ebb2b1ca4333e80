"""Providers that Pydantic AI reaches through their own SDKs."""

import pytest

from loopwright import LlmAgent, Media, RunFailed
from loopwright.models import PydanticAIModel
from loopwright.testing import ScriptedModel
from tests.support.asking import ask, failure
from tests.support.model_server import DONE, HANG, frames, http_error

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
PDF = Media(b"%PDF-1.4 ...")
pytestmark = pytest.mark.filterwarnings("error::pydantic_ai.exceptions.UnsupportedSettingWarning")


@pytest.fixture
def model_at(server, monkeypatch):
    variables = {"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none", "AWS_DEFAULT_REGION": "us-east-1"}
    for name, value in (variables | {"AWS_EC2_METADATA_DISABLED": "true", "OPENAI_API_VERSION": "2025-01-01"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK", raising=False)

    def make(name, **options):
        is_signed = name.startswith("bedrock")  # Its SDK sends a key only over HTTPS.
        return PydanticAIModel(name, **options, **{} if is_signed else {"base_url": server.url, "api_key": "secret"})

    return make


def chunk(finish=None, usage=None, **delta):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}] if finish or delta else []
    return {
        "id": "1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": choices,
        "usage": usage,
    }


def double(x: int) -> int:
    return 2 * x


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["azure:gpt-4.1", "groq:any"])
@pytest.mark.parametrize(
    "cut",
    [
        chunk(content="Half"),
        chunk(content="Half", usage=USAGE),
        chunk(tool_calls=[{"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}]),
    ],
    ids=["text", "running usage", "call"],
)
async def test_a_stream_that_only_stops_is_not_whole(server, model_at, name, cut):
    server.add(frames(cut))
    error = await failure(model_at(name))
    assert error.retryable and "not whole" in str(error)


@pytest.mark.anyio
async def test_usage_after_the_text_ends_a_reply(server, model_at):
    server.add(frames(chunk(content="Whole"), chunk(usage=USAGE), DONE))
    assert (await ask(model_at("azure:gpt-4.1"))).message.text == "Whole"


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_reply_that_gemini_halted_is_not_whole(server, model_at):
    server.add(frames({"candidates": [{"content": {"parts": [{"text": "Half"}]}, "finishReason": "OTHER"}]}))
    assert "gave up on its reply: OTHER" in str(await failure(model_at("google:gemini-3.8-flash")))


@pytest.mark.parametrize("streamed", [True, False])
def test_a_call_that_groq_rejects_goes_back_to_the_model(server, model_at, streamed):
    error = {"message": "Invalid", "type": "invalid_request_error", "code": "tool_use_failed"}
    body = {"error": error | {"failed_generation": '{"name": "double", "arguments": {"y": 1}}'}}
    server.add(frames(chunk(content="Hm"), body) if streamed else http_error(400, body=body))
    server.add(frames(chunk("stop", content="Sorry."), DONE))
    assert LlmAgent(model_at("groq:any", retries=0), tools=[double]).run_sync("Double 2").output == "Sorry."
    assert "Invalid arguments for double" in server.requests[1].body["messages"][-1]["content"]


@pytest.mark.parametrize("name", ["azure:gpt-4.1", "groq:any"])
def test_media_that_an_sdk_cannot_send_go_to_the_next_model(server, model_at, name):
    assert LlmAgent([model_at(name), ScriptedModel(["Read."])]).run_sync(PDF).output == "Read."
    assert server.requests == []


@pytest.mark.parametrize("name", ["azure:gpt-4.1", "groq:any", "google:gemini-3.8-flash", "bedrock:any"])
def test_there_is_one_layer_of_retries(server, model_at, name):
    server.add(*[http_error(500, body={"message": "Down", "error": {"message": "Down"}})] * 9)
    with pytest.raises(RunFailed, match=r"HTTP 500: Down \(tried 2 times\)"):
        LlmAgent(model_at(name, retries=1, retry_delay=0)).run_sync("Hello")
    assert len(server.requests) == 2


@pytest.mark.anyio
async def test_bedrock_keeps_to_the_idle_timeout(server, model_at):
    server.add(frames(HANG))
    assert "timed out" in str(await failure(model_at("bedrock:any", idle_timeout=0.1)))


@pytest.mark.anyio
async def test_a_request_that_bedrocks_sdk_will_not_send_is_not_retried(server, model_at):
    error = await failure(PydanticAIModel("bedrock:any", base_url=server.url, api_key="secret"))
    assert not error.retryable and "cannot be called" in str(error) and "HTTPS" in str(error)


@pytest.mark.parametrize("name", ["google:gemini-3.8-flash", "bedrock:any"])
def test_a_setting_that_would_be_lost_is_refused(server, model_at, name):
    with pytest.raises(RunFailed, match="has no setting 'safety'"):
        LlmAgent(model_at(name), settings={"safety": "high"}).run_sync("Hello")
    assert server.requests == []


@pytest.mark.parametrize(
    ("thinking", "limit"), [({"type": "enabled", "budget_tokens": 2000}, 10192), ({"type": "disabled"}, 8192)]
)
def test_claudes_output_limit_follows_its_thinking_setting(server, thinking, limit):
    server.add("Hi")
    LlmAgent(server.model("anthropic", "claude-sonnet-5-5"), settings={"thinking": thinking}).run_sync("Hello")
    assert (server.requests[0].body["max_tokens"], server.requests[0].body["thinking"]) == (limit, thinking)


def test_the_older_version_of_anthropics_api_keeps_a_temperature(server):
    server.add("Hi")
    model = server.model("anthropic", "claude-haiku-4-5", headers={"anthropic-version": "2023-06-01"})
    LlmAgent(model, temperature=0).run_sync("Hello")
    assert (server.requests[0].body["temperature"], server.requests[0].headers["anthropic-version"]) == (
        0,
        "2023-06-01",
    )
