"""A compiled LangGraph graph as a leaf."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, ClassVar

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.base.usage import Usage
from loopwright.interop.foreign import Meter, _ForeignAgent

_CURE = "split the graph there, and put a HumanAgent or `needs_approval` between the parts"
_LONGEST_BLOCK = 2.0


def adapt(graph: Any, **options: Any) -> _ForeignAgent:
    """The step that runs `graph`."""
    if nodes := graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        raise UsageError(f"the graph interrupts at {', '.join(nodes)}, and a step cannot: {_CURE}")
    return _LangGraphAgent(graph=graph, **options)


class _LangGraphAgent(_ForeignAgent):
    type: ClassVar[str] = "langgraph"

    graph: Any

    def _default_name(self) -> str:
        return str(self.graph.name).replace("/", "_").replace("@", "_")

    async def _work(self, input: Any, ctx: Context, meter: Meter) -> Any:
        # A checkpointer needs a thread. A fresh one keeps a repeated step from building on its own unfinished work.
        thread = {"thread_id": str(uuid.uuid4())} | (self.graph.config or {}).get("configurable", {})
        parts = self.graph.with_config(callbacks=[_Hooks(meter)], configurable=thread).astream(
            input,
            context=ctx.deps if self.graph.context_schema else None,
            stream_mode=["values", "updates", *["messages"] * meter.streams],
            output_keys=self.graph.output_channels,
            subgraphs=True,
            version="v2",
        )
        output = None
        async with contextlib.aclosing(parts):
            async for part in parts:
                if part["type"] == "messages" and isinstance(message := part["data"][0], AIMessage):
                    for block in message.content_blocks:
                        await meter.say(str(block.get("reasoning", "")), thinking=True)
                    await meter.say(str(message.text))
                elif part["type"] == "updates" and "__interrupt__" in part["data"]:
                    asked = [each.value for each in part["data"]["__interrupt__"]]
                    raise UsageError(f"the graph's interrupt {asked} cannot be answered here: {_CURE}")
                elif part["type"] == "values" and not part["ns"]:
                    output = part["data"]
        return output


def _on_our_loop(hook: Callable[..., Coroutine[Any, Any, None]]) -> Any:
    """For a sync call, LangChain looks a hook up in the caller's thread, and awaits it on a new event loop."""

    def look_up(self: _Hooks) -> Callable[..., Awaitable[None]]:
        is_our_thread = threading.get_ident() == self.thread

        async def run(*args: Any, **keywords: Any) -> None:
            if self.loop.is_closed():
                raise asyncio.CancelledError
            work = hook(self, *args, **keywords)
            if asyncio.get_running_loop() is self.loop:
                return await work
            if not is_our_thread:
                return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.loop))
            try:  # an async node made a sync call: our loop is blocked, so nothing else runs and no wait can end
                await asyncio.wait_for(work, _LONGEST_BLOCK)
            except TimeoutError:
                self.meter.abort(UsageError("an async node blocks the run with `invoke`: use `await ….ainvoke`"))

        return run

    return property(look_up)


class _Hooks(BaseCallbackHandler):
    def __init__(self, meter: Meter) -> None:
        self.meter, self.loop, self.thread = meter, asyncio.get_running_loop(), threading.get_ident()

    @_on_our_loop
    async def on_chat_model_start(self, _: Any, prompts: Any, *, run_id: Any, metadata: Any, **more: Any) -> None:
        model = f"{metadata.get('ls_provider', 'langchain')}:{metadata.get('ls_model_name', 'unknown')}"
        text = "".join(each if isinstance(each, str) else each.text for prompt in prompts for each in prompt)
        await self.meter.begin_request(run_id, model, text)

    on_llm_start = on_chat_model_start

    @_on_our_loop
    async def on_llm_end(self, response: Any, *, run_id: Any, **more: Any) -> None:
        reply = response.generations[0][0]
        counts = getattr(getattr(reply, "message", None), "usage_metadata", None) or {}
        cache = counts.get("input_token_details", {})
        cached, written = cache.get("cache_read") or 0, cache.get("cache_creation") or 0
        tokens = Usage(counts.get("input_tokens", 0), counts.get("output_tokens", 0), cached, written, usd=None)
        self.meter.end_request(run_id, tokens, reply.text)

    @_on_our_loop
    async def on_llm_error(self, _: Any, *, run_id: Any, **more: Any) -> None:
        self.meter.end_request(run_id, Usage(usd=0.0))

    @_on_our_loop
    async def on_tool_start(self, *args: Any, **more: Any) -> None:
        await self.meter.begin_tool()
