"""Spans and metrics, through the application's providers. Every OpenTelemetry name is in this module."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from loopwright.core.signals import Fatal, StepFailed

if TYPE_CHECKING:
    from loopwright.core.model import Model, ModelRequest, ModelResponse
    from loopwright.core.usage import Usage


class SpanSpec(NamedTuple):
    """What an agent's span is called and says."""

    name: str
    attributes: dict[str, Any]
    client: bool = False


def workflow_span(name: str) -> SpanSpec:
    """The span of a composite."""
    return SpanSpec(
        f"invoke_workflow {name}", {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": name}
    )


def agent_span(name: str) -> SpanSpec:
    """The span of a function, a question or an LLM agent."""
    return SpanSpec(f"invoke_agent {name}", {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name})


def chat_span(model: Model) -> SpanSpec:
    """The span of a model call."""
    return SpanSpec(f"chat {model.name}", _chat_attributes(model), client=True)


def tool_span(name: str, call_id: str) -> SpanSpec:
    """The span of a tool call."""
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}
    return SpanSpec(f"execute_tool {name}", attributes)


def _chat_attributes(model: Model) -> dict[str, Any]:
    return {"gen_ai.operation.name": "chat", "gen_ai.provider.name": model.provider, "gen_ai.request.model": model.name}


def _provider(signal: str, getter: str) -> Any:
    """The application's provider, if it set one. It cannot have without importing the module."""
    module = sys.modules.get(f"opentelemetry.{signal}")
    provider = module and getattr(module, getter)()
    is_placeholder = type(provider).__name__.lstrip("_").startswith(("Proxy", "NoOp"))
    return None if is_placeholder else provider


class Span:
    """A current span. Only a failure marks it as an error: a pause, an exit or a stop does not."""

    __slots__ = ("_telemetry", "_token", "span")

    def __init__(self, telemetry: Telemetry, span: Any) -> None:
        self._telemetry = telemetry
        self.span = span

    def __enter__(self) -> Span:
        self._token = self._telemetry.context.attach(self._telemetry.trace.set_span_in_context(self.span))
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        failure = error.failure if isinstance(error, Fatal) else error
        if isinstance(failure, Exception):
            named = failure.error_type if isinstance(failure, StepFailed) else type(failure).__name__
            self.span.set_attribute("error.type", named)
            self.span.set_status(self._telemetry.trace.StatusCode.ERROR, str(failure))
            self.span.record_exception(failure.__cause__ or failure)
        self._telemetry.context.detach(self._token)
        self.span.end()


class Telemetry:
    """One run's tracer and instruments. Without providers, `tracer` is None and `metered` is false."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self.tracer: Any = None
        self.first_span: list[str] | None = None
        """The trace and span ids of the run's first span: before it starts, those of the run that is resumed."""
        self._started = False
        if tracers := _provider("trace", "get_tracer_provider"):
            from opentelemetry import context, trace

            self.context, self.trace = context, trace
            self.tracer = tracers.get_tracer("loopwright")
        meters = _provider("metrics", "get_meter_provider")
        self.metered = meters is not None
        if meters:
            meter = meters.get_meter("loopwright")
            self._iteration_time = meter.create_histogram(
                "loopwright.iteration.duration",
                "s",
                "Time of one iteration",
                explicit_bucket_boundaries_advisory=[10.0**power for power in range(-5, 4)],
            )
            self._errors = meter.create_counter("loopwright.errors", "{error}", "Failures of steps, handled or not")
            self._tokens = meter.create_histogram("gen_ai.client.token.usage", "{token}", "Tokens of one model call")

    def span(self, spec: SpanSpec, path: str) -> Span:
        links = []
        if not self._started and self.first_span:
            trace_id, span_id = (int(part, 16) for part in self.first_span)
            links.append(self.trace.Link(self.trace.SpanContext(trace_id, span_id, is_remote=True)))
        span = self.tracer.start_span(
            spec.name,
            kind=self.trace.SpanKind.CLIENT if spec.client else self.trace.SpanKind.INTERNAL,
            attributes={**spec.attributes, "loopwright.run_id": self._run_id, "loopwright.path": path},
            links=links,
        )
        if not self._started:
            self._started = True
            self.first_span = [f"{span.get_span_context().trace_id:x}", f"{span.get_span_context().span_id:x}"]
        return Span(self, span)

    def iteration_span(self, loop: str, number: int) -> Span:
        attributes = {"loopwright.iteration": number, "loopwright.run_id": self._run_id}
        return Span(self, self.tracer.start_span(f"iteration {loop}", attributes=attributes))

    def iteration_took(self, loop: str, seconds: float) -> None:
        self._iteration_time.record(seconds, {"loopwright.loop": loop})

    def loop_ended(self, iterations: int, stop_reason: str) -> None:
        if self.tracer:
            attributes: Any = {"loopwright.iterations": iterations, "loopwright.stop_reason": stop_reason}
            self.trace.get_current_span().set_attributes(attributes)

    def step_failed(self, agent: str, error_type: str) -> None:
        if self.metered:
            self._errors.add(1, {"loopwright.agent": agent, "error.type": error_type})

    def model_replied(self, model: Model, request: ModelRequest, response: ModelResponse, usage: Usage) -> None:
        tokens = {} if usage.estimated_calls else {"input": usage.input_tokens, "output": usage.output_tokens}
        if self.metered:
            for kind, count in tokens.items():
                self._tokens.record(count, {**_chat_attributes(model), "gen_ai.token.type": kind})
        if self.tracer:
            span = self.trace.get_current_span()
            span.set_attribute("gen_ai.response.finish_reasons", [response.finish_reason])
            span.set_attributes({f"gen_ai.usage.{kind}_tokens": count for kind, count in tokens.items()})
            if os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() in _CAPTURE:
                span.set_attribute("gen_ai.input.messages", _messages_json(request.messages))
                span.set_attribute("gen_ai.output.messages", _messages_json([response.message]))


_CAPTURE = ("true", "span_only", "span_and_event")


def _messages_json(messages: Any) -> str:
    import json

    def parts(message: Any) -> list[dict[str, Any]]:
        return [
            *([{"type": "reasoning", "content": message.thinking}] if message.thinking else []),
            *([{"type": "text", "content": message.text}] if message.text else []),
            *({"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls),
            *({"type": "tool_call_response", "id": r.call_id, "response": r.content} for r in message.results),
        ]

    return json.dumps([{"role": message.role, "parts": parts(message)} for message in messages], ensure_ascii=False)
