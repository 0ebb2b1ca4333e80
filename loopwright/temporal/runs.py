"""What a client can learn of a run, and do to it, without its definition."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import json
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, cast

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import (
    Client,
    WorkflowContinuedAsNewError,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowQueryFailedError,
)
from temporalio.exceptions import ApplicationError, TemporalError
from temporalio.service import RPCError, RPCStatusCode

from loopwright.core.base.errors import LoopwrightError, UnknownRun, UsageError
from loopwright.core.definitions.wait_options import signal_name
from loopwright.core.journal.store import Store
from loopwright.store import refusals
from loopwright.temporal.payloads import PayloadTooLarge, Values, limit_of, pack, unpack, within
from loopwright.temporal.store import MailLog, MemoryStore

_OUTAGE = (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED, RPCStatusCode.UNKNOWN)
"""The errors of a server that is restarting."""
QUERY_TIMEOUT = timedelta(seconds=20)
ASLEEP, WOKEN = "asleep", "woken"
"""Keys in the memo of an execution that only sleeps, and of those after it in which no question waits live."""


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


async def final_message(
    client: Client, run_id: str, execution: str | None, *, or_sleep: bool = True
) -> dict[str, Any] | None:
    """Wait for the message that a run ends or falls asleep with. None if it was ended from outside."""
    following: str | None = None
    while True:
        try:
            if following is not None:
                if ASLEEP in await (await client.get_workflow_handle(run_id, run_id=following).describe()).memo():
                    return dict((await _request_of(client, run_id, following))["ending"])
                execution, following = following, None
            return unpack(await client.get_workflow_handle(run_id, run_id=execution).result(follow_runs=not or_sleep))
        except WorkflowContinuedAsNewError as continued:
            following = continued.new_execution_run_id
        except WorkflowFailureError as failure:
            cause = failure.cause
            return unpack(cause.details[0]) if isinstance(cause, ApplicationError) and cause.details else None
        except RPCError as error:
            if error.status not in _OUTAGE:
                raise
            await asyncio.sleep(0.5)


async def _request_of(client: Client, run_id: str, execution: str) -> dict[str, Any]:
    first = await anext(client.get_workflow_handle(run_id, run_id=execution).fetch_history_events(page_size=1))
    [text] = await client.data_converter.decode(first.workflow_execution_started_event_attributes.input.payloads)
    return unpack(text)


async def tell(client: Client, execution: WorkflowExecutionDescription, name: str, *args: Any) -> bool:
    """Send one of Temporal's signals to this very execution. False if it has ended."""
    try:
        await client.get_workflow_handle(execution.id, run_id=execution.run_id).signal(name, args=args)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    return True


async def signal(client: Client, run_id: str, name: str, encoded: str, key: str | None) -> None:
    """Send a run a signal. A run that has ended and can be resumed gets an execution that sleeps, to keep it."""
    try:
        signal_name(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if key is not None and not isinstance(key, str):
        raise UsageError(f"a signal's key is text, not {key!r}: write str(key)")
    if (limit := limit_of(client)) is not None and len(json.dumps(encoded)) > limit:
        raise PayloadTooLarge(
            f"the signal's value passes Temporal's {limit / 1e6:g} MB: send a file's name in its place"
        )
    mail = name, encoded, key, time.time()
    while is_running(last := await describe(client, run_id)):
        if await tell(client, last, "mail", *mail):
            return
    log = await resumable_journal(client, last)
    if key in log.keys:
        return
    if log.info.status == "completed":
        raise refusals.completed(run_id, "signal")
    request = await _request_of(client, run_id, last.run_id) | {"journal": log.dump(), "ending": {}}
    await client.start_workflow(
        last.workflow_type,
        within(limit, pack(request), "the run's journal"),
        id=run_id,
        task_queue=last.task_queue,
        memo={ASLEEP: "Keeping signals until the run is resumed."},
        start_signal="mail",
        start_signal_args=mail,
    )


async def resumable_journal(client: Client, execution: WorkflowExecutionDescription) -> MailLog:
    """An ended run's journal, or raise if it is needed and cannot be had."""
    log = await journal_of(client, execution)
    if log.last() is None and log.info.status != "completed":
        raise PayloadTooLarge(
            f"the journal of run {execution.id} is more than Temporal carries. Give the client and every "
            "worker a shared folder with --payloads, then resume it"
        )
    return log


async def journal_of(client: Client, execution: WorkflowExecutionDescription) -> MailLog:
    """A run as it stands. It has no records if they are more than the client can carry."""
    ending = None if is_running(execution) else await final_message(client, execution.id, execution.run_id)
    log = await _from_a_worker(client, execution) if ending is None else MailLog.load(ending["journal"])
    if ending is None and not is_running(execution):
        log.update("crashed", log.info.details)
    elif log.last() is None and log.info.status == "failed" and limit_of(client) is None:
        log = await _from_a_worker(client, execution)
    updated = execution.close_time or execution.start_time
    log.info = dataclasses.replace(log.info, updated=updated.timestamp())
    return log


async def _from_a_worker(client: Client, execution: WorkflowExecutionDescription) -> MailLog:
    """A worker rebuilds the journal from the history, also that of an execution which ended without handing it on."""
    try:
        text = await client.get_workflow_handle(execution.id).query(
            "journal", limit_of(client), rpc_timeout=QUERY_TIMEOUT
        )
    except (RPCError, WorkflowQueryFailedError) as error:
        problem = f"no worker on the task queue {execution.task_queue} gave the state of run {execution.id}"
        raise LoopwrightError(f"{problem}: start one with the run's definition and storage ({error})") from None
    return MailLog.load(unpack(text))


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
        ending = await asyncio.wait_for(final_message(client, run_id, execution.run_id, or_sleep=False), patience)
    except TimeoutError:
        return "running"
    return "crashed" if ending is None else str(ending["journal"]["info"]["status"])


async def require_namespace(client: Client) -> None:
    """Raise unless the client may use its namespace."""
    with translate_errors(client):
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
