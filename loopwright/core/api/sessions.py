"""Running in a session: waiting for its turn, closing what an earlier run left open, and saving what this one adds.

A run's record in the session is written before the run's own status, and again whenever the run is resumed. So a kill
leaves at worst an open record, which the next message completes from that run's journal.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from loopwright.core.api.changes import require_fit
from loopwright.core.api.options import Request
from loopwright.core.base.errors import RunConflict, UnknownRun, UnstorableValue, UsageError
from loopwright.core.base.messages import Message
from loopwright.core.execution.run import Run, logger
from loopwright.core.journal.sessions import OPEN, Exchange, Sessions, run_of
from loopwright.core.journal.store import Record, RunLog
from loopwright.core.runtime import engine

if TYPE_CHECKING:
    from loopwright.core.api.agent import BaseAgent

_POLL = 0.025
_POLLS_PER_LOOK = 20
"""How often a message that waits looks whether the run ahead of it is waiting for a person."""
_LOST = "(The reply to an earlier message was cut off here, and its record is lost. Tools may have run for it.)"
_within: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("loopwright_sessions", default=())
"""The session and the id of each run that the current code is a part of."""


def takes_session(agent: BaseAgent) -> bool:
    """Whether the agent, or one in it, would go on from a session's messages."""
    return agent._takes_session()


def require_session_taker(agent: BaseAgent) -> None:
    """Refuse an agent that would silently forget every message."""
    if not takes_session(agent):
        raise UsageError(
            f"{agent.name} cannot go on from a session: that takes an LlmAgent that is not a tool, "
            'and has neither `history` nor memory="state"'
        )


class SessionWriter:
    """A run's hold on its session."""

    def __init__(self, log: RunLog, run_id: str, exchange: Exchange, own: Record | None) -> None:
        self._log, self._run_id, self._exchange, self._own = log, run_id, exchange, own
        self._known = len(exchange.messages)

    async def begin(self) -> None:
        """Mark the run's record as open."""
        self._log.put(self._own._replace(kind=OPEN) if self._own else self._exchange.record(self._run_id, OPEN))
        await self._log.commit()

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Surround the run's steps, so that none of them waits for the session that it holds."""
        token = _within.set((*_within.get(), (self._exchange.past.name, self._run_id)))
        try:
            yield
        finally:
            _within.reset(token)

    async def save(self, status: str, output: Any) -> None:
        """Store what the run has added."""
        if status == "completed":
            self._exchange.choose(output)
        # A resume that broke off may not have replayed all that is known. Its record then stays open.
        if self._own is None or status in ("completed", "paused") or len(self._exchange.messages) > self._known:
            self._log.put(_final_record(self._exchange, self._run_id, status))
            await self._log.commit()

    def close(self) -> None:
        """Let the next message in."""
        self._log.close()


def _final_record(exchange: Exchange, run_id: str, status: str) -> Record:
    if status in ("failed", "crashed", "completed"):  # a fallback completes what failed
        exchange.drop_unanswered()
    return exchange.record(run_id, status)


@contextlib.asynccontextmanager
async def joined(store: Any, agent: BaseAgent, request: Request, run: Run) -> AsyncIterator[SessionWriter | None]:
    """Set `run.session` if the run has one. Give a writer unless it only reads it, as a fork does."""
    name, info = request.session, None
    if name is not None:
        require_session_taker(agent)
        if not isinstance(store, Sessions):
            raise UsageError(f"{type(store).__name__} does not keep `Sessions`: use SqliteStore or PostgresStore")
    elif (earlier := request.fork or (request.resume and run.id)) and isinstance(store, Sessions):
        info = request.waking or await engine.in_thread(store.info, earlier)  # type: ignore[attr-defined]
        name = info.details.get("session") if request.resume else None
    if name is None:
        if info is not None and "follows" in info.details:
            run.session = await engine.in_thread(Exchange.at, store, info.details["follows"])
        yield None
        return
    if info is not None and info.status == "running":
        raise RunConflict(f"Run {run.id!r} is still running, in this process or another. Wait for it, or cancel it.")
    with contextlib.closing(await _claim(store, name)) as log:
        records = await engine.in_thread(store.session_records, name)
        if info is None:
            if records:
                records[-1] = await _closed(store, agent, run, name, log, records)
            earlier_records, later = records, []
        else:
            place = info.details["follows"]
            earlier_records, later = records[: place[1]], records[place[1] :]
        own = later[0] if later and later[0].agent == run.id else None
        run.session = await engine.in_thread(Exchange, store, name, earlier_records, own)
        if info is not None and run.session.place != place:
            raise UsageError(f"the run goes on from the session {name!r}, which this store does not have: start anew")
        if later in ([], [own]):
            yield SessionWriter(log, run.id, run.session, own)
        elif own is not None and own.kind == "completed" and not request.retry_failed:
            log.close()
            yield None
        else:
            if request.waking:
                await engine.in_thread(store.cancel, run.id)  # or it would be due for ever
            raise RunConflict(
                f"Session {name!r} has gone on since run {run.id!r}. Send a new message, or fork the run."
            )


async def _claim(store: Any, name: str) -> RunLog:
    while True:
        for _ in range(_POLLS_PER_LOOK):
            with contextlib.suppress(RunConflict):
                log: RunLog = await store.claim_session(name)
                return log
            await engine.sleep(_POLL)
        if records := await engine.in_thread(store.session_records, name):
            if records[-1].kind == OPEN and (name, records[-1].agent) in _within.get():
                raise UsageError(
                    f"a step of session {name!r} cannot send a message to it, which would wait for that very step: "
                    "use another session, or send the message once the run has ended"
                )
            await engine.in_thread(_require_not_waiting, store, name, records[-1])


def _require_not_waiting(store: Any, name: str, record: Record) -> None:
    with contextlib.suppress(UnknownRun):
        info, run_id = run_of(store, name, record), record.agent
        if store.pending(run_id) or (info.status == "paused" and info.details.get("waits")):
            raise RunConflict(
                f"Session {name!r} takes no message while its run {run_id!r} waits for an answer, a signal or a time. "
                "Resume that run, or cancel it, and send the message again."
            )


def _cancel(store: Any, name: str, record: Record) -> str:
    """Cancel a record's run, which would otherwise be woken. Give the status that it had."""
    info = run_of(store, name, record)
    store.cancel(info.run_id)
    return info.status


async def _closed(store: Any, agent: BaseAgent, run: Run, name: str, log: RunLog, records: list[Record]) -> Record:
    """The session's last record, once its run is over and the record has all that the run did."""
    *earlier, last = records
    if last.kind == "completed":
        return last
    await engine.in_thread(_require_not_waiting, store, name, last)
    with contextlib.suppress(UnknownRun):
        while await engine.in_thread(_cancel, store, name, last) == "running":  # its lease may outlast the session's
            await engine.sleep(_POLL * _POLLS_PER_LOOK)
    if last.kind != OPEN:
        return last
    replay = Run(last.agent, run.deps, run.model)
    replay.session = await engine.in_thread(Exchange, store, name, earlier, last)
    try:
        info, journal = await engine.in_thread(lambda: (run_of(store, name, last), list(store.records(replay.id))))
        await require_fit(store, agent, info, journal, replay)
        closed = _final_record(replay.session, replay.id, "crashed")
    except (UsageError, UnstorableValue) as error:  # the run was deleted, or the workflow has changed
        logger.warning("session %s: what run %s did is not known: %s", name, replay.id, error)
        known = await engine.in_thread(Exchange, store, name, earlier, last)
        known.messages.append(Message.user(_LOST))
        closed = known.record(replay.id, "crashed")
    log.put(closed)
    await log.commit()
    return closed
