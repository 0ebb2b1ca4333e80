"""The leaf in which another framework runs its agent, and the meter that its hooks report to."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Coroutine, Hashable
from typing import Any, ClassVar, NamedTuple, NoReturn

import anyio

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.base.events import TextDelta, ThinkingDelta
from loopwright.core.base.interrupts import Interrupt
from loopwright.core.base.usage import LONGEST_REPLY, ONE_TOOL_CALL, Usage, UsageEstimate
from loopwright.core.execution.inner_calls import InnerCall, emit, is_wanted, overrides_models
from loopwright.models.estimate import tokens_in
from loopwright.models.prices import listed_price


class _ForeignAgent(BaseAgent):
    """A leaf whose work is one whole run of another framework's agent."""

    leaf: ClassVar[bool] = True

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        if self.cache:
            raise ValueError(f"`cache` cannot tell when {self.name} changes: cache a function that calls it")

    async def execute(self, input: Any, ctx: Context) -> Any:
        if anyio.get_cancelled_exc_class() is not asyncio.CancelledError:
            raise UsageError(f"the framework of {self.name} needs asyncio, and this run is on trio")
        if overrides_models(ctx):
            raise UsageError(f"--override-model cannot reach inside {self.name}: change its model in its code")
        meter = Meter(ctx)
        return await meter.supervise(self._work(input, ctx, meter))

    async def _work(self, input: Any, ctx: Context, meter: Meter) -> Any:
        raise NotImplementedError


def is_foreign(part: object) -> bool:
    """Whether `part` is a step that another framework runs."""
    return isinstance(part, _ForeignAgent)


class _Request(NamedTuple):
    call: InnerCall
    model: str
    prompt_tokens: int


class Meter:
    """Holds a framework's model and tool calls to the run's guards, and passes on its text."""

    def __init__(self, ctx: Context) -> None:
        self.streams = is_wanted(ctx, TextDelta) or is_wanted(ctx, ThinkingDelta)
        self._ctx = ctx
        self._requests: dict[Hashable, _Request] = {}
        self._ended: dict[Hashable, tuple[str, Usage]] = {}
        self._signal: BaseException | None = None
        self._is_over = False

    async def supervise(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Do `work` in a task of its own, so that it meets only the plain cancellation that frameworks expect."""
        self._task = task = asyncio.create_task(work)
        try:
            await asyncio.wait([task])
        finally:
            self._is_over = True
            if task.cancel():
                with anyio.CancelScope(shield=True):
                    await asyncio.wait([task])
            for key in list(self._requests):
                self.end_request(key, Usage(usd=0.0))
            if not task.cancelled():
                task.exception()  # or asyncio logs one that a signal has overtaken
        if self._signal is not None:
            raise self._signal
        return task.result()

    def abort(self, signal: BaseException) -> NoReturn:
        """End the leaf with `signal`. Raised in a hook, it could be wrapped, retried or shown to the model."""
        if not self._is_over:
            self._signal, self._is_over = signal, True
            self._task.cancel()
        raise asyncio.CancelledError

    async def begin_request(self, key: Hashable, model: str, prompt: str) -> None:
        """Let a request go to `model`, which is "PROVIDER:NAME" or a bare name, or end the leaf."""
        sent = tokens_in(prompt)
        least, most = Usage(sent, model_calls=1), Usage(sent, LONGEST_REPLY, model_calls=1)
        need = UsageEstimate(*(dataclasses.replace(each, usd=_price(model, each) or 0.0) for each in (least, most)))
        self.drop_request(key)
        self._requests[key] = _Request(await self._admit("model", need), model, sent)

    def end_request(self, key: Hashable, tokens: Usage, reply: str | None = None) -> None:
        """Count a request, with its `reply` if one came. With no tokens they are estimated, and with no cost listed."""
        if (request := self._requests.pop(key, None)) is not None:
            if reply is not None and not tokens.tokens:
                tokens = Usage(request.prompt_tokens, tokens_in(reply), usd=None, estimated_calls=1)
            self._ended[key] = request.model, (spent := _one_call(request.model, tokens))
            request.call.end(spent, request.model)
        elif key in self._ended and tokens.tokens:  # a reply in several parts, of which the last has the totals
            model, counted = self._ended[key]
            self._ended[key] = model, (spent := _one_call(model, tokens))
            self.add(spent - counted, model)

    def drop_request(self, key: Hashable) -> None:
        """Forget a request that was let go but never sent."""
        if (request := self._requests.pop(key, None)) is not None:
            request.call.end()

    async def begin_tool(self) -> None:
        """Let a tool run, or end the leaf. It is counted at once, so that agents inside it never wait for it."""
        (await self._admit("tool", UsageEstimate(ONE_TOOL_CALL, ONE_TOOL_CALL))).end(ONE_TOOL_CALL)

    def add(self, usage: Usage, model: str | None = None) -> None:
        """Count spending that came to light only afterwards."""
        InnerCall(self._ctx, "nested", UsageEstimate(usage, usage)).end(usage, model)

    async def say(self, text: str | None, *, thinking: bool = False) -> None:
        """Pass on some of a reply."""
        if text and self.streams:
            await emit(self._ctx, (ThinkingDelta if thinking else TextDelta)(self._ctx.path, text))

    async def _admit(self, kind: str, need: UsageEstimate) -> InnerCall:
        call = InnerCall(self._ctx, kind, need)
        try:
            if not self._is_over:
                await call.begin()
            if self._is_over:  # a thread outlives its cancelled task, and must spend no more
                raise asyncio.CancelledError
        except BaseException as error:
            call.end()
            if isinstance(error, Interrupt | Exception):
                self.abort(error)
            raise
        return call


def _one_call(model: str, tokens: Usage) -> Usage:
    return dataclasses.replace(tokens, usd=_price(model, tokens) if tokens.usd is None else tokens.usd, model_calls=1)


def _price(model: str, tokens: Usage) -> float | None:
    return listed_price(model.split(":", 1)[-1], None, tokens)
