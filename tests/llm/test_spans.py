"""The spans and progress of a tool loop."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopwright import LlmAgent, LoopAgent, RunFailed, SequentialAgent, tool
from loopwright.conditions import Fixed
from loopwright.events import Progress
from loopwright.guards import Budget
from loopwright.llm import exit_loop
from loopwright.models import ModelError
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


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("replies", "stages"), [(["done"], ["write"]), ([call("invert", n=1), "done"], ["call", "answer", "write"])]
)
async def test_progress_names_decisions_and_agents_rather_than_their_parts(replies, stages):
    agent = LlmAgent(ScriptedModel(replies), name="write", tools=[invert] * (len(replies) - 1))
    async with LoopAgent(SequentialAgent([agent]), until=Fixed(1)).stream("go", only=[Progress]) as run:
        assert [event.stage async for event in run] == stages
