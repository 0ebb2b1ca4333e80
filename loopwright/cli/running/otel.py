"""Exporting spans and metrics when the standard OTEL_* variables ask for it."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

from loopwright.cli.output.terminal import Terminal, one_line
from loopwright.core.base.extras import install_command
from loopwright.core.execution.telemetry import configured_provider

_QUEUED_SPANS = 100_000
"""A fast loop makes spans faster than they are sent, and the SDK's own queue drops those past 2,048."""


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()


class _Troubles(logging.Handler):
    """Reports the exporters' first trouble in one line. They repeat it for every attempt."""

    def __init__(self, terminal: Terminal) -> None:
        super().__init__(logging.WARNING)
        self._terminal = terminal
        self._reported = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self._reported:
            self._reported = True
            self._terminal.say(f"warning: OpenTelemetry: {one_line(record.getMessage(), 300)}", "yellow")


@contextlib.contextmanager
def exporting(terminal: Terminal) -> Iterator[None]:
    """Export for as long as the block lasts, and send the rest at its end. Trouble with this never fails a run."""
    with contextlib.ExitStack() as stack:
        logger, troubles = logging.getLogger("opentelemetry"), _Troubles(terminal)
        logger.addHandler(troubles)
        stack.callback(logger.removeHandler, troubles)
        for signal, install in (("traces", _export_spans), ("metrics", _export_metrics)):
            try:
                if _is_wanted(signal.upper()) and (provider := install()):
                    stack.callback(provider.shutdown)
            except ImportError:
                cure = f"the `otlp` extra is not installed. Install it with: {install_command('otlp')}"
                terminal.say(f"warning: {signal} are not exported: {cure}", "yellow")
            except ValueError as error:
                terminal.say(f"warning: {signal} are not exported: {error}", "yellow")
        yield


def _is_wanted(signal: str) -> bool:
    has_endpoint = _setting("EXPORTER_OTLP_ENDPOINT") or _setting(f"EXPORTER_OTLP_{signal}_ENDPOINT")
    exporter = _setting(f"{signal}_EXPORTER") or ("otlp" if has_endpoint else "none")
    if exporter == "none" or _setting("SDK_DISABLED") == "true":
        return False
    if "otlp" not in exporter.replace(" ", "").split(","):
        raise ValueError(f"OTEL_{signal}_EXPORTER is {exporter!r}, and the command exports only to `otlp`")
    protocol = _setting(f"EXPORTER_OTLP_{signal}_PROTOCOL") or _setting("EXPORTER_OTLP_PROTOCOL")
    if protocol not in ("", "http/protobuf"):
        raise ValueError(f"the protocol is {protocol!r}. Use http/protobuf, which collectors take on port 4318")
    return True


def _resource() -> Any:
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource

    resource = Resource.create()
    is_named = not str(resource.attributes.get(SERVICE_NAME)).startswith("unknown_service")
    return resource if is_named else resource.merge(Resource({SERVICE_NAME: "loopwright"}))


def _export_spans() -> Any:
    if configured_provider("trace", "get_tracer_provider"):
        return None  # the workflow's own code set one up
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    queue = None if _setting("BSP_MAX_QUEUE_SIZE") else _QUEUED_SPANS
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=queue))
    trace.set_tracer_provider(provider)
    return provider


def _export_metrics() -> Any:
    if configured_provider("metrics", "get_meter_provider"):
        return None
    from opentelemetry import metrics
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    reader = PeriodicExportingMetricReader(OTLPMetricExporter())
    provider = MeterProvider([reader], resource=_resource(), shutdown_on_exit=False)
    metrics.set_meter_provider(provider)
    return provider
