"""The one recorded model call, which agents and judges share. It is the only layer that retries a request."""

from __future__ import annotations

import dataclasses
import itertools
import logging
import random
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ClassVar

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base import events
from loopwright.core.base.interrupts import Reason, StepFailed
from loopwright.core.base.messages import Message
from loopwright.core.base.model import (
    Delta,
    MediaRefused,
    Model,
    ModelError,
    ModelLike,
    ModelRequest,
    ModelResponse,
    longest_reply,
)
from loopwright.core.base.usage import Usage, UsageEstimate, priced
from loopwright.core.execution import telemetry
from loopwright.core.execution.model_call import ModelCall, model_for
from loopwright.core.runtime import engine
from loopwright.core.values.copying import MISSING
from loopwright.models.estimate import BYTES_PER_TOKEN, RunningCount, message_tokens, request_tokens, tokens_in
from loopwright.models.media_types import for_model, without_tool_media
from loopwright.models.prompts import SessionView, record_prompt
from loopwright.models.resolve import resolve_model

_LONGEST_WAIT = 120.0


class ModelUnavailable(ModelError):
    """A request still failed after its retries."""


class BadReply(ModelError):
    """A reply arrived, but cannot be used."""


class Ask:
    """The input of a model call. `check` raises `ValueError` on a reply that must not count as a success."""

    __slots__ = ("check", "choice", "count", "request", "session")
    _is_plumbing = True

    def __init__(
        self,
        model: ModelLike | None,
        request: ModelRequest,
        check: Callable[[ModelResponse], Any] | None = None,
        session: SessionView | None = None,
        count: RunningCount | None = None,
    ) -> None:
        self.choice = model
        self.request = request
        self.check = check
        self.session = session
        self.count = count

    def model(self, ctx: Context) -> Model:
        """The model, looked up only when it is needed, so a replay needs no key."""
        return model_for(ctx, self.choice, resolve_model)


class ModelLeaf(BaseAgent, listed=False):
    """Turns an `Ask` into a `ModelResponse`, and counts what it cost."""

    type: ClassVar[str] = "model"
    leaf: ClassVar[bool] = True
    _is_internal: ClassVar[bool] = True

    async def execute(self, input: Ask, ctx: Context) -> ModelResponse:
        model = input.model(ctx)
        listener = Listener(ctx, model, input.request, input.session)
        request = listener.prepare(input.request)
        ctx.set_partial(listener.text)
        response = await _respond(model, request, listener)
        tokens = response.usage or listener.estimated(message_tokens(response.message))
        listener.charge(tokens, 1, response.cost)
        if (observer := listener.call.telemetry).tracer is not None or observer.metered:
            observer.model_replied(listener.model, request, response, tokens)
        if input.check is not None:
            try:
                input.check(response)
            except ValueError as error:
                ctx.set_partial(None)
                raise BadReply(f"the reply was refused: {error}. It was: {response.message.text[:500]!r}") from None
        return ModelResponse(response.message, response.finish_reason)  # the usage is recorded beside it

    def _span(self, ctx: Context, input: Ask) -> telemetry.SpanSpec:
        return telemetry.chat_span(input.model(ctx))

    def _estimate(self, input: Ask, ctx: Context) -> UsageEstimate:
        model, request = input.model(ctx), input.request
        sent = request_tokens(request, input.count)
        least = Usage(sent, 0, model_calls=1)
        most = Usage(sent * BYTES_PER_TOKEN, longest_reply(request), model_calls=1)  # a token may be one byte
        return UsageEstimate(priced(least, model.price(least)), priced(most, model.price(most)))

    def _cache_key(self, input: Ask, ctx: Context) -> Any:
        request = dataclasses.replace(input.request, messages=list(input.request.messages))
        return input.model(ctx).identity, self.version, request


def model_call(**options: Any) -> BaseAgent:
    """The leaf that makes a model call, with any of the options that every agent has."""
    return ModelLeaf(**options)


async def _respond(model: Model, request: ModelRequest, listener: Listener) -> ModelResponse:
    """The model's reply, after as many retries as it allows."""
    outer = current_listener.get()
    current_listener.set(listener)
    try:
        for attempt in itertools.count(1):
            try:
                response = await model.respond(request, listener.hear)
                break
            except BaseException as error:
                if isinstance(error, MediaRefused) and (plain := without_tool_media(request)) is not request:
                    listener.record(request := plain)
                    notice = f"The model is told that it cannot see what a tool returned. {error}"
                    await listener.call.warn(Reason("media", notice))
                    continue
                if (wait := _wait_before_retry(model, attempt, error)) is None:
                    listener.charge_unfinished(calls=1)
                    if isinstance(error, ModelError) and error.retryable:
                        raise ModelUnavailable(f"{error} (tried {attempt} time{'s' * (attempt > 1)})") from error
                    raise
                await listener.start_again(error, wait)
                await engine.sleep(wait)
    finally:
        current_listener.set(outer)
    return response


def _wait_before_retry(model: Model, attempt: int, error: BaseException) -> float | None:
    if not isinstance(error, ModelError) or not error.retryable or attempt > model.retries:
        return None
    if error.retry_after is not None:
        return error.retry_after if error.retry_after <= _LONGEST_WAIT else None
    # The jitter keeps parallel branches that were refused together from coming back together.
    return float(min(model.retry_delay * 2 ** (attempt - 1), _LONGEST_WAIT) * random.uniform(0.75, 1.0))


def require_whole(response: ModelResponse) -> None:
    """Raise `ValueError` unless the model finished what it was saying."""
    if response.finish_reason == "length":
        raise ValueError("it was cut off at the output limit (raise `max_tokens`, or ask for less)")
    if response.finish_reason == "content_filter":
        raise ValueError("the provider's content filter stopped it")


async def ask_until_valid(
    ctx: Context, leaf: BaseAgent, ask: Ask, retries: int, retry_on: Callable[[StepFailed], bool]
) -> ModelResponse:
    """Make a call, and again when it fails in a way that `retry_on` accepts, telling the model of a bad reply."""
    request = ask.request
    for attempt in itertools.count():
        try:
            response: ModelResponse = await ctx.call(leaf, Ask(ask.choice, request, ask.check), key=attempt or None)
            break
        except StepFailed as failure:
            if attempt == retries or not retry_on(failure):
                raise
            if is_bad_reply(failure):
                complaint = Message.user(f"You answered once, and {failure.message}\nAnswer again.")
                request = dataclasses.replace(request, messages=[*ask.request.messages, complaint])
    return response


def is_bad_reply(failure: StepFailed) -> bool:
    """Whether a call failed because its reply was refused."""
    return failure.error_type == BadReply.__name__


class Listener:
    """Passes a reply's fragments on as events, keeps them in case it is cut off, and counts what it cost."""

    __slots__ = ("_attempt", "_fragments", "_noted", "_request", "_session", "call", "ctx", "model")

    def __init__(self, ctx: Context, model: Model, request: ModelRequest, session: SessionView | None) -> None:
        self.ctx, self.call = ctx, ModelCall(ctx)
        self.model = model
        """The model that is answering. One that chooses among others sets it."""
        self._request, self._session = request, session
        self._noted: tuple[Model, ModelRequest] | None = None
        self._fragments: list[Delta] = []
        self._attempt = 1

    def prepare(self, request: ModelRequest) -> ModelRequest:
        """`request` as the answering model is sent it, which is recorded as the call's prompt."""
        try:
            self._request = request = for_model(request, self.model)
        finally:
            self.record(request)
        return request

    def record(self, request: ModelRequest) -> None:
        """Keep `request` as the call's prompt, in place of any earlier one."""
        noted, log = self._noted, self.call.prompts
        if log is None or (noted is not None and noted[0] is self.model and noted[1] is request):
            return
        self._noted = self.model, request
        try:
            record_prompt(log, self.model.identity, request, self._session)
        except Exception:  # a request need not be storable, and a note is not worth a run
            logging.getLogger("loopwright").debug("the prompt of %s cannot be stored", self.ctx.path, exc_info=True)
            log.set_prompt([])

    async def hear(self, delta: Delta) -> None:
        """Take in one fragment."""
        self._fragments.append(delta)
        if not self.call.is_heard:
            return
        call, path = self.call, self.ctx.path
        if delta.kind == "arguments":
            await call.emit(events.ToolCallUpdate(path, delta.index, delta.name, "arguments", delta.text))
        else:
            await call.emit((events.TextDelta if delta.kind == "text" else events.ThinkingDelta)(path, delta.text))

    def text(self) -> Any:
        """The reply's text so far, or `MISSING`."""
        return "".join([delta.text for delta in self._fragments if delta.kind == "text"]) or MISSING

    async def start_again(self, error: BaseException, wait: float) -> None:
        """Pay for the reply that `error` cut off, and tell readers to discard it."""
        self.charge_unfinished()
        self._fragments.clear()
        self._attempt += 1
        await self.call.emit(events.Retrying(self.ctx.path, self._attempt, wait, str(error)))
        await self.call.pass_guards_again()

    def charge_unfinished(self, calls: int = 0) -> None:
        """Count what a reply that began and did not end probably cost."""
        if self._fragments:
            self.charge(self.estimated(tokens_in("".join([delta.text for delta in self._fragments]))), calls)
        elif calls:
            self.charge(Usage(), calls, cost=0.0)

    def estimated(self, output_tokens: int) -> Usage:
        """The tokens of a call that its provider did not count."""
        return Usage(request_tokens(self._request), output_tokens, estimated_calls=1)

    def charge(self, tokens: Usage, calls: int, cost: float | None = None) -> None:
        """Count `tokens` against the answering model, at the `cost` that its provider reported or else its price."""
        model = self.model
        counts = tokens.input_tokens, tokens.output_tokens, tokens.cached_tokens, tokens.cache_write_tokens
        usage = Usage(*counts, model.price(tokens) if cost is None else cost, calls, 0, tokens.estimated_calls)
        self.call.charge(usage, model)


current_listener: ContextVar[Listener | None] = ContextVar("loopwright_listener", default=None)
"""The call that a model is answering. It reaches a model through any that wrap it, and is None outside a run."""
