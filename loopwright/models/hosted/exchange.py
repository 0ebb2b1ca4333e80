"""One streamed request to a model of Pydantic AI's."""

from __future__ import annotations

import dataclasses
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx2
from pydantic_ai import direct, exceptions, models
from pydantic_ai import messages as pai
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from loopwright.core.base.errors import UsageError
from loopwright.core.base.messages import Message, ToolCall
from loopwright.core.base.model import (
    ContextOverflow,
    Delta,
    FinishReason,
    MediaRefused,
    ModelError,
    ModelRequest,
    ModelResponse,
    OutOfCredit,
)
from loopwright.core.base.usage import Usage
from loopwright.core.runtime import engine
from loopwright.models.chat.calls import rejected_call
from loopwright.models.chat.reading import Refused
from loopwright.models.failures import innermost_error, refusal
from loopwright.models.hosted.history import to_history, to_message
from loopwright.models.http_model import Exchange
from loopwright.models.providers import Target
from loopwright.models.schemas import can_be_closed, portable_tool_schema, with_schema
from loopwright.models.transport import network_error
from loopwright.models.wire import Origin, arguments_of, sendable

# Trimming a history or changing instructions is what `memory` and `prepare_step` are for, and the request recovers.
warnings.filterwarnings("ignore", ".* rejected a replayed thinking block", append=True)

_BAD_SETUP = re.compile("Credential|Configuration|ParamValidation")
"""In the names of what the SDKs of AWS and Google raise before they send anything."""
_ABOUT_MEDIA = re.compile(r"image|document|\bpdf|binary ?content|media type", re.IGNORECASE)


async def stream(target: Target, model: models.Model, request: ModelRequest, settings: dict[str, Any]) -> Exchange:
    """Make one attempt at `request` for `target`. `settings` are in Pydantic AI's terms, and beat the request's own."""
    origin = Origin(model.system, target.endpoint.public_url)
    portable = {"temperature": request.temperature, "max_tokens": request.max_tokens, "thinking": request.thinking}
    chosen: Any = {name: value for name, value in portable.items() if value is not None} | settings
    if request.tools and request.tool_choice == "none":
        chosen.setdefault("tool_choice", "none")
    parameters = _parameters(model, request)
    calls: dict[int, Delta] = {}
    try:
        history = model.prepare_messages(to_history(request.messages, origin, model.base_url), parameters)
        # The call has a span already, and a second would count its tokens twice.
        async with direct.model_request_stream(
            model, history, model_settings=chosen, model_request_parameters=parameters, instrument=False
        ) as events:
            counted = 0
            try:
                async for event in events:
                    for delta in _deltas(event, calls):
                        counted = events.usage.input_tokens
                        yield delta
            except GeneratorExit:
                await _abandon(events)
                raise
            reply = events.get()
        response = _response(reply, origin, ends_with_usage=reply.usage.input_tokens > counted == 0)
    except exceptions.UserError as error:
        is_about_media = any(message.media for message in request.messages) and _ABOUT_MEDIA.search(str(error))
        problem = target.endpoint.redact(f"{target.identity} cannot take this request: {error}")
        raise (MediaRefused if is_about_media else UsageError)(problem) from None
    except UsageError:
        raise
    except Exception as error:
        if (call := rejected_call(innermost_error(getattr(error, "body", None)))) is None:
            raise target.named(_failure(target, request, error)) from None
        yield Delta("arguments", call.arguments, len(calls), call.name)
        response = ModelResponse(Message("assistant", (call,)), "tool_calls")
    yield response


async def _abandon(stream: models.StreamedResponse) -> None:
    """Close the connection and read on, which ends the stream's generators. Left to the collector, trio warns."""
    with engine.CancelScope(shield=True), suppress(Exception):
        await stream.cancel()
        async for _ in stream:
            pass


def _profile(model: models.Model) -> Any:
    """What is known of `model`. One that only chooses among others has no profile."""
    try:
        return model.profile
    except NotImplementedError:
        return {}


def _parameters(model: models.Model, request: ModelRequest) -> models.ModelRequestParameters:
    # Strict mode would make a tool's optional arguments required.
    tools = [
        ToolDefinition(
            name=tool.name,
            description=tool.description,
            parameters_json_schema=portable_tool_schema(tool.parameters),
            strict=False,
        )
        for tool in request.tools
    ]
    parameters, instructions = models.ModelRequestParameters(function_tools=tools), request.instructions
    if (schema := request.output_schema) is not None:
        # Anthropic enforces only closed schemas, under which a free-form object could only ever be empty.
        can_enforce = model.system != "anthropic" or can_be_closed(schema)
        if can_enforce and _profile(model).get("supports_json_schema_output"):
            parameters.output_mode, parameters.output_object = "native", OutputObjectDefinition(schema, name="output")
        else:
            instructions = with_schema(instructions, schema)
    parameters.instruction_parts = [pai.InstructionPart(sendable(instructions))] if instructions.strip() else []
    return parameters


def _deltas(event: pai.ModelResponseStreamEvent, calls: dict[int, Delta]) -> Iterator[Delta]:
    """The fragment in `event`. `calls` keeps each call's number and name, by its place among the parts."""
    match event:
        case pai.PartStartEvent(part=pai.TextPart(content=text)) if text:
            yield Delta("text", text)
        case pai.PartDeltaEvent(delta=pai.TextPartDelta(content_delta=text)) if text:
            yield Delta("text", text)
        case pai.PartStartEvent(part=pai.ThinkingPart(content=thought)) if thought:
            yield Delta("thinking", thought)
        case pai.PartDeltaEvent(delta=pai.ThinkingPartDelta(content_delta=more)) if more:
            yield Delta("thinking", more)
        case pai.PartStartEvent(index=index, part=pai.ToolCallPart() as call) if index not in calls:
            calls[index] = Delta("arguments", arguments_of(call.args or None), len(calls), call.tool_name)
            yield calls[index]
        case pai.PartDeltaEvent(index=index, delta=pai.ToolCallPartDelta(args_delta=args)) if args and index in calls:
            yield dataclasses.replace(calls[index], text=arguments_of(args))


def _response(reply: pai.ModelResponse, origin: Origin, *, ends_with_usage: bool) -> ModelResponse:
    message, details = to_message(reply, origin), reply.provider_details or {}
    label = details.get("finish_reason")
    reason: FinishReason
    if reply.finish_reason in ("length", "content_filter"):
        reason = reply.finish_reason
    elif reply.finish_reason == "error" or reply.state == "suspended" or label == "OTHER":  # Gemini's, for a halt
        raise ModelError(f"gave up on its reply: {label or reply.state}", retryable=True)
    elif not _is_whole(reply, label, ends_with_usage):
        raise ModelError("closed the stream with no finish reason, so its reply is not whole.", retryable=True)
    elif message.calls:
        reason, message = "tool_calls", Message("assistant", tuple(map(_blank_as_empty_object, message.parts)))
    else:
        reason = "unknown" if label and not reply.finish_reason else "stop"
    used = reply.usage
    usage = Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens)
    cost = None if used.cost is None else float(used.cost)
    return ModelResponse(
        message, reason, usage if usage.input_tokens else None, reply.model_name, reply.provider_response_id, cost
    )


def _is_whole(reply: pai.ModelResponse, label: object, ends_with_usage: bool) -> bool:
    """Whether the provider ended the reply. Pydantic AI makes up a `finish_reason` for a stream that only stops."""
    if reply.provider_name == "groq" and reply.tool_calls and reply.tool_calls[-1].tool_call_id.startswith("pyd_ai_"):
        return True  # Groq's own calls have ids. This one is from the `tool_use_failed` error that ended the stream.
    is_local = reply.provider_url is None  # A model that runs in this process cannot be cut off.
    return reply.state == "complete" and bool(label or is_local or (reply.finish_reason and ends_with_usage))


def _blank_as_empty_object(part: Any) -> Any:
    is_blank = isinstance(part, ToolCall) and not part.arguments.strip()
    return dataclasses.replace(part, arguments="{}") if is_blank else part


def _failure(target: Target, request: ModelRequest, error: BaseException) -> ModelError:
    """`error` in our terms."""
    if isinstance(error, exceptions.FallbackExceptionGroup):
        return _failure(target, request, error.exceptions[-1])
    cause: BaseException | None = error
    while cause is not None:  # the SDKs wrap what the HTTP client raises
        if isinstance(cause, ModelError):
            return cause
        if isinstance(cause, Refused):
            return refusal(target, request, cause.error, cause.status)
        if isinstance(cause, httpx2.RequestError):
            return network_error(cause, target)
        cause = cause.__cause__
    if _BAD_SETUP.search(type(error).__name__):
        return ModelError(f"cannot be called: {error}")
    if not isinstance(error, exceptions.ModelAPIError):
        return ModelError(f"sent a reply that cannot be read ({type(error).__name__}: {error})", retryable=True)
    body = error.body or {"message": error.message, "code": error.provider_error_code}
    if isinstance(body, dict) and isinstance(from_aws := body.get("Error"), dict):  # The rest is HTTP headers.
        body = {"message": from_aws.get("Message"), "code": from_aws.get("Code")}
    status = None if error.in_stream else getattr(error, "status_code", None)
    refused = refusal(target, request, body, status, getattr(error, "headers", None))
    # Pydantic AI knows more providers' ways of saying these.
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return ContextOverflow(str(refused))
    if isinstance(error, exceptions.ModelQuotaExceededError) and refused.retry_after is None:
        return OutOfCredit(str(refused))
    return refused
