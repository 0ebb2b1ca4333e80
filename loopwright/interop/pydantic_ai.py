"""A Pydantic AI agent as a leaf."""

from __future__ import annotations

from collections.abc import AsyncIterable
from typing import Any, ClassVar

from pydantic_ai import DeferredToolRequests, messages
from pydantic_ai.capabilities import AbstractCapability, ProcessEventStream
from pydantic_ai.usage import RequestUsage, RunUsage

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.base.usage import Usage
from loopwright.core.values.conversion import as_content
from loopwright.interop.foreign import Meter, _ForeignAgent


def adapt(agent: Any, **options: Any) -> _ForeignAgent:
    """The step that runs `agent`."""
    return _PydanticAIAgent(agent=agent, **options)


class _PydanticAIAgent(_ForeignAgent):
    type: ClassVar[str] = "pydantic_ai"

    agent: Any

    def _default_name(self) -> str:
        return str(self.agent.name or self.type).replace("/", "_").replace("@", "_")

    async def _work(self, input: Any, ctx: Context, meter: Meter) -> Any:
        hooks = _Hooks(meter)
        capabilities = [hooks, ProcessEventStream(hooks.hear)] if meter.streams else [hooks]
        try:
            result = await self.agent.run(
                _prompt(input), deps=ctx.deps, usage=hooks.total, capabilities=capabilities, infer_name=False
            )
        finally:
            hooks.count_delegates()
        if isinstance(waiting := result.output, DeferredToolRequests):
            tools = ", ".join(call.tool_name for call in (*waiting.approvals, *waiting.calls))
            raise UsageError(f"the deferred call of {tools} cannot be answered here: put `needs_approval` on the step")
        return result.output


def _prompt(input: Any) -> Any:
    if input is None:
        return None
    parts = [
        part if isinstance(part, str) else messages.BinaryContent(part.data, media_type=part.media_type)
        for part in as_content(input)
    ]
    return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts


class _Hooks(AbstractCapability[Any]):
    def __init__(self, meter: Meter) -> None:
        self.total = RunUsage()
        self._meter = meter
        self._counted = Usage()

    async def wrap_model_request(self, ctx: Any, *, request_context: Any, handler: Any) -> Any:
        self.count_delegates()
        model, key = request_context.model, object()
        prompt = "".join(map(_text, request_context.messages))
        await self._meter.begin_request(key, f"{model.system}:{model.model_name}", prompt)
        try:
            response = await handler(request_context)
        except Exception:
            self._meter.end_request(key, Usage(usd=0.0))
            raise
        self._meter.end_request(key, _usage(response.usage), _text(response))
        self._counted += _usage(response.usage, unknown_cost=0.0)
        return response

    async def wrap_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
        await self._meter.begin_tool()
        return await handler(args)

    def count_delegates(self) -> None:
        """Count the agents that tools ran with `usage=ctx.usage`, which these hooks do not see."""
        unseen = _usage(self.total) - self._counted
        if unseen.model_calls > 0:
            self._meter.add(unseen)
            self._counted = _usage(self.total, unknown_cost=0.0)

    async def hear(self, ctx: Any, events: AsyncIterable[Any]) -> None:
        async for event in events:
            match event:
                case messages.PartStartEvent(part=messages.TextPart() | messages.ThinkingPart() as part):
                    await self._meter.say(part.content, thinking=isinstance(part, messages.ThinkingPart))
                case messages.PartDeltaEvent(delta=messages.TextPartDelta() | messages.ThinkingPartDelta() as delta):
                    await self._meter.say(delta.content_delta, thinking=isinstance(delta, messages.ThinkingPartDelta))


def _usage(usage: RequestUsage | RunUsage, unknown_cost: float | None = None) -> Usage:
    tokens = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    return Usage(*tokens, unknown_cost if usage.cost is None else float(usage.cost), usage.requests)


def _text(message: messages.ModelMessage) -> str:
    return "".join(part.content for part in message.parts if hasattr(part, "content") and isinstance(part.content, str))
