"""Following one run on Temporal: its events, its questions and its end."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import time
import uuid
from collections.abc import Coroutine
from typing import Any

from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from loopwright.core.api import streaming
from loopwright.core.base import events
from loopwright.core.base.errors import (
    InvalidAnswer,
    LoopwrightError,
    RunFailed,
    UnstorableValue,
)
from loopwright.core.base.results import Result
from loopwright.core.base.stand_ins import rebuild_error
from loopwright.core.execution.run import logger
from loopwright.temporal import runs
from loopwright.temporal.payloads import Values, unpack

_POLL = 0.25
_SLOWEST_POLL = 5.0
_ANSWER_PATIENCE = 30.0
"""How long an answer waits for a new execution to reach its question again."""


def _poll_interval(since: float) -> float:
    """Temporal Cloud bills each query, so they thin out as the time `since` a person last acted grows."""
    return min(max((time.monotonic() - since) / 4, _POLL), _SLOWEST_POLL)


class RemoteRun(streaming.BaseRunStream):
    """Iterate it for the run's events. If the run fails, the iteration ends by raising `RunFailed`."""

    def __init__(
        self,
        client: Client,
        name: str,
        run_id: str,
        execution: str | None,
        values: Values,
        kinds: frozenset[type],
        pauses: bool = False,
        has_answers: bool = False,
    ) -> None:
        self.run_id = run_id
        self._client, self._name, self._values, self._kinds = client, name, values, kinds
        self._handle = client.get_workflow_handle(run_id)
        self._loop = asyncio.get_running_loop()
        self._ending = asyncio.create_task(runs.final_message(client, run_id, execution))
        self._requests: list[asyncio.Task[None]] = []
        self._backlog: collections.deque[events.Event] = collections.deque([events.RunStarted(name, run_id)])
        self._last_event = 0
        self._acted_at = time.monotonic()
        self._acted = self._loop.create_future()
        """Cuts the wait for the next poll short."""
        self._pending: set[str] = set()
        self._warned: set[str] = set()
        self._pauses = pauses
        """Whether to make a run that waits for answers pause instead."""
        self._has_answers = has_answers
        """Whether it came with answers. If not, a refusal is of another client's."""
        self._has_ended = False
        self._result: Result | None = None
        self._error: Exception | None = None

    def cancel(self) -> None:
        """Ask for the run to end as `cancelled`, interrupting its steps. It may be called from any thread."""
        self._send(self._handle.cancel())

    def leave_pending(self, id: str) -> None:
        """Stop waiting for the answer to a `Question`, so that the run pauses on it."""
        self._send(self._handle.signal("leave_pending", id))

    async def answer(self, id: str, value: Any) -> None:
        """Answer a `Question`. A refused answer raises `InvalidAnswer`, and the question goes on waiting."""
        try:
            encoded = self._values.encode(value)
        except UnstorableValue as error:
            raise InvalidAnswer(f"the answer to {id} was refused: {error}") from None
        began, sent = time.monotonic(), time.time()
        with runs.translate_errors(self._client):
            while verdict := await self._offer(id, encoded, sent):
                if not verdict["later"] or time.monotonic() > began + _ANSWER_PATIENCE:
                    raise InvalidAnswer(verdict["refused"])
                await asyncio.sleep(_poll_interval(began))
        self._poll_soon()

    def _poll_soon(self) -> None:
        self._acted.cancel()
        self._acted_at, self._acted = time.monotonic(), self._loop.create_future()

    async def _offer(self, id: str, encoded: str, sent: float) -> dict[str, Any]:
        receipt, began = f"{uuid.uuid4().hex}@{sent}", time.monotonic()
        try:
            await self._handle.signal("answer", args=[receipt, id, encoded])
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            raise InvalidAnswer(f"run {self.run_id} has ended: resume it with the answer") from None
        while time.monotonic() < began + _ANSWER_PATIENCE:
            with contextlib.suppress(RPCError, WorkflowQueryFailedError):
                verdict = await self._handle.query("verdict", receipt, rpc_timeout=runs.QUERY_TIMEOUT)
                if verdict is not None:
                    return dict(verdict)
            await asyncio.sleep(_poll_interval(began))
        raise LoopwrightError(f"the answer to {id} was sent, and waits for a worker to read it: start one")

    async def __anext__(self) -> events.Event:
        while True:
            while self._backlog:
                if type(event := self._backlog.popleft()) in self._kinds:
                    return event
            if self._has_ended:
                error, self._error = self._error, None
                raise error or StopAsyncIteration
            with runs.translate_errors(self._client):
                await self._catch_up()

    def is_waiting(self, id: str) -> bool:
        """Whether a `Question` still waits for its answer."""
        return id in self._pending

    def _result_if_ended(self) -> Result | None:
        return self._result

    def _send(self, call: Coroutine[Any, Any, None]) -> None:
        async def send() -> None:
            try:
                await call
                self._poll_soon()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:  # it ended meanwhile
                    raise

        self._loop.call_soon_threadsafe(lambda: self._requests.append(asyncio.create_task(send())))

    async def _catch_up(self) -> None:
        interval = _poll_interval(self._acted_at)
        await asyncio.wait([self._ending, self._acted], timeout=interval, return_when=asyncio.FIRST_COMPLETED)
        for done in [request for request in self._requests if request.done()]:
            self._requests.remove(done)
            done.result()
        if not self._ending.done() and (self._kinds or self._pauses):
            news = asyncio.create_task(self._ask_for_news())
            try:
                await asyncio.wait([self._ending, news], return_when=asyncio.FIRST_COMPLETED)
            finally:
                news.cancel()
            if news.done():
                news.result()
        if self._ending.done():
            self._has_ended, self._pending = True, set()
            self._end(self._ending.result())

    async def _ask_for_news(self) -> None:
        try:
            news = unpack(await self._handle.query("news", self._last_event, rpc_timeout=runs.QUERY_TIMEOUT))
        except (RPCError, WorkflowQueryFailedError):
            return  # no worker answers just now, and the run outlasts that
        self._take_events(news["events"])
        waiting = self._values.decode(news["pending"])
        for pending in waiting:
            if self._pauses:
                self.leave_pending(pending.id)
            elif pending.id not in self._pending:
                self._backlog.append(events.Question(pending.path, pending))
        self._pending = {pending.id for pending in waiting}

    def _take_events(self, encoded: str) -> None:
        for number, event in self._values.decode(encoded):
            if number > self._last_event:
                self._last_event = number
                self._backlog.append(event)
                if isinstance(event, events.GuardWarning) and event.guard not in self._warned:
                    self._warned.add(event.guard)
                    logger.warning("%s: %s", event.path, event.message)

    def _end(self, ending: dict[str, Any] | None) -> None:
        if ending is None:
            raise LoopwrightError(f"run {self.run_id} was terminated in Temporal. Resume it to go on")
        self._take_events(ending["events"])
        result = self._result = self._values.decode(ending["result"])
        cause = rebuild_error(ending["error"]) if ending.get("error") else None
        if result is not None:
            self._backlog.append(events.RunFinished(self._name, result))
            if result.status == "stopped":
                logger.warning("run %s stopped: %s", self.run_id, result.message)
        if "failed_at" in ending and result is not None:
            self._error = RunFailed(result, ending["failed_at"])
            self._error.__cause__ = cause
        elif self._has_answers or result is None or not isinstance(cause, InvalidAnswer):
            self._error = InvalidAnswer(str(cause), result) if isinstance(cause, InvalidAnswer) else cause

    async def __aenter__(self) -> RemoteRun:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Stop following. What was asked of the run is sent first."""
        self._ending.cancel()
        with contextlib.suppress(Exception, asyncio.CancelledError):
            await self._ending
        await asyncio.sleep(0)
        with runs.translate_errors(self._client):
            await asyncio.gather(*self._requests)
        if kind is None and self._error is not None:  # the reader left at the last event
            raise self._error
