"""The Temporal workflow. Each execution resumes the run from a journal, and ends by handing the journal on.

A run that pauses on a deadline or a signal continues as new into an execution that only sleeps. That one's request
holds the `ending` for the client, and a timer, a signal or a resume makes it continue as new again.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import dataclasses
import math
from collections.abc import AsyncIterator
from typing import Any, ClassVar, NoReturn, cast

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from loopwright.core.api.context import Context
from loopwright.core.api.options import Request
from loopwright.core.api.runner import Ending, Runner, waiting_for
from loopwright.core.base import events
from loopwright.core.base.errors import InvalidAnswer, LoopwrightError, RunFailed, WorkflowChanged, hint
from loopwright.core.base.interrupts import Paused
from loopwright.core.base.results import Result, moment_text
from loopwright.core.base.stand_ins import describe_error
from loopwright.core.execution.questions import LiveQuestion, summarize_question
from loopwright.core.journal import question_ids
from loopwright.core.journal.addresses import path_of
from loopwright.core.journal.memory_log import MemoryLog
from loopwright.core.journal.store import Store
from loopwright.core.runtime import engine
from loopwright.temporal import tracing
from loopwright.temporal.activities import HostedAgent
from loopwright.temporal.executor import HANDOVER, DispatchingRun
from loopwright.temporal.payloads import PayloadTooLarge, pack, unpack, within
from loopwright.temporal.runs import ASLEEP, WOKEN
from loopwright.temporal.runtime import CancelScope, Event, WorkflowRuntime
from loopwright.temporal.store import MailLog, MemoryStore

REPORTED = frozenset({events.Progress, events.GuardWarning, events.Retrying})
"""The events that a client can follow, beside questions."""
_EVENTS_KEPT = 100
_OF_ONE_EXECUTION = ("ending", "later_answers", "given_at", "timeouts_used", "next_starts")


class _Runner(Runner):
    run: DispatchingRun

    def __init__(self, host: HostedAgent, request: dict[str, Any], log: MailLog) -> None:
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
        self.run.mailbox.given_at = request.get("given_at", {})
        self.hands_over = False
        self._log = log
        store = cast(Store, MemoryStore(catalog.values, log))
        for encoded, at in request.get("later_answers", ()):
            try:
                self._add_answers(store, catalog.values.decode(encoded), at)
            except LoopwrightError as error:  # which must not keep the run from going back to sleep
                self.run.refused_answers.append(str(error))
        answers = None if "refused_answers" in request else self.run.answers
        self._request = Request(store=store, run_id=run_id, resume=True, model=request["model"], answers=answers)

    def _add_answers(self, store: Store, answers: dict[str, Any], at: float) -> None:
        question_ids.require_pending(store, self._log, answers)
        if twice := [identity for identity in answers if identity in self.run.answers]:
            raise InvalidAnswer(f"the question {twice[0]} already has an answer, and the first one stands")
        self.run.answers |= answers
        self.run.mailbox.given_at |= dict.fromkeys(answers, at)

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        earlier = self._log.info  # opening replaces it
        async with super().opened():
            await self.run.mailbox.open(self._log, earlier, resuming=True)
            yield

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

    @workflow.init
    def __init__(self, text: str) -> None:
        self._request = unpack(text)
        self._log = MailLog.load(self._request["journal"])
        self._resumes: list[dict[str, Any]] = []
        """The requests to resume that the next execution is to carry out."""
        self._alarm = Event()
        self._is_cancelled = False
        self._runtime = WorkflowRuntime()
        """Queries and signals have tasks of their own, so each that reaches into the run sets it too."""
        self._runner: _Runner | None = None
        self._events: collections.deque[tuple[int, events.Event]] = collections.deque(maxlen=_EVENTS_KEPT)
        self._asked: set[str] = set()
        self._verdicts: list[tuple[str, dict[str, Any]]] = []

    @workflow.run
    async def run(self, text: str) -> str:
        engine.runtime.set(self._runtime)
        request, log = self._request, self._log
        if "ending" in request:
            await self._sleep()
            self._go_on({"wait": False}, memo={WOKEN: True})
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
            if log.info.status == "running" or (_has_alarm(log) and not (self._runner and self._runner.result)):
                log.update("failed", {**log.info.details, "message": str(error)})
        result = None if self._runner is None else self._runner.result
        try:
            if self._runner is not None and result is not None:
                ending = self._go_on_unless_over(self._runner, result, ending)
            text = self._final_message(ending, result, log, request["limit"])
        except LoopwrightError as error:
            ending, text = self._unsent(error, result, log)
        if "error" in ending and log.info.status == "failed":
            raise ApplicationError(log.info.details["message"][:2000], text, type="RunFailed", non_retryable=True)
        return text

    async def _sleep(self) -> None:
        """Until the run is due, resumed or cancelled."""
        wake_at = self._log.info.details.get("wake_at") if _has_alarm(self._log) else None
        try:
            with CancelScope() as timer:
                if wake_at is not None:
                    timer.cancel_in(wake_at - workflow.time())
                await self._alarm.wait()
        except asyncio.CancelledError:
            self._is_cancelled = True

    def _go_on_unless_over(self, runner: _Runner, result: Result, ending: dict[str, Any]) -> dict[str, Any]:
        """Continue as new, or return the ending."""
        run, log = runner.run, self._log
        if not ending and runner.hands_over and not run.cancelled:
            log.update("running", {**log.info.details, "message": "", **_waits_in(run.handed_over)})
            clocks = {"timeouts_used": run.timeouts_used, "next_starts": run.inherited_starts | run.next_starts}
            self._go_on(self._unfinished(run) | clocks)
        if result.status == "paused" and (self._resumes or (run.cancelled and _has_alarm(log))):
            self._is_cancelled = run.cancelled
            self._go_on(self._unfinished(run))
        if result.status == "paused" and _has_alarm(log):
            shown = {"result": self.host.catalog.values.encode(result), "events": self._events_after(0)}
            self._go_on({"ending": ending | shown}, memo={ASLEEP: result.message[:500]})
        if not ending and result.status == "completed" and any(each["has_answers"] for each in self._resumes):
            return {"error": describe_error(InvalidAnswer("the run completed without the answers"))}
        return ending

    def _go_on(self, carried: dict[str, Any], memo: dict[str, Any] | None = None) -> NoReturn:
        """Continue as new, as any resumes ask. With no `memo`, the next execution has this one's."""
        request = {name: value for name, value in self._request.items() if name not in _OF_ONE_EXECUTION}
        request |= {"answers": self.host.catalog.values.encode({}), "refused_answers": [], "events": "[]"}
        request |= {"journal": self._log.dump(), "cancelled": self._is_cancelled, **carried}
        task_queue = None
        for resume in self._resumes:
            request |= resume["settings"] | {"model": resume["settings"]["model"] or request["model"]}
            request.setdefault("later_answers", []).append((resume["answers"], resume["at"]))
            task_queue, memo = resume["task_queue"], {"followed" if request["wait"] else WOKEN: True}
        # With no result to fail with, an overlong request is left for Temporal to refuse.
        limit = None if "ending" in self._request else request["limit"]
        workflow.continue_as_new(within(limit, pack(request), _journal_of(self._log)), task_queue=task_queue, memo=memo)

    async def _execute(self, runner: _Runner, trace: dict[str, str]) -> None:
        async def work() -> None:
            with tracing.continuing(trace):
                async with runner.opened():
                    if self._request.get("cancelled"):
                        runner.cancel()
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

    def _unfinished(self, run: DispatchingRun) -> dict[str, Any]:
        """What the next execution needs, if no client is to see this one end."""
        return {
            "given_at": run.mailbox.given_at,
            "answers": self.host.catalog.values.encode(run.answers),
            "refused_answers": run.refused_answers,
            "events": self._events_after(0),
            "verdicts": self._verdicts[-_EVENTS_KEPT:],
        }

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
        return ending, pack({**ending, **rest, "journal": MemoryLog(log.info, ()).dump()})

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
        dumped, runner = self._log.dump(), self._runner
        if runner is not None and runner.root is not None and runner.result is None:
            progress = next((e for _, e in reversed(self._events) if isinstance(e, events.Progress)), None)
            total = f" of {progress.total:,}" if progress and progress.total is not None else ""
            done = f"{progress.path} has done {progress.iteration:,}{total}." if progress else ""
            standing = runner.run.standing
            dumped["info"]["details"] |= {
                **_waits_in(standing),
                "message": f"{done} {waiting_for(standing) if standing.waits else ''}".strip(),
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
        """Answer a question. `verdict` tells what became of that. The receipt may end in @ and the time of sending."""
        engine.runtime.set(self._runtime)
        verdict = dict[str, Any]()
        waiting = self._waiting()
        try:
            if (sent := receipt.partition("@")[2]) and self._runner is not None and identity in waiting:
                at, deadline = min(float(sent), workflow.time()), waiting[identity].deadline
                self._runner.run.mailbox.expire_before(at)
                if deadline is not None and at > deadline:
                    raise InvalidAnswer(f"the question {identity} expired at {moment_text(deadline)}")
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
        if self._runner is None:
            return "ending" not in self._request
        was_asked = any(self.host.catalog.values.decode(r.data)["id"] == identity for r in self._log.questions())
        return was_asked and (self._runner.run.halt is HANDOVER or identity not in self._asked)

    @workflow.signal
    async def mail(self, name: str, encoded: str, key: str | None, sent: float) -> None:
        """Take a signal in. It is dated by its sender, since this code does not run while the workers are down."""
        engine.runtime.set(self._runtime)
        if not self._log.post(name, encoded, key, min(sent, workflow.time())):
            return
        if self._runner is not None:
            await self._runner.run.mailbox.collect(math.inf)
        elif _has_alarm(self._log) and any(wait["signal"] == name for wait in self._log.info.details.get("waits", ())):
            self._alarm.set()

    @workflow.signal
    def resume(self, text: str) -> None:
        """Resume a run that sleeps, or one that was woken once it pauses again."""
        resume = unpack(text)
        self._resumes.append(resume | {"at": min(resume["at"], workflow.time())})
        self._alarm.set()

    @workflow.signal
    def leave_pending(self, identity: str) -> None:
        """Stop waiting for an answer, so that the run pauses on the question."""
        if question := self._waiting().get(identity):
            question.settled.set()


def _has_alarm(log: MemoryLog) -> bool:
    """Whether the run is paused on something that comes by itself."""
    return log.info.status == "paused" and ("wake_at" in log.info.details or "waits" in log.info.details)


def _waits_in(pause: Paused) -> dict[str, Any]:
    """The details that a paused run would have."""
    details = {"waits": [wait._asdict() for wait in pause.waits], "wake_at": pause.due}
    return {name: value for name, value in details.items() if value}


def _journal_of(log: MemoryLog) -> str:
    largest = max(log.records(), key=lambda record: len(record.data))
    return f"the run's journal, whose largest record is that of {path_of(largest.address) or 'its input'},"
