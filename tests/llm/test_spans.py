"""The spans and progress of a tool loop."""

import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions

from loopwright import LlmAgent, LoopAgent, Media, RunFailed, SequentialAgent, Usage, tool
from loopwright.conditions import Fixed
from loopwright.events import Progress
from loopwright.guards import Budget
from loopwright.llm import exit_loop
from loopwright.models import FallbackModel, Message, ModelError, ModelResponse, Price
from loopwright.testing import ScriptedModel, call


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


def invert(n: int):
    return 1 / n


def tree(spans, parent=None):
    children = [span for span in spans if (span.parent and span.parent.span_id) == parent]
    children.sort(key=lambda span: span.start_time)
    return [line for s in children for line in (s.name, *(f"  {below}" for below in tree(spans, s.context.span_id)))]


def errors(spans):
    return [span.name for span in spans if span.status.status_code is trace.StatusCode.ERROR]


def test_turns_hold_their_model_calls_and_tool_calls(spans):
    model = ScriptedModel([[call("invert", n=1), call("helper", input="private")], "helped", "done"])
    result = LlmAgent(name="boss", tools=[invert, LlmAgent(name="helper")]).run_sync("private", model=model)
    assert tree(spans()) == [
        "invoke_agent boss",
        "  iteration boss",
        "    chat scripted",
        "    execute_tool invert",
        "    execute_tool helper",
        "      invoke_agent helper",
        "        chat scripted",
        "  iteration boss",
        "    chat scripted",
    ]
    facts = {span.name: span.attributes for span in spans()}
    assert [facts["invoke_agent boss"][f"loopwright.{key}"] for key in ("iterations", "stop_reason")] == [2, "answer"]
    assert [facts["chat scripted"][f"gen_ai.usage.{kind}_tokens"] for kind in ("input", "output")] == [10, 5]
    ids = [facts[f"execute_tool {name}"]["gen_ai.tool.call.id"] for name in ("invert", "helper")]
    assert ids == [each.id for each in result.turns[0].calls]
    assert {each["loopwright.run_id"] for each in facts.values()} == {result.run_id}
    assert "private" not in str([dict(span.attributes) for span in spans()])


@pytest.mark.parametrize("answer", [True, False])
def test_a_pause_and_a_denial_are_no_errors_and_a_replayed_call_has_no_span(spans, store, answer):
    agent = LlmAgent(ScriptedModel([call("invert", n=1), "done"]), tools=[tool(invert, needs_approval=True)])
    (pending,) = agent.run_sync("go", store=store, run_id="r").pending
    first = spans()[-1]
    assert agent.resume_sync("r", store=store, answers={pending.id: answer}).output == "done"
    assert errors(spans()) == [] and [span.name for span in spans()].count("chat scripted") == 2
    assert [link.context.span_id for link in spans()[-1].links] == [first.context.span_id]


@pytest.mark.parametrize(
    ("reply", "options", "reason"),
    [
        (call("exit_loop"), {}, "exit"),
        (call("invert", n=1), {"max_turns": 1}, "max_iterations"),
        (call("invert", n=1), {"guards": [Budget(tool_calls=0)]}, "budget"),
    ],
)
def test_an_exit_and_a_limit_are_no_errors(spans, reply, options, reason):
    agent = LlmAgent(ScriptedModel([reply]), tools=[invert, exit_loop], **options)
    assert LoopAgent(agent, until=Fixed(2)).run_sync("go").stop_reason == reason
    assert "invoke_agent llm" in [span.name for span in spans()] and errors(spans()) == []


def test_a_failed_tool_marks_its_own_span_and_a_failed_model_marks_the_agents(spans):
    with pytest.raises(RunFailed):
        LlmAgent(ScriptedModel([call("invert", n=0), ModelError("down")]), tools=[invert]).run_sync("go")
    assert errors(spans()) == ["execute_tool invert", "chat scripted", "iteration llm", "invoke_agent llm"]


PNG = Media(b"\x89PNG\r\n\x1a\nthe pixels")
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def named(spans, name):
    return [span.attributes for span in spans if span.name == name]


def test_pricing_the_spans_gives_the_cost_of_the_run(spans):
    price = Price(input=3, output=15, cached=0.3, cache_write=3.75)
    model = ScriptedModel([call("invert", n=1), "done"], usage=Usage(10_000, 20, 9_000, 500), price=price)
    result = LlmAgent(model, tools=[invert]).run_sync("go")
    names = (
        conventions.GEN_AI_USAGE_INPUT_TOKENS,
        conventions.GEN_AI_USAGE_OUTPUT_TOKENS,
        conventions.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS,
        conventions.GEN_AI_USAGE_CACHE_CREATION_INPUT_TOKENS,
    )
    costs = [price.of(Usage(*(chat[name] for name in names))) for chat in named(spans(), "chat scripted")]
    assert sum(costs) == pytest.approx(result.usage.usd) == 2 * 0.006375


def test_a_span_names_the_model_that_answered(spans):
    down = ScriptedModel([ModelError("down", retryable=True)] * 5)
    up = ScriptedModel([ModelResponse(Message.assistant("hi"), "stop", Usage(1, 1), "large-0125", "r1", 0.25)])
    up.provider, up.name = "mistral", "large"
    result = LlmAgent(FallbackModel([down, up])).run_sync("go")
    [chat] = named(spans(), "chat large")
    assert chat[conventions.GEN_AI_PROVIDER_NAME] == conventions.GenAiProviderNameValues.MISTRAL_AI.value
    assert chat[conventions.GEN_AI_REQUEST_MODEL] == "large"
    assert (chat[conventions.GEN_AI_RESPONSE_MODEL], chat[conventions.GEN_AI_RESPONSE_ID]) == ("large-0125", "r1")
    assert chat["loopwright.reported_usd"] == result.usage.usd == 0.25


@pytest.mark.parametrize("provider", ["azure", "bedrock", "gemini", "google-cloud", "openai-responses", "xai"])
def test_a_provider_has_the_name_that_the_conventions_give_it(spans, provider):
    model = ScriptedModel(["hi"])
    model.provider = provider
    LlmAgent(model).run_sync("go")
    assert spans()[0].attributes["gen_ai.provider.name"] in [name.value for name in conventions.GenAiProviderNameValues]


@pytest.mark.parametrize("capture", [True, False])
def test_content_is_captured_on_request_under_the_conventions_names(spans, monkeypatch, capture):
    def photo(of: str):
        """Take a photo."""
        return ["private view", PNG]

    monkeypatch.setenv(CAPTURE, str(capture))
    calls = [call("photo", of="private"), call("invert", n=0), call("helper", input="private")]
    agent = LlmAgent(instructions="Be private.", tools=[photo, invert, LlmAgent(name="helper")])
    agent.run_sync(["Look:", PNG], model=ScriptedModel([calls, "helped", "done"]))
    everything = "".join(span.to_json() for span in spans())
    assert PNG.base64 not in everything and "the pixels" not in everything
    assert ("private" in everything) == capture
    used = {name for span in spans() for name in span.attributes if name.startswith("gen_ai.")}
    assert used <= {value for name, value in vars(conventions).items() if name.startswith("GEN_AI_")}
    if not capture:
        return
    first, _, last = named(spans(), "chat scripted")
    described = {"type": "media", "mime_type": "image/png", "size": 18, "sha256": PNG.digest}
    assert json.loads(first[conventions.GEN_AI_SYSTEM_INSTRUCTIONS]) == [{"type": "text", "content": "Be private."}]
    definition = json.loads(first[conventions.GEN_AI_TOOL_DEFINITIONS])[0]
    assert definition.pop("parameters")["required"] == ["of"]
    assert definition == {"type": "function", "name": "photo", "description": "Take a photo."}
    assert json.loads(first[conventions.GEN_AI_OUTPUT_MESSAGES])[0]["finish_reason"] == "tool_call"
    asked, _, results = json.loads(last[conventions.GEN_AI_INPUT_MESSAGES])
    assert asked == {"role": "user", "parts": [{"type": "text", "content": "Look:"}, described]}
    assert results["parts"][0]["type"] == "tool_call_response" and results["parts"][1] == described
    [took], [failed], [helped] = (named(spans(), f"execute_tool {each.name}") for each in calls)
    arguments, result = conventions.GEN_AI_TOOL_CALL_ARGUMENTS, conventions.GEN_AI_TOOL_CALL_RESULT
    assert [json.loads(span[arguments]) for span in (took, failed, helped)] == [json.loads(c.arguments) for c in calls]
    assert (json.loads(took[result]), failed.get(result), helped[result]) == (
        ["private view", described],
        None,
        "helped",
    )


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("replies", "stages"), [(["done"], ["write"]), ([call("invert", n=1), "done"], ["call", "answer", "write"])]
)
async def test_progress_names_decisions_and_agents_rather_than_their_parts(replies, stages):
    agent = LlmAgent(ScriptedModel(replies), name="write", tools=[invert] * (len(replies) - 1))
    async with LoopAgent(SequentialAgent([agent]), until=Fixed(1)).stream("go", only=[Progress]) as run:
        assert [event.stage async for event in run] == stages
