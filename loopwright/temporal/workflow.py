"""The Temporal workflow. Each execution resumes the run from a journal, and ends by handing the journal on."""

from __future__ import annotations

import asyncio
import collections
import dataclasses
import math
from typing import Any, ClassVar, cast

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from loopwright.core.api.context import Context
from loopwright.core.api.options import Request
from loopwright.core.api.runner import Ending, Runner
from loopwright.core.base import events
from loopwright.core.base.errors import InvalidAnswer, LoopwrightError, RunFailed, WorkflowChanged, hint
from loopwright.core.base.results import Result
from loopwright.core.execution.questions import LiveQuestion, summarize_question
from loopwright.core.journal.addresses import path_of
from loopwright.core.journal.memory_log import MemoryLog
from loopwright.core.journal.store import Store
from loopwright.core.runtime import engine
from loopwright.temporal import tracing
from loopwright.temporal.activities import HostedAgent
from loopwright.temporal.executor import HANDOVER, DispatchingRun
from loopwright.temporal.payloads import PayloadTooLarge, describe_error, pack, unpack, within
from loopwright.temporal.runtime import WorkflowRuntime
from loopwright.temporal.store import MemoryStore

REPORTED = frozenset({events.Progress, events.GuardWarning, events.Retrying})
"""The events that a client can follow, beside questions."""
_EVENTS_KEPT = 100


class _Runner(Runner):
    run: DispatchingRun

    def __init__(self, host: HostedAgent, request: dict[str, Any], log: MemoryLog) -> None:
        catalog, run_id = host.catalog, log.info.run_id
        super().__init__(catalog.agent, Request(run_id=run_id))
        self.run = DispatchingRun(
            host, run_id, request["model"] or log.info.details.get("model") or host.model, request
        )
        self.run.answers = catalog.values.decode(request["answers"])
        self.run.has_short_ids = not request.get("wide_ids")
        self.run.waiting = {} if request["wait"] else None
        self.run.refused_answers = request.get("refused_answers", [])
        self.run.timeouts_used = request.get("timeouts_used", {})
        self.run.inherited_starts = request.get("next_starts", {})
        self.hands_over = False
        store = cast(Store, MemoryStore(catalog.values, log))
        answers = None if "refused_answers" in request else self.run.answers
        self._request = Request(store=store, run_id=run_id, resume=True, model=request["model"], answers=answers)

    async def _work(self, root: Context) -> tuple[Ending, Any]:
        ending, output = await super()._work(root)
        if ending.reason is HANDOVER and self.run.halt is HANDOVER:
            self.hands_over = True
            return Ending("cancelled"), output
        if ending.reason is HANDOVER:
            ending.reason = self.run.halt
        return ending, output

    async def _heed_cancel_requests(self) -> None:
        await engine.sleep(math.inf)  # they come from Temporal


class RunWorkflow:
    """Each `Host` registers a subclass that knows it."""

    host: ClassVar[HostedAgent]

    def __init__(self) -> None:
        self._runtime = WorkflowRuntime()
        """Queries and signals have tasks of their own, so each that reaches into the run sets it too."""
        self._runner: _Runner | None = None
        self._log: MemoryLog | None = None
        self._events: collections.deque[tuple[int, events.Event]] = collections.deque(maxlen=_EVENTS_KEPT)
        self._asked: set[str] = set()
        self._verdicts: list[tuple[str, dict[str, Any]]] = []

    @workflow.run
    async def run(self, text: str) -> str:
        engine.runtime.set(self._runtime)
        request = unpack(text)
        log = self._log = MemoryLog.load(request["journal"])
        self._events.extend(map(tuple, self.host.catalog.values.decode(request["events"])))
        self._verdicts[:0] = request.get("verdicts", ())
        try:
            self.host.catalog.require_same(request["definition"])
            self._runner = runner = _Runner(self.host, request, log)
            runner.run.listen(self._note, REPORTED | {events.Question})
            await self._execute(runner, request["trace"])
            ending: dict[str, Any] = {}
        except RunFailed as failure:
            ending = {"failed_at": failure.path, "error": failure.__cause__ and describe_error(failure.__cause__)}
        except LoopwrightError as error:
            if isinstance(error, WorkflowChanged) and self._runner is None and workflow.unsafe.is_replaying():
                raise  # another worker accepted this execution, and Temporal offers it again until such a one takes it
            ending = {"error": describe_error(error)}
            if log.info.status == "running":
                log.update("failed", {**log.info.details, "message": str(error)})
        result = None if self._runner is None else self._runner.result
        try:
            if not ending and self._runner and self._runner.hands_over and not self._runner.run.cancelled:
                workflow.continue_as_new(self._next_request(request, self._runner.run, log))
            text = self._final_message(ending, result, log, request["limit"])
        except LoopwrightError as error:
            ending, text = self._unsent(error, result, log)
        if "error" in ending and log.info.status == "failed":
            raise ApplicationError(log.info.details["message"][:2000], text, type="RunFailed", non_retryable=True)
        return text

    async def _execute(self, runner: _Runner, trace: dict[str, str]) -> None:
        async def work() -> None:
            with tracing.continuing(trace):
                async with runner.opened():
                    await runner.execute()

        # In a task of its own, so that Temporal's cancellation reaches the steps through the runner, in order.
        task = asyncio.create_task(work())
        while not task.done():
            try:
                await workflow.wait([task])
            except asyncio.CancelledError:
                runner.cancel()
        task.result()

    async def _note(self, event: events.Event) -> None:
        if isinstance(event, events.Question):
            self._asked.add(event.id)
        else:
            self._events.append((self._events[-1][0] + 1 if self._events else 1, event))

    def _events_after(self, number: int) -> str:
        return self.host.catalog.values.encode([list(entry) for entry in self._events if entry[0] > number])

    def _next_request(self, request: dict[str, Any], run: DispatchingRun, log: MemoryLog) -> str:
        log.update("running", {**log.info.details, "message": ""})
        carried = {
            "journal": log.dump(),
            "answers": self.host.catalog.values.encode(run.answers),
            "refused_answers": run.refused_answers,
            "timeouts_used": run.timeouts_used,
            "next_starts": run.inherited_starts | run.next_starts,
            "events": self._events_after(0),
            "verdicts": self._verdicts[-_EVENTS_KEPT:],
        }
        return within(request["limit"], pack(request | carried), _journal_of(log))

    def _final_message(self, ending: dict[str, Any], result: Result | None, log: MemoryLog, limit: int | None) -> str:
        message = {**ending, "result": self.host.catalog.values.encode(result), "events": self._events_after(0)}
        text = pack({**message, "journal": log.dump()})
        if limit is not None and len(text) > limit and log.info.status == "completed":
            text = pack({**message, "journal": {**log.dump(), "records": []}})  # nothing is left to resume
        return within(limit, text, f"the result or {_journal_of(log)}")

    def _unsent(self, error: LoopwrightError, result: Result | None, log: MemoryLog) -> tuple[dict[str, Any], str]:
        """The ending of a run whose work cannot be carried out of the workflow."""
        message = f"Failed at {log.info.name}: {type(error).__name__}: {error}"
        if isinstance(error, PayloadTooLarge):
            message += ". With that folder, resuming the run repeats no finished step"
        if result is not None and result.status == "failed":
            message = f"{result.message[:2000]}\n{message}"
        log.update("failed", {**log.info.details, "message": message, "pending": []})
        if result is not None:
            emptied: Any = {"output": None, "state": {}, "errors": [], "pending": [], "loops": {}, "stop_reason": None}
            result = dataclasses.replace(result, status="failed", message=message, **emptied)
        ending = {"failed_at": log.info.name, "error": describe_error(error)}
        rest = {"result": self.host.catalog.values.encode(result), "events": "[]"}
        return ending, pack({**ending, **rest, "journal": {**log.dump(), "records": []}})

    def _waiting(self) -> dict[str, LiveQuestion]:
        return self._runner.run.unanswered if self._runner else {}

    @workflow.query
    def news(self, after: int) -> str:
        """The events after number `after`, and the questions that wait."""
        pending = self.host.catalog.values.encode([question.pending for question in self._waiting().values()])
        return pack({"events": self._events_after(after), "pending": pending})

    @workflow.query
    def journal(self, limit: int | None) -> str:
        """The run as it stands, without its records if it is longer than `limit`."""
        engine.runtime.set(self._runtime)
        assert self._log is not None
        dumped, runner = self._log.dump(), self._runner
        if runner is not None and runner.root is not None and runner.result is None:
            progress = next((e for _, e in reversed(self._events) if isinstance(e, events.Progress)), None)
            total = f" of {progress.total:,}" if progress and progress.total is not None else ""
            dumped["info"]["details"] |= {
                "message": f"{progress.path} has done {progress.iteration:,}{total}." if progress else "",
                "elapsed": runner.run.clock.elapsed,
                "usage": dataclasses.asdict(runner.usage),
                "pending": [summarize_question(question.pending) for question in self._waiting().values()],
            }
        text = pack(dumped)
        return text if limit is None or len(text) <= limit else pack({**dumped, "records": []})

    # Not an update. A worker that has to replay first may merge an update into the task before it, where the question
    # is not waiting yet, and a later replay does not.
    @workflow.signal
    def answer(self, receipt: str, identity: str, encoded: str) -> None:
        """Answer a question. `verdict` tells what became of that."""
        engine.runtime.set(self._runtime)
        waiting, verdict = self._waiting(), dict[str, Any]()
        try:
            if identity not in waiting:
                raise InvalidAnswer(f"no question with the id {identity!r} is waiting.{hint(identity, waiting)}")
            waiting[identity].give(self.host.catalog.values.decode(encoded))
        except Exception as error:  # any other would fail the workflow task, again and again
            verdict = {"refused": str(error)[:2000], "later": identity not in waiting and self._may_yet_ask(identity)}
        self._verdicts.append((receipt, verdict))

    @workflow.query
    def verdict(self, receipt: str) -> dict[str, Any] | None:
        """Empty if an answer was taken. Else why it was `refused`, and whether to try again `later`."""
        return dict(self._verdicts).get(receipt)

    def _may_yet_ask(self, identity: str) -> bool:
        if self._runner is None or self._log is None:
            return True
        was_asked = any(self.host.catalog.values.decode(r.data)["id"] == identity for r in self._log.questions())
        return was_asked and (self._runner.run.halt is HANDOVER or identity not in self._asked)

    @workflow.signal
    def leave_pending(self, identity: str) -> None:
        """Stop waiting for an answer, so that the run pauses on the question."""
        if question := self._waiting().get(identity):
            question.settled.set()


def _journal_of(log: MemoryLog) -> str:
    largest = max(log.records(), key=lambda record: len(record.data))
    return f"the run's journal, whose largest record is that of {path_of(largest.address) or 'its input'},"
