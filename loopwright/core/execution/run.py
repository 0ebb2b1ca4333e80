"""What all the calls of one run share."""

from __future__ import annotations

import logging
import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from loopwright.core.base import events
from loopwright.core.base.interrupts import Reason, Stopped
from loopwright.core.execution.executor import Executor
from loopwright.core.execution.item_listener import ItemListener
from loopwright.core.execution.mailbox import Mailbox
from loopwright.core.execution.reporting import AGENT_EVENTS, Reports
from loopwright.core.execution.telemetry import Telemetry
from loopwright.core.execution.trial import Trials
from loopwright.core.runtime import engine
from loopwright.core.runtime.timer import Timer

if TYPE_CHECKING:
    from loopwright.core.base.model import Model, ModelLike
    from loopwright.core.definitions.fields import Rate
    from loopwright.core.execution.call import Call
    from loopwright.core.execution.inputs import Inputs
    from loopwright.core.execution.questions import LiveQuestion
    from loopwright.core.execution.rehearsal import Rehearsal
    from loopwright.core.journal.journal import Journal
    from loopwright.core.journal.sessions import Exchange

logger = logging.getLogger("loopwright")


class Run:
    """One run's services. None of this is stored."""

    def __init__(self, run_id: str, deps: Any, model: ModelLike | None) -> None:
        self.id = run_id
        self.deps = deps
        self.model = model
        self.override_model: ModelLike | None = None
        self.models: dict[object, Model] = {}
        """The models that names and lists stand for, each made once."""
        self.clock = Timer()
        self.journal: Journal | None = None
        self.inputs: Inputs | None = None
        """Set if the run captures content: the inputs of its calls, and its prompts."""
        self.session: Exchange | None = None
        self.rehearsal: Rehearsal | None = None
        self.item_listener: ItemListener | None = None
        self.runtime = engine.runtime.get()
        self.now = self.runtime.now
        self.executor = Executor()
        self.telemetry = Telemetry(run_id)
        self.wanted: frozenset[type[events.Event]] = frozenset()
        self.reports = Reports()
        self.observed = self.telemetry.tracer is not None
        """Whether each call makes a span or events."""
        self.halt: Reason | None = None
        """Once set, no leaf starts."""
        self.subrun_halts: dict[object, Reason] = {}
        """The same for each subrun that has been stopped, by its call."""
        self.cancelled = False
        self.answers: dict[str, Any] = {}
        self.has_short_ids = False
        """Whether questions get format 1's ids, as in a Temporal execution that the first release began."""
        self.refused_answers: list[str] = []
        self.waiting: dict[str, LiveQuestion] | None = None
        """The questions that wait for a live answer, or None if a question pauses the run."""
        self.mailbox = Mailbox()
        self.cache: dict[str, Any] = {}
        self.forks = 0
        self.trials = Trials()
        self.yield_at = self.now() + engine.TIME_SLICE
        self._send: Callable[[events.Event], Awaitable[None]] | None = None
        self._paces: dict[Rate, tuple[engine.Lock, list[float]]] = {}
        self._warned: set[tuple[str, str]] = set()

    @property
    def unanswered(self) -> dict[str, LiveQuestion]:
        """The questions that can still be answered live, by id."""
        return {id: question for id, question in (self.waiting or {}).items() if not question.settled.is_set()}

    def listen(self, send: Callable[[events.Event], Awaitable[None]], wanted: frozenset[type[events.Event]]) -> None:
        self._send, self.wanted = send, wanted
        self.observed = self.observed or bool(wanted & AGENT_EVENTS)

    def listener_to(self, ctx: Call) -> ItemListener | None:
        """Who wants the results of this call's items, if anyone."""
        return listener if (listener := self.item_listener) is not None and listener.hears(ctx._agent_path) else None

    async def emit(self, event: events.Event) -> None:
        """Hand an event to the listener, waiting if it has fallen behind."""
        if self._send is not None and type(event) in self.wanted:
            await self._send(event)

    async def warn(self, path: str, agent: str, reason: Reason) -> None:
        """Warn the listener, and the log too unless this agent gave the same kind of warning before."""
        if (agent, reason.type) not in self._warned:
            self._warned.add((agent, reason.type))
            logger.warning("%s: %s", path, reason.message)
        await self.emit(events.GuardWarning(path, *reason))

    async def take_turn(self) -> None:
        """Let other tasks run, and let a cancellation in."""
        await engine.checkpoint()
        if self.cancelled:
            await engine.sleep(math.inf)  # it takes a few turns to reach a branch, and no step may start meanwhile
        self.yield_at = self.now() + engine.TIME_SLICE

    def renew_turn(self) -> None:
        """Start a new time slice, for a task that has only just been scheduled."""
        if not self.cancelled:
            self.yield_at = self.now() + engine.TIME_SLICE

    def stop(self, reason: Reason) -> Stopped:
        """Let no further leaf start, and return the signal to raise."""
        self.halt = self.halt or reason
        for question in (self.waiting or {}).values():
            question.settled.set()
        self.mailbox.release_all()
        return Stopped(self.halt)

    async def pace(self, rate: Rate) -> None:
        """Wait for the next start that `rate` allows."""
        if rate not in self._paces:
            self._paces[rate] = engine.Lock(), [0.0]
        queue, next_start = self._paces[rate]
        async with queue:
            while self.halt is None and (wait := next_start[0] - engine.now()) > 0:
                await engine.sleep(min(wait, 0.25))
            next_start[0] = rate.next_start(next_start[0], engine.now())
