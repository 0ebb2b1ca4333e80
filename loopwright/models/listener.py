"""What a model call keeps while its request is under way."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from loopwright.core.api.context import Context
from loopwright.core.base import events
from loopwright.core.base.model import Delta, Model, ModelRequest
from loopwright.core.base.usage import Usage
from loopwright.core.execution.model_call import ModelCall
from loopwright.core.values.copying import MISSING
from loopwright.models.estimate import request_tokens, tokens_in


class Listener:
    """Passes a reply's fragments on as events, keeps them in case it is cut off, and counts what it cost."""

    __slots__ = ("_attempt", "_fragments", "_request", "call", "model")

    def __init__(self, ctx: Context, model: Model, request: ModelRequest) -> None:
        self.call = ModelCall(ctx)
        self.model = model
        """The model that is answering. One that chooses among others sets it."""
        self._request = request
        self._fragments: list[Delta] = []
        self._attempt = 1

    async def hear(self, delta: Delta) -> None:
        """Take in one fragment."""
        self._fragments.append(delta)
        if not (call := self.call).is_heard:
            return
        if delta.kind == "arguments":
            await call.emit(events.ToolCallUpdate(call.path, delta.index, delta.name, "arguments", delta.text))
        else:
            await call.emit((events.TextDelta if delta.kind == "text" else events.ThinkingDelta)(call.path, delta.text))

    def text(self) -> Any:
        """The reply's text so far, or `MISSING`."""
        return "".join([delta.text for delta in self._fragments if delta.kind == "text"]) or MISSING

    async def start_again(self, error: BaseException, wait: float) -> None:
        """Pay for the reply that `error` cut off, and tell readers to discard it."""
        self.charge_unfinished()
        self._fragments.clear()
        self._attempt += 1
        await self.call.emit(events.Retrying(self.call.path, self._attempt, wait, str(error)))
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
