"""Spans and metrics, through the application's providers. Every OpenTelemetry name is in this module."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from loopwright.core.base.interrupts import Fatal, StepFailed, type_name
from loopwright.core.base.media import Media
from loopwright.core.base.messages import Message, Text, Thinking, ToolCall, ToolResult
from loopwright.core.runtime import engine
from loopwright.core.values.conversion import JsonConverter

if TYPE_CHECKING:
    from loopwright.core.base.model import Model, ModelRequest, ModelResponse
    from loopwright.core.base.usage import Usage

_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "openai-responses": "openai",
    "xai": "x_ai",
}
"""The providers that the conventions know by another name."""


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
    provider = _PROVIDER_NAMES.get(model.provider, model.provider)
    return {"gen_ai.operation.name": "chat", "gen_ai.provider.name": provider, "gen_ai.request.model": model.name}


def configured_provider(signal: str, getter: str) -> Any:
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
            named = failure.error_type if isinstance(failure, StepFailed) else type_name(failure)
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
        if tracers := configured_provider("trace", "get_tracer_provider"):
            from opentelemetry import context, trace

            self.context, self.trace = context, trace
            self.tracer = tracers.get_tracer("loopwright")
        meters = configured_provider("metrics", "get_meter_provider")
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

    def iteration(self, loop: str, number: int) -> AbstractContextManager[object]:
        """The span and the duration of one iteration."""
        span: AbstractContextManager[object] = nullcontext()
        if self.tracer is not None:
            attributes = {"loopwright.iteration": number, "loopwright.run_id": self._run_id}
            span = Span(self, self.tracer.start_span(f"iteration {loop}", attributes=attributes))
        return self._timed(loop, span) if self.metered else span

    @contextmanager
    def _timed(self, loop: str, span: AbstractContextManager[object]) -> Iterator[None]:
        started = engine.now()
        try:
            with span:
                yield
        finally:
            self.iteration_took(loop, engine.now() - started)

    def iteration_took(self, loop: str, seconds: float) -> None:
        self._iteration_time.record(seconds, {"loopwright.loop": loop})

    def loop_ended(self, iterations: int, stop_reason: str, evidence: dict[str, Any]) -> None:
        if self.tracer:
            attributes: Any = {"loopwright.iterations": iterations, "loopwright.stop_reason": stop_reason}
            if evidence:
                attributes["loopwright.evidence"] = json.dumps(evidence)
            self.trace.get_current_span().set_attributes(attributes)

    def evidence_changed(self, iteration: int, evidence: dict[str, Any]) -> None:
        """An event, since a sample's own span has ended by the time that it is counted."""
        if evidence:
            attributes: Any = {"loopwright.iteration": iteration, "loopwright.evidence": json.dumps(evidence)}
            self.trace.get_current_span().add_event("evidence", attributes)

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
            span.update_name(chat_span(model).name)  # a fallback may have answered
            facts = {
                **_chat_attributes(model),
                **{f"gen_ai.usage.{kind}_tokens": count for kind, count in tokens.items()},
                "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens if tokens else None,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens if tokens else None,
                "gen_ai.response.finish_reasons": [response.finish_reason],
                "gen_ai.response.model": response.model,
                "gen_ai.response.id": response.id,
                "loopwright.reported_usd": response.cost,
            }
            span.set_attributes({name: fact for name, fact in facts.items() if fact is not None})
            if _captures_content():
                span.set_attributes({name: _json(part) for name, part in _content(request, response).items() if part})

    def capture_tool(self, what: Literal["arguments", "result"], value: Any) -> None:
        if self.tracer and _captures_content():
            text = value if isinstance(value, str) else _json(value)
            self.trace.get_current_span().set_attribute(f"gen_ai.tool.call.{what}", text)


def _captures_content() -> bool:
    setting = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    return setting.lower() in ("true", "span_only", "span_and_event")


def _content(request: ModelRequest, response: ModelResponse) -> dict[str, Any]:
    reason = "tool_call" if response.finish_reason == "tool_calls" else response.finish_reason
    return {
        "gen_ai.system_instructions": request.instructions and [{"type": "text", "content": request.instructions}],
        "gen_ai.tool.definitions": [
            {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in request.tools
        ],
        "gen_ai.input.messages": [_message(message) for message in request.messages],
        "gen_ai.output.messages": [{**_message(response.message), "finish_reason": reason}],
    }


def _message(message: Message) -> dict[str, Any]:
    parts: list[Any] = []
    for part in message.parts:
        match part:
            case Text(text) | Thinking(text):
                kind = "text" if isinstance(part, Text) else "reasoning"
                parts += [{"type": kind, "content": text}] if text else []
            case ToolCall():
                parts.append({"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments})
            case ToolResult():
                parts += [{"type": "tool_call_response", "id": part.call_id, "response": part.content}, *part.media]
            case _:
                parts.append(part)
    return {"role": message.role, "parts": parts}


class _SpanConverter(JsonConverter):
    def _medium(self, media: Media) -> Any:
        return {"type": "media", "mime_type": media.media_type, "size": len(media.data), "sha256": media.digest}


def _json(value: Any) -> str:
    return _SpanConverter(gaps=[]).json(value, None)
