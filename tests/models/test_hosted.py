"""Today's hosted models, against a server that applies their rules."""

import json
import re
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.providers import infer_provider_class

from loopwright import LlmAgent, LoopAgent, Media, RunFailed, UsageError, load, tool
from loopwright.models import (
    ContextOverflow,
    Message,
    OpenAIModel,
    PydanticAIModel,
    Thinking,
    ToolCall,
    ToolResult,
    resolve_model,
)
from loopwright.testing import call
from tests.support.asking import ask, failure
from tests.support.command import in_child
from tests.support.hosted_rules import CLAUDE, GPT, HostedServer, divert
from tests.support.model_server import DONE, DROP, HANG, ModelServer, frames, http_error, turn

ROOT = Path(__file__).parents[2]
PNG = b"\x89PNG\r\n\x1a\n pixels"
pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]ampling parameters", "ignore:.*replayed thinking block")


@pytest.fixture
def server(monkeypatch):
    with HostedServer(keep_alive=True) as running:
        running.asked = divert(monkeypatch, running)
        for provider in ("OPENAI", "ANTHROPIC", "OPENROUTER", "DEEPSEEK"):
            monkeypatch.setenv(f"{provider}_API_KEY", f"secret-of-{provider}")
        yield running


@pytest.fixture(params=[f"openai:{GPT}", f"openai-responses:{GPT}", f"anthropic:{CLAUDE}"])
def model(request):
    return request.param


def add(a: int, b: int = 0) -> int:
    return a + b


@pytest.mark.slow
def test_a_tool_loop_with_a_temperature(server, model):
    server.add(call("add", a=1, b=2), "It is 3.")
    result = LlmAgent(model, tools=[add], temperature=0).run_sync("1 + 2?")
    assert (result.output, server.refusals) == ("It is 3.", [])
    assert (result.usage.input_tokens, result.usage.output_tokens) == (20, 10) and result.usage.usd > 0
    assert [turn.reasoning for turn in result.turns] == ["Let me see"] * 2
    assert '"3"' in json.dumps(server.requests[1].body)


def test_openai_takes_the_responses_api_and_stores_nothing(server):
    server.add("Hi", "Hi")
    LlmAgent(f"openai:{GPT}", thinking="high").run_sync("Hello")
    settings = {"store": True, "reasoning_effort": "low", "max_completion_tokens": 50, "metadata": {"a": "b"}}
    LlmAgent(f"openai:{GPT}", settings=settings | {"stream_options": None}).run_sync("Hello")
    first, second = (request.body for request in server.requests)
    assert server.asked == ["https://api.openai.com/v1/responses"] * 2
    assert (first["store"], first["reasoning"]["effort"]) == (False, "high")
    assert (second["store"], second["reasoning"]["effort"], second["max_output_tokens"]) == (True, "low", 50)
    assert second["metadata"] == {"a": "b"} and "stream_options" not in second
    assert server.requests[0].headers["authorization"] == "Bearer secret-of-OPENAI"


@pytest.mark.parametrize(
    ("base_url", "settings", "route"),
    [
        (None, {"seed": 1}, "https://api.openai.com/v1/chat/completions"),
        ("https://x.openai.azure.com/openai/v1?v=1", {}, "https://x.openai.azure.com/openai/v1/responses?v=1"),
        ("https://x.openai.azure.com/openai/deployments/d", {}, "/deployments/d/chat/completions"),
        ("http://127.0.0.1:1/v1", {}, "http://127.0.0.1:1/v1/chat/completions"),
    ],
)
def test_the_route_follows_the_address_and_the_settings(server, monkeypatch, base_url, settings, route):
    monkeypatch.setenv("OPENAI_BASE_URL", base_url or "")
    server.add("Hi")
    assert LlmAgent(f"openai:{GPT}", settings=settings).run_sync("Hello").output == "Hi"
    assert server.asked[0].endswith(route) and settings.items() <= server.requests[0].body.items()


def test_an_openai_model_object_stays_on_chat_completions_and_names_the_cure(server):
    with pytest.raises(RunFailed, match=f"openai-responses:{GPT}"):
        LlmAgent(OpenAIModel(GPT), tools=[add]).run_sync("1 + 2?")


def drop_tools(step):
    step.instructions = f"This is turn {step.number}."


@pytest.mark.parametrize("option", [{"memory": "state"}, {"max_history_tokens": 20}, {"prepare_step": drop_tools}])
def test_a_conversation_that_changes_behind_the_reasoning(server, model, option):
    server.add(*[call("add", a=n) for n in range(4)], "Done.")
    assert LlmAgent(model, tools=[add], **option).run_sync("Count").output == "Done."
    assert len(server.refusals) == (CLAUDE in model)


def test_history_given_to_another_agent(server, model):
    server.add(call("add", a=1), "One.", "Two.")
    first = LlmAgent(model, tools=[add], instructions="Add.").run_sync("Count")
    assert LlmAgent(model, instructions="Talk.", history=first.messages).run_sync("Go on").output == "Two."


@pytest.mark.slow
def test_reasoning_survives_the_store(server, model, store):
    server.add(["Adding.", call("add", a=1)], call("gated", a=2), "Done.")
    agent = LlmAgent(tools=[add, tool(add, name="gated", needs_approval=True)], checkpoint_interval=1)
    paused = agent.run_sync("Count", model=model, store=store)
    assert agent.resume_sync(paused.run_id, store=store, answers={paused.pending[0].id: True}).output == "Done."
    assert server.refusals == []
    before, after = (request.body.get("input") or request.body["messages"] for request in server.requests[1:])
    assert after[: len(before) - 1] == before[:-1]
    assert (
        json.dumps(after).count("Let me see")
        == len(re.findall('"(signature|encrypted_content)"', json.dumps(after)))
        == 2
    )
    if GPT in model:
        assert [item["phase"] for item in after if item.get("type") == "message"] == ["final_answer"]


def test_reasoning_goes_only_to_its_maker(server):
    server.add(call("add", a=1), "One.", "Two.", "Three.")
    messages = LlmAgent(f"anthropic:{CLAUDE}", tools=[add]).run_sync("Count").messages
    for other in (f"openai:{GPT}", server.model("anthropic")):
        LlmAgent(other, history=messages).run_sync("Go on")
        assert "One." in json.dumps(server.requests[-1].body)
        assert "Let me see" not in json.dumps(server.requests[-1].body)


@pytest.mark.slow
@pytest.mark.parametrize("model", [f"openai-responses:{GPT}", f"anthropic:{CLAUDE}"])
def test_the_ready_made_agent(server, model, tmp_path, monkeypatch):
    for name, url in server.env.items():
        monkeypatch.setenv(name, url)
    monkeypatch.chdir(tmp_path)
    server.add(call("write_file", path="notes.txt", content="hello"), call("read_file", path="notes.txt"), "Made.")
    code, out, err = in_child("agent", "Create notes.txt", "--model", model, "--no-web", "--yes")
    assert (code, out, (tmp_path / "notes.txt").read_text()) == (0, "Made.\n", "hello"), err
    assert "Warning" not in err


def test_the_refiner_example(server, model):
    verdict = {"reason": "Fine.", "score": 90, "met": True}
    server.add(json.dumps({"problems": ["typo"]}), "Clean.", json.dumps(verdict))
    assert load(ROOT / "examples/refiner/workflow.yaml").run_sync(model=model).output == "Clean."
    assert server.refusals == []


class City(BaseModel):
    name: str


def test_typed_output_is_enforced(server, model):
    server.add('{"name": "Lima"}')
    assert LlmAgent(model, output_type=City).run_sync("Peru?").output == City(name="Lima")
    body = server.requests[0].body
    assert (body.get("text") or body["output_config"])["format"]["schema"]["required"] == ["name"]


@pytest.mark.anyio
async def test_media_in_a_prompt_and_in_a_result(server, model):
    server.add("Seen.")
    image, pdf = Media(PNG), Media(b"%PDF-1.7 pages")
    result = Message("tool", (ToolResult("1", "scan", "The scan:", media=(pdf,)),))
    await ask(
        resolve_model(model), Message("user", (image,)), Message("assistant", (ToolCall("scan", id="1"),)), result
    )
    sent = json.dumps(server.requests[0].body)
    assert sent.index(image.base64) < sent.index("The scan:") < sent.index(pdf.base64)


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["openai", "anthropic", "deepseek"])
def test_calls_and_runs_share_one_connection(prefix, monkeypatch):
    monkeypatch.setenv(f"{prefix.upper()}_API_KEY", "secret")
    with ModelServer(default="Hi", keep_alive=True) as server:
        divert(monkeypatch, server)
        agent = LoopAgent(LlmAgent(f"{prefix}:any"), max_iterations=10)
        assert [agent.run_sync("Hello").usage.model_calls for _ in range(3)] == [10] * 3
        assert len(server.connections) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
class TestEndings:
    @pytest.mark.parametrize("ending", [DROP, b"\n", {"type": "error", "error": {"message": "died"}}])
    async def test_a_reply_that_was_cut_is_not_whole(self, server, model, ending):
        server.add(turn("Half a", call("pay"), then=ending))
        assert (await failure(resolve_model(model))).retryable and len(server.requests) == 1

    @pytest.mark.parametrize("label", ["length", "content_filter"])
    async def test_an_early_end_is_reported(self, server, model, label):
        server.add(turn("Half a", finish=label))
        assert (await ask(resolve_model(model))).finish_reason == label

    async def test_errors_keep_their_kind_and_hide_the_key(self, server, model):
        server.add(http_error(429, retry_after=7), http_error(400, code="context_length_exceeded"))
        server.add(http_error(401, "Bad key secret-of-OPENAI secret-of-ANTHROPIC"))
        busy, large, denied = [await failure(resolve_model(model)) for _ in range(3)]
        assert (busy.retryable, busy.retry_after, type(large)) == (True, 7, ContextOverflow)
        provider = "ANTHROPIC" if CLAUDE in model else "OPENAI"
        assert f"{provider}_API_KEY" in str(denied) and f"secret-of-{provider}" not in str(denied)


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_reply_has_a_size_limit(server):
    server.add(frames(*[b":" + b"x" * 2**20 + b"\n"] * 70, HANG))
    assert "64 MiB" in str(await failure(server.model("anthropic")))


def openrouter_frame(finish=None, usage=None, **delta):
    choices = [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish}]
    frame = {"id": "gen", "provider": "P", "model": "m", "object": "chat.completion.chunk", "created": 1}
    return frame | {"choices": choices, "usage": usage}


def test_openrouter_gets_its_reasoning_back_and_its_cost_counts(server):
    signed = {"type": "reasoning.text", "text": "Hm", "signature": "sig", "format": "anthropic-claude-v1", "index": 0}
    calls = [{"index": 0, "id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}]
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15, "cost": 0.25}
    asking = openrouter_frame(reasoning_details=[signed]), openrouter_frame("tool_calls", usage, tool_calls=calls)
    server.add(frames(*asking, DONE), frames(openrouter_frame("stop", usage, content="One."), DONE))
    agent = LlmAgent("openrouter:anthropic/claude-sonnet-5.5", tools=[add], settings={"reasoning_effort": "none"})
    result = agent.run_sync("Count")
    assert (result.output, result.usage.usd) == ("One.", 0.5)
    (sent,) = server.requests[1].body["messages"][1]["reasoning_details"]
    assert (sent["text"], sent["signature"]) == ("Hm", "sig")


@pytest.mark.anyio
async def test_openrouter_reasoning_from_format_1_goes_back_as_it_is(server):
    server.add("Hi")
    details = [{"type": "reasoning.encrypted", "data": "AA"}]
    stored = Message("assistant", (Thinking("", {"provider": "openrouter", "reasoning_details": details}),))
    await ask(resolve_model("openrouter:google/gemini-3.8-flash"), "Hello", stored, "Go on")
    assert server.requests[0].body["messages"][1]["reasoning_details"] == details


def test_another_provider_by_its_prefix(server):
    server.add(frames(openrouter_frame("stop", content="Hi"), DONE))
    agent = LlmAgent("deepseek:deepseek-v4-flash", settings={"stop": "END", "own_field": 1})
    assert agent.run_sync("Hello").output == "Hi"
    assert "api.deepseek.com" in server.asked[0]
    assert (server.requests[0].body["stop"], server.requests[0].body["own_field"]) == (["END"], 1)


def test_another_address_does_not_get_the_key_in_the_environment(server):
    server.add("Hi")
    LlmAgent(PydanticAIModel(f"openai-responses:{GPT}", base_url=server.url)).run_sync("Hello")
    assert "secret" not in str(server.requests[0].headers)


def test_a_model_object():
    async def reply(messages, info):
        yield "You said "
        yield messages[-1].parts[0].content

    model = FunctionModel(stream_function=reply)
    assert (
        LlmAgent(model).run_sync("Hello").output == LlmAgent().run_sync("Hello", model=model).output == "You said Hello"
    )


def test_a_missing_sdk_or_key_names_the_cure(monkeypatch):
    monkeypatch.setitem(sys.modules, "groq", None)
    monkeypatch.delitem(sys.modules, "pydantic_ai.providers.groq", raising=False)
    with pytest.raises(UsageError, match=r"pip install .*pydantic-ai-slim\[groq\]"):
        resolve_model("groq:any")
    with pytest.raises(UsageError, match="DEEPSEEK_API_KEY"):
        resolve_model("deepseek:any")


def deprecation(name):
    family = re.match("gpt|claude|gemini", name)[0]
    if family == "gemini":  # its provider needs an SDK that the project does not
        from pydantic_ai.providers import _model_deprecations as listed

        return any(name in table for title, table in vars(listed).items() if title.endswith("_DEPRECATIONS"))
    provider = infer_provider_class({"gpt": "openai", "claude": "anthropic"}[family])
    return provider.model_profile(name.replace(".", "-") if family == "claude" else name).get("deprecation")


def test_the_project_names_no_retired_model():
    assert all(map(deprecation, ["gpt-4-0314", "claude-sonnet-4.5", "gemini-2.5-flash"]))
    files = [ROOT / "README.md", *(f for top in ("docs", "examples", "loopwright") for f in (ROOT / top).rglob("*"))]
    texts = [file.read_text(encoding="utf-8") for file in files if file.suffix in (".md", ".py", ".yaml")]
    names = {name for text in texts for name in re.findall(r"\b(?:gpt|claude|gemini)-[\w.-]*\w", text)}
    assert GPT in names and sorted(filter(deprecation, names)) == []


@pytest.mark.parametrize("model", ["ollama:blind", f"anthropic:{CLAUDE}"])
def test_a_model_whose_server_refuses_a_tools_image_is_told_so(server, model, caplog):
    blind = http_error(400, "This model does not support image input")
    server.add(call("scan"), blind, "I cannot see it.", blind)
    agent = LlmAgent(model, tools=[tool(lambda: Media(PNG), name="scan")])
    assert agent.run_sync("Look").output == "I cannot see it." and "cannot see" in caplog.text
    last = json.dumps(server.requests[2].body)
    assert "Not shown" in last and Media(PNG).base64 not in last
    with pytest.raises(RunFailed, match="did not take image/png"):
        agent.run_sync(Media(PNG))


def test_reasoning_that_was_cut_off_is_not_sent_back(server, model):
    server.add(turn(Thinking("On and on"), finish="length"), "Short.")
    assert LlmAgent(model, tools=[add]).run_sync("Count").output == "Short."
    assert "On and on" not in json.dumps(server.requests[1].body)


@pytest.mark.anyio
async def test_an_open_models_reasoning_is_shown_and_goes_back_as_it_came(server):
    def with_raw_reasoning(request):
        events = turn(Thinking("Hm"), "Hi")(request).items
        return frames(
            *[event | {"type": event["type"].replace("_summary", ""), "content_index": 0} for event in events]
        )

    server.add(with_raw_reasoning, "Bye")
    model = resolve_model(f"openai-responses:{GPT}")
    reply = (await ask(model)).message
    await ask(model, "Hello", reply, "Go on")
    assert reply.thinking == "Hm" and json.dumps(server.requests[1].body).count("Hm") == 1


@pytest.mark.anyio
async def test_openrouters_error_after_the_output_limit_is_that_limit(server):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    last = openrouter_frame(None, usage) | {"error": {"code": 400, "message": "Token limit reached"}}
    server.add(frames(openrouter_frame("length", content="Half"), last, DONE))
    response = await ask(resolve_model("openrouter:minimax/any"))
    assert (response.finish_reason, response.usage.output_tokens) == ("length", 5)
