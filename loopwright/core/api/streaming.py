"""A run in progress, as `agent.stream` gives it."""

from __future__ import annotations

import collections
import contextlib
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING, Any

from loopwright.core.api.options import Request
from loopwright.core.api.runner import Runner
from loopwright.core.base import events
from loopwright.core.base.errors import InvalidAnswer, LoopwrightError, UsageError, hint
from loopwright.core.base.generic import Output, StaticGeneric
from loopwright.core.base.results import Result
from loopwright.core.base.usage import Usage
from loopwright.core.execution.reporting import AGENT_EVENTS
from loopwright.core.execution.run import Run, logger
from loopwright.core.runtime import engine

if TYPE_CHECKING:
    from loopwright.core.api.agent import BaseAgent

_BACKLOG = 256
"""How many events may wait for the reader before the run waits too."""


class BaseRunStream(StaticGeneric[Output], AsyncIterator[events.Event]):
    """What the streams of local and remote runs share."""

    @abstractmethod
    def _result_if_ended(self) -> Result | None: ...

    @property
    def result(self) -> Result[Output]:
        """How the run ended."""
        if (result := self._result_if_ended()) is None:
            raise UsageError("the run has not ended: read its events to the end, or `await run.wait()`")
        return result

    async def wait(self) -> Result[Output]:
        """Drop the remaining events, and return the result."""
        async for _ in self:
            pass
        return self.result


class RunStream(BaseRunStream[Output]):
    """Iterate it for the run's events. If the run fails, the iteration ends by raising `RunFailed`."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._on_loop = engine.from_any_thread()
        self._backlog: collections.deque[events.Event] = collections.deque()
        self._room = engine.Semaphore(_BACKLOG, fast_acquire=True)
        self._arrival: engine.Event | None = None
        self._ended = engine.Event()
        self._error: Exception | None = None

    @property
    def run_id(self) -> str:
        """The run's id."""
        return self._runner.run.id

    @property
    def usage(self) -> Usage:
        """What the run has spent so far."""
        return self._runner.usage

    def cancel(self) -> None:
        """End the run as `cancelled`, interrupting its steps. It may be called from any thread."""
        if not self._ended.is_set():
            with contextlib.suppress(engine.LoopClosed):  # it ended meanwhile
                self._on_loop(self._runner.cancel)

    def answer(self, id: str, value: Any) -> None:
        """Answer a `Question`. A refused answer raises `InvalidAnswer`, and the question goes on waiting."""
        waiting = self._runner.run.waiting
        if waiting is None:
            raise UsageError("this run pauses at a question: resume it with `answers`, or stream with wait=True")

        def give() -> None:
            if id not in waiting or waiting[id].settled.is_set():
                raise InvalidAnswer(f"no question with the id {id!r} is waiting.{hint(str(id), set(waiting) - {id})}")
            waiting[id].give(value)

        self._on_loop(give)

    def is_waiting(self, id: str) -> bool:
        """Whether a `Question` still waits. It does not once its branch is cancelled, as when another wins a race."""
        return id in (self._runner.run.waiting or ())

    def leave_pending(self, id: str) -> None:
        """Stop waiting for the answer to a `Question`, so that the run pauses on it."""
        if question := (self._runner.run.waiting or {}).get(id):
            self._on_loop(question.settled.set)

    async def __anext__(self) -> events.Event:
        while not self._backlog:
            if self._ended.is_set():
                self._raise_error()
                raise StopAsyncIteration
            self._arrival = self._arrival or engine.Event()
            await self._arrival.wait()
        event = self._backlog.popleft()
        self._runner.run.reports.note_read(event)
        if not isinstance(event, events.RunStarted | events.RunFinished):  # these two never wait for room
            self._room.release()
        return event

    def _result_if_ended(self) -> Result | None:
        return self._runner.result

    async def _send(self, event: events.Event) -> None:
        if not self._runner.run.cancelled:  # else waiting would turn a failure on its way up into a cancellation
            await self._room.acquire()
        self._deliver(event)

    def _deliver(self, event: events.Event | None) -> None:
        if event is not None and type(event) in self._runner.run.wanted:
            self._backlog.append(event)
        if self._arrival is not None:
            self._arrival.set()
            self._arrival = None

    async def _work(self, name: str) -> None:
        self._deliver(events.RunStarted(name, self.run_id))
        try:
            await self._runner.execute()
        except Exception as error:
            self._error = error
        finally:
            self._ended.set()
            result = self._runner.result
            self._deliver(None if result is None else events.RunFinished(name, result))

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error


def has_ended(stream: RunStream) -> bool:
    """Whether the run has its result."""
    return stream._runner.result is not None


def put_off(stream: RunStream) -> None:
    """Interrupt a stored run and leave it due, unless it is being cancelled."""
    if not stream._runner.run.cancelled:
        stream._runner.goes_on_later = True
        stream._runner.cancel()


def run_of(stream: RunStream) -> Run:
    """The engine's state of the run, for a host that serves it to others."""
    return stream._runner.run


def event_kinds(only: Iterable[type[events.Event]] | None) -> frozenset[type[events.Event]]:
    """The classes of event that `only` asks for."""
    wanted = (events.Event,) if only is None else tuple(only) if isinstance(only, Iterable) else (None,)
    if not all(isinstance(kind, type) and issubclass(kind, events.Event) for kind in wanted):
        raise UsageError(f"`only` takes a list of classes from loopwright.events, such as [Progress], not {only!r}")
    return frozenset(kind for kind in events.Event.__subclasses__() if issubclass(kind, wanted))


@contextlib.asynccontextmanager
async def _reports_kept(run: Run) -> AsyncIterator[None]:
    """Store the unread events of finished calls, so that the stream that resumes the run sends them."""
    if run.journal is None or run.wanted.isdisjoint(AGENT_EVENTS):
        yield
        return
    run.reports.load(run.journal)
    try:
        yield
    finally:
        with engine.CancelScope(shield=True):
            try:
                await run.reports.save(run.journal)
            except LoopwrightError as error:  # it must not hide how the run ended
                logger.warning("run %s: its unread events will not be sent again: %s", run.id, error)


@contextlib.asynccontextmanager
async def stream(
    agent: BaseAgent, request: Request, only: Iterable[type[events.Event]] | None, wait: bool | None
) -> AsyncIterator[RunStream]:
    """Run in a task of its own for as long as the block lasts."""
    runner = Runner(agent, request)
    run = RunStream(runner)
    kinds = event_kinds(only)
    if request.store is None if wait is None else wait:
        if only is None or events.Question in kinds:
            runner.run.waiting = {}
        elif wait:
            raise UsageError("wait=True needs `Question` among the events in `only`")
    runner.run.listen(run._send, kinds)
    async with runner.opened(), _reports_kept(runner.run), engine.alongside(lambda: run._work(agent.name)):
        try:
            yield run
        finally:
            run.cancel()
            with engine.CancelScope(shield=True):
                await run._ended.wait()
    run._raise_error()
