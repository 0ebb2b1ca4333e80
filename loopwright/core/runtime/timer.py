"""Running time, which stands still while a person is being waited for."""

from __future__ import annotations

import math

from loopwright.core.runtime import engine


class Timer:
    """A stopwatch that can cancel a scope when it reaches a limit."""

    __slots__ = ("_banked", "_holds", "_limit", "_scope", "_since")

    def __init__(self, elapsed: float = 0.0) -> None:
        self._banked = elapsed
        self._since = engine.now()
        self._holds = 0
        self._scope: engine.CancelScope | None = None
        self._limit = math.inf

    @property
    def elapsed(self) -> float:
        return self._banked if self._holds else self._banked + engine.now() - self._since

    def cancel_at(self, limit: float, scope: engine.CancelScope) -> None:
        self._limit, self._scope = limit, scope
        self._set_deadline()

    def hold(self) -> None:
        self._banked = self.elapsed
        self._holds += 1
        self._set_deadline()

    def release(self) -> None:
        self._holds -= 1
        self._since = engine.now()
        self._set_deadline()

    def _set_deadline(self) -> None:
        if self._scope is not None:
            engine.cancel_in(self._scope, math.inf if self._holds else self._limit - self.elapsed)
