"""One trace for a run, whichever workers its parts ran on and however often its workflow was replayed."""

from __future__ import annotations

import contextlib
import copy
import random
from collections.abc import Iterator
from typing import Any

from opentelemetry import context
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from temporalio import workflow

from loopwright.core.execution.telemetry import Telemetry

_PROPAGATOR = TraceContextTextMapPropagator()


def carrier() -> dict[str, str]:
    """The current span, for another process to go on from."""
    headers: dict[str, str] = {}
    _PROPAGATOR.inject(headers)
    return headers


@contextlib.contextmanager
def continuing(headers: dict[str, str]) -> Iterator[None]:
    """Within the block, the span that `carrier` gave is the current one."""
    token = context.attach(_PROPAGATOR.extract(headers))
    try:
        yield
    finally:
        context.detach(token)


class _Ids(IdGenerator):
    """The same on a replay, so a span that one worker began and another ended keeps its children."""

    def __init__(self) -> None:
        self._trace = random.Random(workflow.info().first_execution_run_id).getrandbits(128)
        self._spans = random.Random(workflow.info().run_id)

    def generate_trace_id(self) -> int:
        return self._trace

    def generate_span_id(self) -> int:
        return self._spans.getrandbits(64)


class _Live(SpanProcessor):
    """Passes a span on only when it ends for the first time."""

    def __init__(self, processor: SpanProcessor) -> None:
        self._processor = processor

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        self._processor.on_start(span, parent_context)

    def on_end(self, span: Any) -> None:
        if workflow.in_workflow() and not workflow.unsafe.is_replaying():
            self._processor.on_end(span)


class _Tracer:
    def __init__(self, tracer: Any) -> None:
        self._tracer = copy.copy(tracer)
        self._tracer.id_generator, self._tracer.span_processor = _Ids(), _Live(tracer.span_processor)

    def start_span(self, name: str, **options: Any) -> Any:
        started = workflow.time_ns() if workflow.unsafe.is_replaying() else None
        return self._tracer.start_span(name, start_time=started, **options)


class WorkflowTelemetry(Telemetry):
    """Telemetry in workflow code. A replay reports nothing a second time."""

    def __init__(self, run_id: str) -> None:
        super().__init__(run_id)
        self.tracer = _Tracer(self.tracer) if hasattr(self.tracer, "span_processor") else None

    def iteration_took(self, loop: str, seconds: float) -> None:
        if not workflow.unsafe.is_replaying():
            super().iteration_took(loop, seconds)

    def step_failed(self, agent: str, error_type: str) -> None:
        if not workflow.unsafe.is_replaying():
            super().step_failed(agent, error_type)
