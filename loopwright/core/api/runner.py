"""Carries out one stretch of a run, from a start or a resume to the result."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from loopwright.core.api import opening, sessions
from loopwright.core.api.context import Context
from loopwright.core.api.options import Request, check_request
from loopwright.core.base.errors import (
    InvalidAnswer,
    LoopwrightError,
    RunFailed,
    StoreError,
    UsageError,
    WorkflowChanged,
)
from loopwright.core.base.interrupts import Fatal, Paused, Reason, StepFailed, Stopped
from loopwright.core.base.results import Result, Status, moment_of, moment_text
from loopwright.core.base.usage import NO_USAGE, Usage
from loopwright.core.execution import failures, invocation
from loopwright.core.execution.inputs import Inputs
from loopwright.core.execution.last_output import PREVIEW_LENGTH, note_output
from loopwright.core.execution.questions import summarize_question
from loopwright.core.execution.run import Run, logger
from loopwright.core.execution.scope import Scope
from loopwright.core.journal.journal import Journal
from loopwright.core.journal.sessions import first_state
from loopwright.core.journal.shape_check import outline
from loopwright.core.journal.store import Inbox, NewsLog, Store, own_modules
from loopwright.core.runtime import engine, polling
from loopwright.core.runtime.resources import own_resources
from loopwright.core.runtime.timer import Timer
from loopwright.core.values.conversion import preview
from loopwright.core.values.copying import MISSING, UncopyableValue, copy_value

if TYPE_CHECKING:
    from loopwright.core.api.agent import BaseAgent


@dataclass
class Ending:
    """How a stretch ended."""

    status: Status
    reason: Reason | None = None
    failure: StepFailed | None = None
    pause: Paused = field(default_factory=lambda: Paused([]))
    is_refusal: bool = False
    """Whether the replay found that the workflow does not fit the records."""


class Runner:
    """Enter `opened()`, which refuses a bad request before anything runs, then await `execute()`."""

    def __init__(self, agent: BaseAgent, request: Request) -> None:
        check_request(request)
        self.run = Run(request.run_id or uuid.uuid4().hex[:12], request.deps, request.model)
        self.run.answers = dict(request.answers or {})
        self.result: Result | None = None
        self.goes_on_later = False
        """Set it before `cancel` to leave a stored run due, for the next process to wake."""
        self.root: Context | None = None
        self._agent = agent
        self._request = request
        self._details: dict[str, Any] = {}
        self._input: Any = None
        self._state: dict[str, Any] = {}
        self._session: sessions.SessionWriter | None = None
        self._cancelling = engine.CancelScope()

    @property
    def usage(self) -> Usage:
        return NO_USAGE if self.root is None else self.root._scope.meter.total

    def cancel(self) -> None:
        self.run.cancelled, self.run.yield_at = True, 0.0
        self._cancelling.cancel()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        request, source = self._request, self._agent._source
        is_new = not request.resume and request.fork is None
        self._input = copy_value(source.input) if request.input is MISSING else request.input
        self._state = own_copy({**(source.state if is_new else {}), **(request.state or {})})
        async with contextlib.AsyncExitStack() as stack:
            store = request.store
            if isinstance(store, str | os.PathLike):
                store = await stack.enter_async_context(opening.store_at(store, create=is_new))
            if store is not None:
                stack.callback(own_modules.set, own_modules.get({}))
                own_modules.set(source.modules)
                self._session = await stack.enter_async_context(sessions.joined(store, self._agent, request, self.run))
                await self._open(store)
                assert self.run.journal is not None
                stack.callback(self.run.journal.log.close)
                await self.run.journal.read_ahead(self._agent.name)
                log: Any = self.run.journal.log
                has_inbox = isinstance(store, Inbox) and hasattr(log, "mail")  # a subclass may give logs of its own
                await self.run.mailbox.open(log if has_inbox else None, log.info, resuming=not is_new)
                if self._session is not None:
                    await self._session.begin()
            self.run.model = self.run.model or self._details.get("model") or source.model
            self.run.override_model = source.override_model or self._details.get("override_model")
            if source.open_output and (file := source.output_file or self._details.get("output_file")):
                self.run.item_listener = source.open_output(self._agent, file, not request.resume)
            yield

    async def _open(self, store: Store) -> None:
        agent, request, run = self._agent, self._request, self.run
        given = {"file": agent._source.file, "model": request.model, "override_model": agent._source.override_model}
        given["output_file"] = agent._source.output_file
        if request.model is None and agent._source.model is None and not run.executor.replays:
            given["environment_model"] = os.environ.get("LOOPWRIGHT_MODEL") or None  # a server has another environment
        details: dict[str, Any] = {name: value for name, value in given.items() if _is_names(value)}
        if not (agent._source.capture_content if request.capture_content is None else request.capture_content):
            details["capture_content"] = False
        if run.session is not None and not request.resume:
            details["follows"] = run.session.place
        if run.session is not None and request.session is not None:
            details["session"] = request.session
            for key in run.session.past.state.keys() - (request.state or {}).keys():
                self._state.pop(key, None)  # the file's default
        if request.resume:
            opened = await opening.resume(store, agent, run, request.retry_failed, details, request.waking)
        elif request.fork is not None:
            opened = await opening.fork(store, agent, request.fork, request.at, run, self._state, details)
        else:
            opened = await opening.create(store, agent, run.id, self._input, self._state, details)
        self._details, self._input, self._state = opened.details, opened.input, opened.state
        run.journal = Journal(store, opened.log, resuming=opened.resuming, compact=opened.details["compact"])
        run.journal.patches = opened.patches
        run.journal.keeps_evidence = opened.has_wiring and not run.executor.replays
        if opened.details.get("capture_content", True) and not run.journal.compact:
            run.inputs = Inputs(run.journal)
        run.clock = Timer(opened.details.get("elapsed", 0.0))
        run.telemetry.first_span = opened.details.get("trace")

    async def execute(self) -> Result:
        """Do the work and save how it ended, also when the caller's task is cancelled."""
        root = self.root = Context(
            None, self._agent._plan, None, Scope(self.run, first_state(self.run.session, self._state))
        )
        ending, output = Ending("cancelled"), MISSING
        try:
            with self._cancelling:
                async with contextlib.AsyncExitStack() as stack:
                    await stack.enter_async_context(own_resources())
                    if self._session is not None:
                        stack.enter_context(self._session.at_work())
                    if self.run.journal is not None:
                        await stack.enter_async_context(engine.alongside(self._heed_cancel_requests))
                    ending, output = await self._work(root)
        finally:
            with engine.CancelScope(shield=True):
                ending = await self._finish(root, ending, output)
            if self._session is not None and self.run.journal is not None:
                self.run.journal.log.close()  # now, since a stream's block may send the next message
                self._session.close()
        assert self.result is not None
        if ending.failure is not None:
            raise RunFailed(self.result, ending.failure.path) from ending.failure.__cause__
        if ending.status == "stopped":
            logger.warning("run %s stopped: %s", self.run.id, self.result.message)
        if ending.status in ("completed", "paused"):
            unused = [f"the run no longer asks {identity}" for identity in self.run.answers]
            if refused := self.run.refused_answers + unused:
                raise InvalidAnswer("; ".join(refused), self.result)
        return self.result

    async def _work(self, root: Context) -> tuple[Ending, Any]:
        try:
            if self.run.cancelled:
                await self.run.take_turn()
            return Ending("completed"), await invocation.invoke(root, self._input)
        except StepFailed as failure:
            return Ending("failed", failure=failure), MISSING
        except Fatal as fatal:
            is_refusal = isinstance(fatal.failure.__cause__, WorkflowChanged)
            return Ending("failed", failure=fatal.failure, is_refusal=is_refusal), MISSING
        except Stopped as stopped:
            return Ending("stopped", reason=stopped.reason), MISSING
        except Paused as paused:
            return Ending("paused", pause=paused), MISSING
        except Exception as error:
            return Ending("failed", failure=StepFailed._of(root.path, error)), MISSING

    async def _heed_cancel_requests(self) -> None:
        assert self.run.journal is not None
        log, mailbox, store = self.run.journal.log, self.run.mailbox, self.run.journal.store
        news = cast(NewsLog, log)
        while True:
            if hasattr(type(log), "has_news"):  # a wrapper that forwards unknown names may have its own requests
                await polling.until(
                    lambda: news.has_news(is_listening=mailbox.is_listening), id(store), news.news_stamp
                )
            else:
                await engine.sleep(polling.INTERVAL)
            with contextlib.suppress(LoopwrightError):  # a broken store fails the next commit, with its step's path
                if log.cancel_requested():
                    return self.cancel()
                if mailbox.is_listening:
                    await mailbox.collect(engine.wall_time())
                    await log.commit()  # of any answer that was refused

    async def _finish(self, root: Context, ending: Ending, output: Any) -> Ending:
        if output is MISSING:
            output = root._output_so_far()
        self.result = result = self._result(root, ending, None if output is MISSING else output)
        if (journal := self.run.journal) is not None:
            try:
                if self._session is not None:
                    await self._session.save(result.status, result.output)
                if ending.failure is not None and not ending.is_refusal:
                    failures.note_last(journal, root, ending.failure)
                details = {**self._details, **self._summary(result)}
                if len(details["output"]) > PREVIEW_LENGTH and not (journal.compact or ending.is_refusal):
                    note_output(journal, root, result.output)
                if ending.pause.waits:
                    details["waits"] = [wait._asdict() for wait in ending.pause.waits]
                if ending.status == "paused" and self.run.mailbox.has_missed_mail:
                    details["wake_at"] = engine.wall_time()
                elif ending.pause.due is not None:
                    details["wake_at"] = ending.pause.due
                still_due = {"put_off": True, "wake_at": engine.wall_time()}
                if self._was_put_off(ending):
                    del details["pending"]  # it never came to list them, so the journal has to be asked
                    journal.log.update("paused", {**details, **still_due, "message": "Interrupted."})
                elif ending.is_refusal and self._request.waking:  # `unfit` has later passes rehearse, and run nothing
                    journal.log.update("paused", {**journal.log.info.details, **still_due, "unfit": True})
                elif not self._lost_its_store(ending):
                    journal.log.update(
                        result.status, {k: v for k, v in details.items() if k not in opening.CRASH_COUNT}
                    )
                await journal.log.commit()
            except LoopwrightError as error:
                if ending.failure is None:
                    ending = Ending("failed", failure=StepFailed._of(root.path, error))
                    self.result = self._result(root, ending, result.output)
        return ending

    def _was_put_off(self, ending: Ending) -> bool:
        """Whether its process is ending, rather than anyone wanting the run cancelled. It is then due again at once."""
        return ending.status == "cancelled" and (
            self.goes_on_later or bool(self._request.waking and not self.run.cancelled)
        )

    def _lost_its_store(self, ending: Ending) -> bool:
        """Whether a woken run failed for want of its store. Nobody would resume it, so it is left as crashed."""
        return bool(self._request.waking and ending.failure and type(ending.failure.__cause__) is StoreError)

    def _result(self, root: Context, ending: Ending, output: Any) -> Result:
        scope = root._scope
        path, main = min(reversed(scope.loops.items()), key=lambda pair: pair[1].depth, default=("", None))
        stop_reason = main.stop_reason if main and ending.status == "completed" else None
        if ending.reason is not None:
            stop_reason, message = ending.reason
        elif ending.failure is not None:
            message = f"Failed at {ending.failure}"
        elif ending.status == "paused":
            message = waiting_for(ending.pause)
        elif ending.status == "cancelled" or main is None:
            message = "Cancelled." if ending.status == "cancelled" else "Completed."
        else:
            maps = (f"{node.path}/" for node in outline(self._agent) if node.type == "map")
            is_one_of_many = "/" in path and any(map(path.startswith, maps))
            message = f"For the map's last item: {main.message}" if is_one_of_many else main.message
        if ending.status == "completed" and (listener := self.run.item_listener) is not None and listener.lack:
            message += f" {listener.lack}"
        if scope.errors:
            message += f" Passed over {len(scope.errors):,} failure{'s' * (len(scope.errors) > 1)}."
        return Result(
            self.run.id,
            ending.status,
            output,
            message,
            stop_reason,
            main.iterations if main else 0,
            scope.state.to_dict(),
            scope.meter.total,
            list(scope.errors),
            ending.pause.pending,
            dict(scope.loops),
            self.run.clock.elapsed,
            evidence=main.evidence if main else {},
            wake_at=moment_of(ending.pause.due),
        )

    def _summary(self, result: Result) -> dict[str, Any]:
        """A summary of the run that can be read without its workflow, as plain JSON."""
        return {
            "message": result.message,
            "stop_reason": result.stop_reason,
            "iterations": result.iterations,
            "errors": len(result.errors),
            "usage": dataclasses.asdict(result.usage),
            "elapsed": result.elapsed,
            "output": preview(result.output, PREVIEW_LENGTH),
            "pending": [summarize_question(pending) for pending in result.pending],
            "trace": self.run.telemetry.first_span,
        }


def _is_names(value: Any) -> bool:
    """Whether `value` is a name or a list of names, which can be stored with a run."""
    return isinstance(value, str) or (isinstance(value, list | tuple) and all(isinstance(v, str) for v in value))


def waiting_for(pause: Paused) -> str:
    """What a run waits for, as a sentence."""
    signals = sorted({wait.signal for wait in pause.waits if wait.signal is not None})
    wanted = [f"{len(pause.pending)} answer{'s' * (len(pause.pending) > 1)}"] if pause.pending else []
    if signals:
        wanted.append(f"the signal {signals[0]!r}" if len(signals) == 1 else f"{len(signals):,} signals")
    until = "" if pause.due is None else f" until {moment_text(pause.due)}"
    refusals = [each.refused for each in pause.pending] + [wait.refused for wait in pause.waits]
    refusal = next((f" Refused: {problem}" for problem in refusals if problem), "")
    return f"Waiting{' for ' * bool(wanted)}{' and '.join(wanted)}{until}.{refusal}"


def own_copy(state: dict[str, Any]) -> dict[str, Any]:
    """`state`, with its keys checked and each value replaced by a copy."""
    for key, value in state.items():
        if not isinstance(key, str):
            raise UsageError(f"the state's keys are strings, not {type(key).__name__}: use str({key!r})")
        try:
            state[key] = copy_value(value)
        except UncopyableValue as error:
            raise UsageError(f"state[{key!r}]: {error}") from error.__cause__
    return state
