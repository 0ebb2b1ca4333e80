"""The client's side: starting, resuming and following runs on Temporal."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import dataclasses
import time
import uuid
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from typing import Any, cast

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from loopwright.core.api import opening, runner, streaming
from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.options import Request, check_request
from loopwright.core.base import events
from loopwright.core.base.errors import (
    InvalidAnswer,
    LoopwrightError,
    RunConflict,
    RunFailed,
    UnstorableValue,
    UsageError,
)
from loopwright.core.base.events import Event
from loopwright.core.base.results import Result
from loopwright.core.base.stand_ins import rebuild_error
from loopwright.core.execution.run import logger
from loopwright.core.journal import question_ids
from loopwright.core.journal.memory_log import MemoryLog
from loopwright.core.journal.store import Store
from loopwright.core.values.copying import MISSING
from loopwright.temporal import runs, tracing
from loopwright.temporal.catalog import Catalog
from loopwright.temporal.payloads import Values, limit_of, pack, unpack, within
from loopwright.temporal.store import MemoryStore
from loopwright.temporal.worker import workflow_type

Kinds = Iterable[type[Event]] | None
_MOST_EVENTS = 45_000
"""Temporal terminates a workflow at 51,200, and the running steps need room to end."""
_POLL = 0.25
_SLOWEST_POLL = 5.0
_ANSWER_PATIENCE = 30.0
"""How long an answer waits for a new execution to reach its question again."""


class Remote:
    """Runs `agent` on the workers that host it. Creating one refuses a definition that cannot run there.

    A run continues as new by `history_events` events, and sooner at a moment when that holds no branch up.
    """

    def __init__(
        self, agent: BaseAgent, client: Client, *, task_queue: str | None = None, history_events: int = 20_000
    ) -> None:
        if not 1 <= history_events <= _MOST_EVENTS:
            raise UsageError(f"history_events must be from 1 to {_MOST_EVENTS:,}, not {history_events}")
        self._catalog = Catalog(agent)
        self._client = client
        self._task_queue = task_queue
        self._history_events = history_events

    async def run(
        self,
        input: Any = MISSING,
        *,
        state: Mapping[str, Any] | None = None,
        model: str | None = None,
        run_id: str | None = None,
        session: None = None,
    ) -> Result:
        """Run to the end, a stop or a pause. A failure raises `RunFailed`."""
        async with self.stream(
            input, state=state, model=model, run_id=run_id, session=session, only=(), wait=False
        ) as run:
            return await run.wait()

    async def resume(
        self, run_id: str, *, answers: Mapping[str, Any] | None = None, model: str | None = None
    ) -> Result:
        """Go on with a run, repeating no finished step. If it is still running, answer it and wait for it."""
        async with self.stream_resume(run_id, answers=answers, model=model, only=(), wait=False) as run:
            return await run.wait()

    async def signal(self, run_id: str, name: str, value: Any = None, key: str | None = None) -> None:
        """Send a signal, which is kept until a wait takes it. Of those with one `key`, only the first counts.

        Raise `UnknownRun`, or `RunConflict` if the run has completed.
        """
        with runs.translate_errors(self._client):
            await runs.signal(self._client, run_id, name, self._catalog.values.encode(value), key)

    @contextlib.asynccontextmanager
    async def stream(
        self,
        input: Any = MISSING,
        *,
        state: Mapping[str, Any] | None = None,
        model: str | None = None,
        run_id: str | None = None,
        session: None = None,
        only: Kinds = None,
        wait: bool = True,
    ) -> AsyncIterator[RemoteRun]:
        """`run` with events. With `wait`, a question waits for `run.answer`. Leaving the block leaves the run going."""
        if session is not None:
            raise UsageError("a `session` needs a store, and Temporal has none: give the earlier messages as the input")
        agent, kinds = self._catalog.agent, streaming.event_kinds(only)
        _check(Request(state=state, run_id=run_id), model)
        source, run_id = self._catalog.source, run_id or uuid.uuid4().hex[:12]
        store = MemoryStore(self._catalog.values)
        start = source.input if input is MISSING else input, runner.own_copy({**source.state, **(state or {})})
        await opening.create(cast(Store, store), agent, run_id, *start, {"file": source.file} if source.file else {})
        store.log.info = dataclasses.replace(store.log.info, created=time.time())
        with runs.translate_errors(self._client):
            execution = await self._start(store.log, self._task_queue or workflow_type(agent), None, model, wait)
        async with self._following(run_id, execution, kinds) as run:
            yield run

    @contextlib.asynccontextmanager
    async def stream_resume(
        self,
        run_id: str,
        *,
        answers: Mapping[str, Any] | None = None,
        model: str | None = None,
        only: Kinds = None,
        wait: bool = True,
    ) -> AsyncIterator[RemoteRun]:
        """`resume` with events."""
        _check(Request(answers=answers, run_id=run_id), model)
        kinds, answers = streaming.event_kinds(only), answers or {}
        with runs.translate_errors(self._client):
            last = await runs.describe(self._client, run_id)
            if last.workflow_type != workflow_type(self._catalog.agent):
                name = last.workflow_type.removeprefix("loopwright-")
                raise UsageError(f"run {run_id} is one of the workflow {name}, not of {self._catalog.agent.name}")
            while is_unattended := runs.is_running(last) and bool({runs.ASLEEP, runs.WOKEN} & {*await last.memo()}):
                if await runs.tell(self._client, last, "resume", self._resume(answers, model, wait)):
                    break
                last = await runs.describe(self._client, run_id)
            execution: str | None = last.run_id
            joins = runs.is_running(last) and not is_unattended
            if not runs.is_running(last):
                log = await runs.resumable_journal(self._client, last)
                if log.info.status != "completed" or answers:
                    question_ids.require_pending(cast(Store, MemoryStore(self._catalog.values)), log, answers)
                    execution = await self._start(log, self._task_queue or last.task_queue, answers, model, wait)
            elif joins and model is not None:
                raise UsageError(f"run {run_id} is still running, so its model cannot change: cancel it first")
        async with self._following(
            run_id, execution, kinds, pauses=joins and not wait, has_answers=bool(answers)
        ) as run:
            for identity, answer in answers.items() if joins else ():
                await run.answer(identity, answer)
            yield run

    def _settings(self, model: str | None, wait: bool) -> dict[str, Any]:
        return {
            "definition": self._catalog.digests,
            "model": model,
            "wait": wait,
            "wide_ids": True,
            "limit": limit_of(self._client),
            "history_events": self._history_events,
            "trace": tracing.carrier(),
        }

    def _resume(self, answers: Mapping[str, Any], model: str | None, wait: bool) -> str:
        """The request to resume a run whose execution is open."""
        given = {"answers": self._catalog.values.encode(dict(answers)), "has_answers": bool(answers), "at": time.time()}
        request = {**given, "settings": self._settings(model, wait), "task_queue": self._task_queue}
        return within(limit_of(self._client), pack(request), "the answers")

    async def _start(
        self, log: MemoryLog, task_queue: str, answers: Mapping[str, Any] | None, model: str | None, wait: bool
    ) -> str | None:
        """Start an execution from `log`: a new run's if `answers` is None."""
        client, run_id = self._client, log.info.run_id
        limit = limit_of(client)
        request = {
            **self._settings(model, wait),
            "journal": log.dump(),
            "answers": self._catalog.values.encode(dict(answers or {})),
            "events": "[]",
        }
        reuse = WorkflowIDReusePolicy.REJECT_DUPLICATE if answers is None else WorkflowIDReusePolicy.ALLOW_DUPLICATE
        try:
            handle = await client.start_workflow(
                workflow_type(self._catalog.agent),
                within(limit, pack(request), "the run's input, state and answers"),
                id=run_id,
                task_queue=task_queue,
                id_reuse_policy=reuse,
            )
        except WorkflowAlreadyStartedError:
            problem = "exists: choose another id, or resume it" if answers is None else "was just resumed by another"
            raise RunConflict(f"run {run_id} {problem}") from None
        await self._warn_if_unserved(task_queue)
        return handle.result_run_id

    async def _warn_if_unserved(self, task_queue: str) -> None:
        request = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        with contextlib.suppress(RPCError):  # a client need not be allowed to ask
            if not (await self._client.workflow_service.describe_task_queue(request)).pollers:
                logger.warning("no worker serves the task queue %s yet, and the run waits for one", task_queue)

    def _following(self, run_id: str, execution: str | None, kinds: frozenset[type], **manner: bool) -> RemoteRun:
        catalog = self._catalog
        return RemoteRun(self._client, catalog.agent.name, run_id, execution, catalog.values, kinds, **manner)


def _check(request: Request, model: Any) -> None:
    check_request(request)
    if model is not None and not isinstance(model, str):
        raise UsageError("only one model's name can be sent: give a Model to the worker's Host, and a list too")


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
