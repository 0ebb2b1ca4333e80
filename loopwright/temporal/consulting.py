"""Asking a user's predicate, `adapt` or `over` from workflow code.

These read the workflow's live objects, so they cannot go to another machine. They may read the world, so a replay must
not call them. Each call is thus a local activity, which runs on this worker's event loop and is kept in the history.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import Any

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.definitions.fields import maybe_await
from loopwright.core.execution.call import Call
from loopwright.core.execution.items import Items, changed_item
from loopwright.core.runtime import engine
from loopwright.core.runtime.primitives import Runtime
from loopwright.core.values import format_1_digests
from loopwright.core.values.copying import MISSING
from loopwright.core.values.fingerprint import fingerprint
from loopwright.temporal.wire import Values, describe_error, pack, rebuild_error, within

_CHUNK_ITEMS = 500
_CHUNK_BYTES = 200_000
_CHUNK_SECONDS = 0.1

Consult = Callable[[Call, Callable[[], Any]], Awaitable[Any]]


async def answer(values: Values, choose: Callable[[], Any], now: float, limit: int | None) -> str:
    """What the local activity does. `now` is the workflow's time."""
    runtime, offset = Runtime(), now - time.perf_counter()
    runtime.now = lambda: time.perf_counter() + offset  # `choose` may read the workflow's timers
    engine.runtime.set(runtime)
    try:
        chosen = await maybe_await(choose())
    except (Exception, SystemExit) as error:
        return pack({"error": describe_error(error)})
    try:
        return within(limit, pack({"outcome": values.encode(chosen)}), "this decision")
    except LoopwrightError as error:
        return pack({"error": describe_error(error), "fatal": True})


class RecordedItems:
    """The items that a function gives, a chunk at a time. A worker that takes the run over reads up to its place."""

    def __init__(self, ctx: Call, source: Callable[[], Any], values: Values, consult: Consult) -> None:
        self._ctx, self._source, self._values, self._consult = ctx, source, values, consult
        self._chunk: dict[str, Any] = {"items": [], "count": 0, "digest": "", "ended": False}
        # These belong to the local activities.
        self._reader: Items | None = None
        self._count, self._digest = 0, ""

    def __aiter__(self) -> RecordedItems:
        return self

    async def __anext__(self) -> Any:
        while not self._chunk["items"]:
            if "changed" in self._chunk:
                raise changed_item(self._ctx, self._chunk["changed"])
            if "error" in self._chunk:
                raise rebuild_error(self._chunk["error"])
            if self._chunk["ended"]:
                raise StopAsyncIteration
            self._chunk = await self._consult(self._ctx, self._read_chunk)
        return self._values.decode(self._chunk["items"].pop(0))

    async def _read_chunk(self) -> dict[str, Any]:
        items: list[str] = []
        ending: dict[str, Any] = {"ended": False}
        try:
            if self._reader is None or self._count != self._chunk["count"]:
                self._reader, self._count, self._digest = Items(self._source(), self._ctx), 0, ""
                old = format_1_digests.chain(self._chunk["digest"])
                while self._count < self._chunk["count"] and (item := await self._next()) is not MISSING:
                    old.add([item])
                if self._digest != self._chunk["digest"] and self._chunk["digest"] not in old:
                    return {"items": [], "changed": self._chunk["count"] - 1}
            size, deadline = 0, time.monotonic() + _CHUNK_SECONDS
            while not items or (len(items) < _CHUNK_ITEMS and size < _CHUNK_BYTES and time.monotonic() < deadline):
                if (item := await self._next()) is MISSING:
                    ending["ended"] = True
                    break
                items.append(self._values.encode(item))
                size += len(items[-1])
        except Exception as error:  # raised when the loop gets this far
            ending["error"] = describe_error(error)
        return {"items": items, "count": self._count, "digest": self._digest, **ending}

    async def _next(self) -> Any:
        assert self._reader is not None
        if (item := await self._reader.read_one(threaded=False)) is not MISSING:
            self._count, self._digest = self._count + 1, fingerprint((self._digest, item))
        return item
