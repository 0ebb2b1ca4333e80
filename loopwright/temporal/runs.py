"""What a client can learn of a run, and do to it, without its definition."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, cast

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import (
    Client,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowQueryFailedError,
)
from temporalio.exceptions import ApplicationError, TemporalError
from temporalio.service import RPCError, RPCStatusCode

from loopwright.core.base.errors import LoopwrightError, UnknownRun, UsageError
from loopwright.core.journal.memory_log import MemoryLog
from loopwright.core.journal.store import Store
from loopwright.temporal.payloads import Values, limit_of, unpack
from loopwright.temporal.store import MemoryStore

_OUTAGE = (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED, RPCStatusCode.UNKNOWN)
"""The errors of a server that is restarting."""
QUERY_TIMEOUT = timedelta(seconds=20)


@contextlib.contextmanager
def translate_errors(client: Client) -> Iterator[None]:
    """Turn the SDK's errors into Loopwright's."""
    try:
        yield
    except TemporalError as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        place = f"{client.service_client.config.target_host}, namespace {client.namespace}"
        raise LoopwrightError(f"Temporal ({place}) could not do that: {error}{cause}") from error


async def describe(client: Client, run_id: str) -> WorkflowExecutionDescription:
    """The run's latest execution."""
    try:
        found = await client.get_workflow_handle(run_id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        raise UnknownRun(
            f"Temporal has no run {run_id!r} in the namespace {client.namespace}. Check both, and note that Temporal "
            "deletes an ended run after the namespace's retention period"
        ) from None
    if not found.workflow_type.startswith("loopwright-"):
        raise UnknownRun(f"{run_id!r} is a {found.workflow_type} workflow, and not one of Loopwright's runs")
    return found


def is_running(execution: WorkflowExecutionDescription) -> bool:
    """Whether the run goes on."""
    return execution.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


async def final_message(client: Client, run_id: str, execution: str | None) -> dict[str, Any] | None:
    """Wait for the message that a run ends with. None if it was ended from outside, as by terminating it."""
    while True:
        try:
            return unpack(await client.get_workflow_handle(run_id, run_id=execution).result())
        except WorkflowFailureError as failure:
            cause = failure.cause
            return unpack(cause.details[0]) if isinstance(cause, ApplicationError) and cause.details else None
        except RPCError as error:
            if error.status not in _OUTAGE:
                raise
            await asyncio.sleep(0.5)


async def journal_of(client: Client, execution: WorkflowExecutionDescription) -> MemoryLog:
    """A run as it stands. It has no records if they are more than the client can carry."""
    ending = None if is_running(execution) else await final_message(client, execution.id, execution.run_id)
    log = await _from_a_worker(client, execution) if ending is None else MemoryLog.load(ending["journal"])
    if ending is None and not is_running(execution):
        log.update("crashed", log.info.details)
    elif log.last() is None and log.info.status == "failed" and limit_of(client) is None:
        log = await _from_a_worker(client, execution)
    updated = execution.close_time or execution.start_time
    log.info = dataclasses.replace(log.info, updated=updated.timestamp())
    return log


async def _from_a_worker(client: Client, execution: WorkflowExecutionDescription) -> MemoryLog:
    """A worker rebuilds the journal from the history, also that of an execution which ended without handing it on."""
    try:
        text = await client.get_workflow_handle(execution.id).query(
            "journal", limit_of(client), rpc_timeout=QUERY_TIMEOUT
        )
    except (RPCError, WorkflowQueryFailedError) as error:
        problem = f"no worker on the task queue {execution.task_queue} gave the state of run {execution.id}"
        raise LoopwrightError(f"{problem}: start one with the run's definition and storage ({error})") from None
    return MemoryLog.load(unpack(text))


async def as_store(client: Client, run_id: str) -> Store:
    """A run as it stands, to be read like a store's."""
    log = await journal_of(client, await describe(client, run_id))
    if log.last() is None:
        message = f"{log.info.details.get('message', '')} (Its steps are left out: they pass the limit on a payload.)"
        log.update(log.info.status, {**log.info.details, "message": message.lstrip()})
    return cast(Store, MemoryStore(Values(), log))


async def cancel(client: Client, run_id: str, patience: float) -> str:
    """Cancel a run, and return its status once it has ended or `patience` seconds have passed."""
    if not is_running(execution := await describe(client, run_id)):
        raise UsageError(
            f"run {run_id} is not running, so there is nothing to cancel: `loopwright show` has its status"
        )
    await client.get_workflow_handle(run_id).cancel()
    try:
        ending = await asyncio.wait_for(final_message(client, run_id, execution.run_id), patience)
    except TimeoutError:
        return "running"
    return "crashed" if ending is None else str(ending["journal"]["info"]["status"])


async def require_namespace(client: Client) -> None:
    """Raise unless the client may use its namespace."""
    with translate_errors(client):
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
