"""The client's side: starting, resuming and signalling runs on Temporal."""

from __future__ import annotations

import contextlib
import dataclasses
import time
import uuid
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, cast

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from loopwright.core.api import opening, runner, streaming
from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.options import Request, check_request
from loopwright.core.base.errors import (
    RunConflict,
    UsageError,
)
from loopwright.core.base.events import Event
from loopwright.core.base.results import Result
from loopwright.core.execution.run import logger
from loopwright.core.journal import question_ids
from loopwright.core.journal.memory_log import MemoryLog
from loopwright.core.journal.store import Store
from loopwright.core.values.copying import MISSING
from loopwright.temporal import runs, tracing
from loopwright.temporal.catalog import Catalog
from loopwright.temporal.payloads import limit_of, pack, within
from loopwright.temporal.remote_run import RemoteRun
from loopwright.temporal.store import MemoryStore
from loopwright.temporal.worker import workflow_type

Kinds = Iterable[type[Event]] | None
_MOST_EVENTS = 45_000
"""Temporal terminates a workflow at 51,200, and the running steps need room to end."""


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
