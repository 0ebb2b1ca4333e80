"""The runs that a server carries out. Each is a task of the server's, so it outlives the request that began it."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any
from weakref import WeakSet

import anyio
from anyio.abc import TaskGroup, TaskStatus
from anyio.streams.memory import MemoryObjectSendStream

from loopwright.core.api.streaming import RunStream, has_ended, put_off, run_of
from loopwright.core.base import events
from loopwright.core.base.errors import InvalidAnswer, RunFailed
from loopwright.core.execution.questions import summarize_question
from loopwright.core.execution.run import logger
from loopwright.core.values.conversion import preview
from loopwright.debugger.reading import shown, totals
from loopwright.debugger.summary import question_facts
from loopwright.server.feed import Feed

Start = Callable[..., AbstractAsyncContextManager[RunStream]]
Copies = MemoryObjectSendStream[events.Event]

_SKIPPED = {events.AgentStarted, events.AgentFinished, events.AgentFailed}
"""A fast loop would make these by the million, and the report has the same facts."""
_FEEDS_KEPT = 200
_POLL = 0.01


class Runs:
    """The live runs, and the feeds of the latest ones."""

    tasks: TaskGroup

    def __init__(self) -> None:
        self.feeds: dict[str, Feed] = {}
        self._live: dict[str, RunStream] = {}
        self._attended: WeakSet[RunStream] = WeakSet()

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Runs can begin inside this block, and are cancelled at its end."""
        async with anyio.create_task_group() as self.tasks:
            yield
            self.cancel_all()

    async def begin(self, start: Start, copies: Copies | None = None) -> RunStream:
        """Call a `stream` method in the background. Return the run once it is stored, or raise its refusal.

        `copies` gets each event, and is closed once the run is released.
        """
        run: RunStream = await self.tasks.start(self._carry_out, start, copies)
        return run

    async def released(self, run_id: str) -> None:
        """Wait out the moment between a run's end and its release, in which a prompt client could not resume it."""
        while (run := self._live.get(run_id)) is not None and has_ended(run):
            await anyio.sleep(_POLL)

    def cancel(self, run_id: str) -> bool:
        """Cancel a run, if it is running here."""
        if (run := self._live.get(run_id)) is None or has_ended(run):
            return False
        run.cancel()
        return True

    def cancel_all(self, *, goes_on_later: bool = False) -> None:
        """`goes_on_later` leaves them due, except those with a client, which would start them anew."""
        for run in self._live.values():
            put_off(run) if goes_on_later and run not in self._attended else run.cancel()

    def waiting(self, run_id: str) -> RunStream | None:
        """The run, if it is running here and takes answers as it goes."""
        run = self._live.get(run_id)
        return None if run is None or has_ended(run) or run_of(run).waiting is None else run

    def is_asking(self, run_id: str) -> bool:
        """Whether the run is running here, with a question open."""
        return (run := self._live.get(run_id)) is not None and bool(run_of(run).unanswered)

    def facts(self, run_id: str) -> dict[str, Any]:
        """What the store does not yet know of a run that is running here."""
        if (run := self._live.get(run_id)) is None:
            return {}
        pending = [question_facts(summarize_question(each.pending)) for each in run_of(run).unanswered.values()]
        return {"usage": totals(run.usage), "elapsed": run_of(run).clock.elapsed, "pending": pending}

    async def _carry_out(self, start: Start, copies: Copies | None, task_status: TaskStatus[RunStream]) -> None:
        feed = None
        try:
            async with start(only=set(events.Event.__subclasses__()) - _SKIPPED) as run:
                feed = self._open_feed(run)
                if copies is not None:
                    self._attended.add(run)
                task_status.started(run)
                await _relay(run, feed, copies)
        except Exception as error:
            if feed is None:
                raise
            if not isinstance(error, RunFailed | InvalidAnswer):  # a result, or the reply to an answer, tells of these
                logger.exception("run %s broke off", run.run_id)
        finally:
            if feed is not None and self._live.get(run.run_id) is run:  # else it has been resumed meanwhile
                del self._live[run.run_id]
                feed.close()
            if copies is not None:
                copies.close()

    def _open_feed(self, run: RunStream) -> Feed:
        feed = self.feeds.pop(run.run_id, None) or Feed()
        self._live[run.run_id], self.feeds[run.run_id], feed.is_open = run, feed, True
        for ended in [run_id for run_id in self.feeds if run_id not in self._live][:-_FEEDS_KEPT]:
            del self.feeds[ended]
        return feed


async def require_accepted(run: RunStream) -> None:
    """Wait until a resumed run has replayed as far as the answer that it was given, and raise if it refuses that."""
    inner = run_of(run)
    while (inner.answers or inner.refused_answers) and not has_ended(run):
        await anyio.sleep(_POLL)
    if inner.refused_answers:
        raise InvalidAnswer("; ".join(inner.refused_answers))
    if inner.answers:
        raise InvalidAnswer(f"the run ended before it came to that question. {run.result.message}")


async def _relay(run: RunStream, feed: Feed, copies: Copies | None) -> None:
    async for event in run:
        is_progress = isinstance(event, events.Progress)
        feed.add(_plain(event), re.sub(r"/\d+(?=/)", "", event.path) if is_progress else None)
        if copies is not None:
            with contextlib.suppress(anyio.BrokenResourceError):  # their reader has left
                await copies.send(event)


def _plain(event: events.Event) -> dict[str, Any]:
    fields = {field.name: getattr(event, field.name) for field in dataclasses.fields(event)}
    if isinstance(event, events.Question):
        fields = question_facts(summarize_question(event.pending))
    elif isinstance(event, events.RunFinished):
        result = fields.pop("result")
        fields |= {"status": result.status, "message": result.message, "output": shown(preview(result.output), 10**6)}
    finite = {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in fields.items()}
    return {"type": type(event).__name__, **finite}
