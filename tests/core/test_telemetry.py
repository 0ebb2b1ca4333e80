"""Spans and metrics, read from the OpenTelemetry SDK."""

import subprocess
import sys
import threading
import time

import anyio
import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopwright import FunctionAgent, LlmAgent, LoopAgent, MapAgent, ParallelAgent, SequentialAgent
from loopwright.conditions import Fixed
from loopwright.guards import MaxIterations
from loopwright.testing import ScriptedModel
from tests.support.steps import add_one, boom, echo, failure_of, hang

pytestmark = pytest.mark.anyio


# A global provider can be set only once in a process, so these fixtures replace the functions that return it.
@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


@pytest.fixture
def points(monkeypatch):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: provider)

    def read(name):
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(metric.data.data_points for metric in scope.metrics if metric.name == name)

    return read


def lineages(spans):
    by_id = {span.context.span_id: span for span in spans}

    def lineage(span):
        return span.name if span.parent is None else f"{lineage(by_id[span.parent.span_id])} > {span.name}"

    return sorted(map(lineage, spans))


def errors(spans):
    return [(span.name, span.attributes["error.type"]) for span in spans if not span.status.is_ok]


async def test_iterations_nest_under_their_loop_and_hold_their_steps(spans):
    result = await LoopAgent(SequentialAgent([add_one]), name="count", until=Fixed(2)).run(0)
    iteration = "invoke_workflow count > iteration count"
    assert lineages(spans()) == [
        "invoke_workflow count",
        *[iteration] * 2,
        *[f"{iteration} > invoke_agent add_one"] * 2,
    ]
    assert [span.attributes["loopwright.iteration"] for span in spans() if span.name == "iteration count"] == [0, 1]
    assert {span.attributes["loopwright.run_id"] for span in spans()} == {result.run_id}
    step, loop = spans()[0].attributes, spans()[-1].attributes
    assert (step["gen_ai.agent.name"], step["loopwright.path"]) == ("add_one", "count/0/add_one")
    assert (loop["loopwright.iterations"], loop["loopwright.stop_reason"]) == (2, "fixed")


async def test_a_function_as_the_body_makes_one_span_an_iteration(spans):
    await LoopAgent(add_one, until=Fixed(3)).run(0)
    assert [span.name for span in spans()] == ["iteration loop"] * 3 + ["invoke_workflow loop"]


async def test_spans_join_the_applications_trace_through_branches_and_threads(spans):
    tracer = trace.get_tracer_provider().get_tracer("application")

    def threaded(_):
        tracer.start_span("query").end()

    with tracer.start_as_current_span("request"):
        async with MapAgent(threaded).stream([1, 2]) as run:
            await run.wait()
    assert lineages(spans())[-2:] == ["request > invoke_workflow map > invoke_agent threaded > query"] * 2


async def test_a_failure_marks_the_spans_that_it_passes_through(spans):
    await failure_of(ParallelAgent([hang, boom]))
    assert errors(spans()) == [("invoke_agent boom", "ValueError"), ("invoke_workflow parallel", "ValueError")]
    assert spans()[-1].events[0].attributes["exception.message"] == "boom"


async def test_a_failure_that_is_passed_over_marks_only_its_iteration(spans):
    await LoopAgent(lambda n: 1 / n, over=[1, 0, 2], continue_on_error=True).run()
    assert errors(spans()) == [("iteration loop", "ZeroDivisionError")]


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        (LoopAgent(ParallelAgent([lambda _, ctx: ctx.exit_loop(), echo])), "exit"),
        (LoopAgent(add_one, until="false", max_iterations=2), "max_iterations"),
        (SequentialAgent([LoopAgent(add_one, guards=[MaxIterations(2)])]), "max_iterations"),
        (ParallelAgent([hang, echo], first=1), None),
        (SequentialAgent([FunctionAgent(echo, needs_approval=True)]), None),
    ],
    ids=["exit", "limit", "stop", "race", "pause"],
)
async def test_an_exit_a_limit_a_lost_race_or_a_pause_is_no_error(spans, agent, reason):
    assert (await agent.run(0)).stop_reason == reason
    assert len(spans()) >= 2
    assert not any(span.events or not span.status.is_ok for span in spans())


async def test_cancelling_ends_every_span_without_an_error(spans):
    async with LoopAgent(ParallelAgent([hang])).stream():
        await anyio.wait_all_tasks_blocked()
    assert (len(spans()), errors(spans())) == (4, [])


@pytest.mark.parametrize("capture", [False, True])
async def test_a_model_call_has_usage_and_has_content_only_on_request(spans, monkeypatch, capture):
    if capture:
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    await LlmAgent(ScriptedModel(["hello"]), name="greet").run("a secret")
    assert lineages(spans())[-1] == "invoke_agent greet > chat scripted"
    chat = spans()[0].attributes
    assert (chat["gen_ai.usage.input_tokens"], chat["gen_ai.usage.output_tokens"]) == (10, 5)
    assert any("a secret" in span.to_json() for span in spans()) == capture


async def test_metrics_count_iterations_errors_and_tokens(points):
    body = SequentialAgent([FunctionAgent(lambda n: 1 / n, name="invert", retry=1), LlmAgent()])
    await LoopAgent(body, over=[1, 0, 2], continue_on_error=True).run(model=ScriptedModel(["a", "b"]))
    assert [(p.attributes, p.count) for p in points("loopwright.iteration.duration")] == [
        ({"loopwright.loop": "loop"}, 3)
    ]
    assert [(p.attributes, p.value) for p in points("loopwright.errors")] == [
        ({"loopwright.agent": "loop/invert", "error.type": "ZeroDivisionError"}, 2)
    ]
    tokens = {p.attributes["gen_ai.token.type"]: p.sum for p in points("gen_ai.client.token.usage")}
    assert tokens == {"input": 20, "output": 10}


@pytest.mark.slow
def test_opentelemetry_is_not_imported_until_the_application_sets_a_global_provider():
    program = """
import sys
from loopwright import FunctionAgent

agent = FunctionAgent(abs)
agent.run_sync(1)
assert "opentelemetry.trace" not in sys.modules

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export

provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
agent.run_sync(1)
trace.set_tracer_provider(provider)
agent.run_sync(1)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.count('"invoke_agent abs"') == 1


def test_a_busy_loop_lets_a_thread_such_as_the_span_exporter_work():
    async def count(number):
        return number + 1

    def export():
        started.wait()
        for _ in range(50):
            time.sleep(0.0001)  # each return from here needs the interpreter's lock

    async def has_exported(loop):
        started.set()
        return not exporter.is_alive()

    started, exporter = threading.Event(), threading.Thread(target=export)
    exporter.start()
    result = LoopAgent(count, until=has_exported, max_iterations=500_000).run_sync(0)
    exporter.join()
    assert result.stop_reason == "conditional"
