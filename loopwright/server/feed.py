"""A run's events, kept so that any number of clients can read them at their own pace."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable
from itertools import takewhile
from typing import Any

import anyio

from loopwright.debugger.reading import to_json

_KEPT = 50_000
_PAUSE = 0.03
"""Seconds between two sends to a client, in which events gather."""
_KEEP_ALIVE = 15


class Feed:
    """Adding an event never waits for a reader."""

    def __init__(self) -> None:
        self.is_open = True
        self._events: OrderedDict[int, dict[str, Any]] = OrderedDict()
        self._latest: dict[Hashable, int] = {}
        self._last_id = time.time_ns() // 1000  # so that ids go on rising after a restart
        self._began_at = self._last_id
        self._dropped_up_to = -1
        self._arrival = anyio.Event()

    def add(self, event: dict[str, Any], replacing: Hashable = None) -> None:
        """Add an event. It takes the place of the last one that had the same `replacing`."""
        self._last_id += 1
        self._events[self._last_id] = event
        if replacing is not None:
            self._events.pop(self._latest.get(replacing, -1), None)
            self._latest[replacing] = self._last_id
        if len(self._events) > _KEPT:
            self._dropped_up_to, _ = self._events.popitem(last=False)
        self._arrival.set()

    def close(self) -> None:
        """Let the readers end, once they have read everything."""
        self.is_open = False
        self._arrival.set()

    async def read(self, after: int) -> AsyncIterator[bytes]:
        """The events with later ids, as server-sent events."""
        while True:
            if self._arrival.is_set():
                self._arrival = anyio.Event()
            arrival, was_open = self._arrival, self.is_open
            unread = [(id, self._events[id]) for id in takewhile(after.__lt__, reversed(self._events))][::-1]
            if after < self._dropped_up_to or 0 < after < self._began_at:  # the latter is an earlier server's id
                unread.insert(0, (max(self._dropped_up_to, self._began_at), {"type": "Gap"}))
            after = self._last_id
            yield b"".join(b"id: %d\ndata: %b\n\n" % (id, to_json(event)) for id, event in unread) or b":\n\n"
            if not was_open:
                return
            with anyio.move_on_after(_KEEP_ALIVE):
                await arrival.wait()
            await anyio.sleep(_PAUSE)
