"""Waking the server's own runs as they fall due."""

from __future__ import annotations

import contextlib
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, NamedTuple

import anyio

from loopwright.core.api import streaming
from loopwright.core.api.agent import source_of
from loopwright.core.api.streaming import RunStream, has_ended
from loopwright.core.api.waking import by_name, in_waking_order, is_suspect, not_woken, waking_request
from loopwright.core.base.errors import RunConflict, UnknownRun, UsageError
from loopwright.core.base.model import ModelLike
from loopwright.core.execution.run import logger
from loopwright.core.journal.store import Inbox, RunInfo, Store
from loopwright.core.runtime import engine
from loopwright.server.runs import Runs
from loopwright.server.workflows import Workflows

_POLL = 1.0
_AT_ONCE = 100
_AFTER_A_REFUSAL, _AFTER_A_FAULT = 600.0, 10.0
"""Seconds until a run is tried again. The code will not change, but the data that it reads may."""


class _Setback(NamedTuple):
    updated: float
    retry_at: float
    message: str


class Waker:
    """Each woken run has a feed like any other, but pauses at a question, so that it holds no place for days."""

    def __init__(self, workflows: Workflows, runs: Runs, store: Store, model: ModelLike | None, deps: Any) -> None:
        self._workflows, self._runs, self._store = workflows, runs, store
        self._request = partial(waking_request, store=store, deps=deps)
        self._model = model
        self._woken: dict[RunStream, RunInfo] = {}
        self._setbacks: dict[str, _Setback] = {}
        self._nap: anyio.CancelScope | None = None
        self._is_closing = False

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Wake runs for as long as the block lasts."""
        self._is_closing = False
        async with anyio.create_task_group() as group:
            if isinstance(self._store, Inbox):
                group.start_soon(self._watch, self._store)
            yield
            group.cancel_scope.cancel()
        self.close()

    def close(self) -> None:
        """Wake no more, and interrupt the live runs so that the next process wakes them."""
        self._is_closing = True
        self._runs.cancel_all(goes_on_later=isinstance(self._store, Inbox))

    def look_now(self) -> None:
        if self._nap is not None:
            self._nap.cancel()

    def facts(self, info: RunInfo) -> dict[str, Any]:
        """Why the run was not woken, in place of its message."""
        setback = self._setbacks.get(info.run_id)
        return {"message": setback.message} if setback and setback.updated == info.updated else {}

    async def _watch(self, store: Inbox) -> None:
        is_down = False
        while True:
            names, began = {agent.name for agent in self._workflows.by_name.values()}, time.monotonic()
            try:
                due = await engine.in_thread(store.due, names, time.time(), abandon=False)
            except Exception as error:
                if not is_down:
                    logger.warning("no run is woken until the store is back: %s", error)
                is_down, pause = True, _POLL
            else:
                # Runs that stay due, being refused or another's, are listed each time, and that must not fill a core.
                is_down, pause = False, min(max(_POLL, 20 * (time.monotonic() - began)), 10 * _POLL)
                await self._wake_all(due)
            with anyio.CancelScope() as self._nap:
                await anyio.sleep(pause)

    async def _wake_all(self, due: list[RunInfo]) -> None:
        self._setbacks = {run.run_id: self._setbacks[run.run_id] for run in due if self.facts(run)}
        for run in in_waking_order(due):
            if run.run_id in self._setbacks and time.time() < self._setbacks[run.run_id].retry_at:
                continue
            self._woken = {stream: info for stream, info in self._woken.items() if not has_ended(stream)}
            is_its_turn = not (is_suspect(run) and any(map(is_suspect, self._woken.values())))
            if self._is_closing or len(self._woken) >= _AT_ONCE or not is_its_turn:
                return
            try:
                await self._wake(run)
            except (RunConflict, UnknownRun):  # another process was quicker
                continue
            except Exception as error:
                if (message := not_woken(error)) != self.facts(run).get("message"):
                    logger.warning("run %s: %s", run.run_id, message)
                delay = _AFTER_A_REFUSAL if isinstance(error, UsageError) else _AFTER_A_FAULT
                self._setbacks[run.run_id] = _Setback(run.updated, time.time() + delay, message)

    async def _wake(self, run: RunInfo) -> None:
        if (name := self._workflows.name_of(run)) is not None:
            agent = self._workflows.named(name)
            if source_of(agent).file is None:
                by_name(agent)  # refuses a default name, which any program's run may have
            request = self._request(run, model=self._workflows.model_for(run, self._model))
            start = partial(streaming.stream, agent, request, wait=False)
            self._woken[await self._runs.begin(start)] = run
