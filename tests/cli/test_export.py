import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.command import in_child, write


@pytest.fixture
def receiver():
    """An OTLP/HTTP receiver on loopback. `bodies` has what it was sent, by path."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200 if self.path.startswith("/v1/") else 404)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.url = defaultdict(list), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_every_span_and_the_metrics_reach_a_receiver(receiver, folder):
    write(folder, {"w.yaml": "{name: long, type: loop, input: 0, body: 'steps.py:add', max_iterations: 5000}"})
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "NO_PROXY": "127.0.0.1"}
    assert in_child("run", "w.yaml", "--no-store", "-q", env=env) == (0, "5000\n", "")
    traces = [
        r for body in receiver.bodies["/v1/traces"] for r in ExportTraceServiceRequest.FromString(body).resource_spans
    ]
    spans = [span for resource in traces for scope in resource.scope_spans for span in scope.spans]
    [root] = [span for span in spans if span.name == "invoke_workflow long"]
    assert [span.parent_span_id for span in spans if span.name == "iteration long"] == [root.span_id] * 5000
    assert {a.key: a.value.string_value for a in traces[0].resource.attributes}["service.name"] == "loopwright"
    [resource] = ExportMetricsServiceRequest.FromString(receiver.bodies["/v1/metrics"][-1]).resource_metrics
    timings = [metric for scope in resource.scope_metrics for metric in scope.metrics if "duration" in metric.name]
    assert 5000 in [point.count for metric in timings for point in metric.histogram.data_points]


@pytest.mark.slow
def test_a_refusing_receiver_costs_one_warning_and_only_the_chosen_signal_is_sent(receiver):
    env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{receiver.url}/wrong", "NO_PROXY": "127.0.0.1"}
    code, out, err = in_child("run", "count.yaml", "-q", env=env)
    assert (code, out, list(receiver.bodies)) == (0, "6\n", ["/wrong"])
    [warning] = err.splitlines()
    assert warning.startswith("warning: OpenTelemetry: ")


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({}, "opentelemetry-exporter-otlp-proto-http>="),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "Use http/protobuf"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "exports only to `otlp`"),
        ({"OTEL_SDK_DISABLED": "true"}, ""),
        ({"OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "none"}, ""),
    ],
)
def test_without_the_extra_the_run_goes_on_and_says_why_nothing_is_sent(
    loopwright, receiver, monkeypatch, env, message
):
    for exporter in ("trace_exporter", "metric_exporter"):
        monkeypatch.setitem(sys.modules, f"opentelemetry.exporter.otlp.proto.http.{exporter}", None)
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", None)  # other tests may have set one
    for name, value in {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, **env}.items():
        monkeypatch.setenv(name, value)
    code, out, err = loopwright("run", "count.yaml", "-q")
    assert (code, out, receiver.bodies) == (0, "6\n", {})
    assert message in err if message else not err
