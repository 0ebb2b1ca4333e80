"""Queueing on the event loop, so that a thousand runs that wait for a database need few threads."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from loopwright.core.runtime import engine

_turnstiles: dict[tuple[object, int], engine.Semaphore] = {}
_waiting: Counter[tuple[object, int]] = Counter()


@asynccontextmanager
async def turn(database: object, at_once: int = 1) -> AsyncIterator[None]:
    """Queue behind this event loop's other users of `database`."""
    key = (database, threading.get_ident())
    if key not in _turnstiles:
        _turnstiles[key] = engine.Semaphore(at_once, fast_acquire=True)
    _waiting[key] += 1
    try:
        async with _turnstiles[key]:
            yield
    finally:
        _waiting[key] -= 1
        if not _waiting[key]:
            del _turnstiles[key], _waiting[key]
