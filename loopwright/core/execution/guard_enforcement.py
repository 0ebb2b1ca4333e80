"""How a guard is enforced."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from loopwright.core.base.interrupts import Fatal, GuardExit, Paused, Reason, StepFailed
from loopwright.core.base.usage import Usage, UsageEstimate, UsageMeter
from loopwright.core.execution import questions
from loopwright.core.journal.addresses import CLOCK, GUARD, LOOP_GUARD, STARTED
from loopwright.core.runtime import engine
from loopwright.core.runtime.timer import Timer
from loopwright.core.strategies.guard import Guard, LeafWatch
from loopwright.core.strategies.reservations import NOTHING, Amount

if TYPE_CHECKING:
    from loopwright.core.execution.call import Call
    from loopwright.core.strategies.loop import Loop

T = TypeVar("T")


class GuardEnforcer(LeafWatch):
    """Enforces one guard on one execution of an agent."""

    def __init__(self, guard: Guard, ctx: Call, mark: str, elapsed: float, loop: Loop | None = None) -> None:
        super().__init__(guard, ctx._scope.meter, Timer(elapsed), loop)
        self.deadline = engine.CancelScope() if guard._time_limit() and guard.action in ("stop", "exit") else None
        self._ctx = ctx
        self._mark = mark
        self._armed = False
        self._warned = False
        self._exit: Reason | None = None
        self._asking: engine.Lock | None = None
        self._paused: Paused | None = None
        """Set once its question has paused a branch, so that the others pause without asking again."""
        self._unanswered: str | None = None
        self.has_admitted = False
        self._counted: engine.Event | None = None
        self._spent: Usage | None = None
        """All that was spent, where the meter lags because parallel branches have yet to replay their share."""

    @property
    def path(self) -> str:
        return self._ctx.path

    @property
    def usage(self) -> Usage:
        return self._spent or self._meter.total

    @property
    def figures(self) -> Usage:
        return self._spent or self._meter.figures

    def note_spending(self, leaf: Call, usage: Usage, *, replayed: bool = False) -> None:
        """Told what one call of a leaf spent."""
        self.largest[leaf._agent_path] = Amount.of(usage).at_least(self.largest.get(leaf._agent_path, NOTHING))
        if self._spent is not None and not replayed:
            self._spent += usage

    async def count_what_is_recorded(self, leaf: Call) -> None:
        """Before the first leaf that runs, count what parallel branches have yet to replay."""
        if self._counted is not None:
            return await self._counted.wait()
        journal = leaf._scope.run.journal
        if journal is not None and journal.resuming and (fork := self._outermost_fork_above(leaf)) is not None:
            self._counted = engine.Event()
            try:
                recorded = await journal.count_spent_beneath(fork)
                self._spent = self._meter.total - fork._scope.meter.total + recorded
            finally:
                self._counted.set()
        self.has_admitted = True

    def _outermost_fork_above(self, leaf: Call) -> Call | None:
        fork, below = None, leaf
        while below is not self._ctx and (above := below._parent) is not None:
            if above._scope.lane is not below._scope.lane:  # each branch has a lane of its own
                fork = above
            below = above
        return fork

    async def admit(self, leaf: Call, need: UsageEstimate | None) -> None:
        """Let a leaf start, or raise. Replayed leaves do not ask, so a replay never trips."""
        if self._exit is not None:
            raise GuardExit(self._ctx, self._exit)
        while (problem := await self._problem_with(leaf, need)) is not None:
            if not (self._was_let_go() or await self.act(problem)):
                break
        self.arm()

    async def _problem_with(self, leaf: Call, need: UsageEstimate | None) -> str | None:
        try:
            return self._unanswered or self._sentence(await self.guard._admit(self, leaf._agent_path, need))
        except Exception as error:  # as the leaf's own failure it could be retried or passed over, leaving no limit
            raise Fatal(self._ctx.path, error) from None

    def _sentence(self, answer: Any) -> str | None:
        """What `check` said. False is no trip, since `spent > limit and "Too much."` gives that."""
        return None if not answer else answer if isinstance(answer, str) else f"The guard {self.guard.type} tripped."

    def take_up_trips(self) -> bool:
        """Pass the recorded trips that were let go, and stand by an unanswered one. Return whether there were any."""
        while self._was_let_go():
            pass
        journal = self._ctx._scope.run.journal
        if entry := journal and journal.read(self._ctx, self._next_mark):
            self._unanswered = entry.value["question"].removesuffix(questions.GO_ON)
        return self.allowances > 1 or self._unanswered is not None

    async def between_iterations(self, replaying: Callable[[], bool]) -> None:
        """Let the loop go on, or raise."""
        while (problem := self._unanswered or self._sentence(self.guard.check(self))) is not None:
            if not self._was_let_go() and (replaying() or not await self.act(problem)):
                break

    async def warn(self, message: str) -> None:
        await self._ctx._scope.run.warn(self._ctx.path, self._ctx._agent_path, Reason(self.guard.type, message))

    def arm(self) -> None:
        if self.deadline is not None and not self._armed:
            self._armed = True
            self._timer.cancel_at(self.guard._time_limit() or 0, self.deadline)

    def trip(self, problem: str) -> BaseException:
        """Stop or exit, as the guard's action says, and return the signal to raise."""
        reason = Reason(self.guard.type, problem)
        if self.guard.action == "exit":
            self._exit = reason
            return GuardExit(self._ctx, reason)
        run = self._ctx._scope.run
        if self.guard.clears_on_resume and self.guard.action == "stop" and run.journal is not None:
            run.journal.write(self._ctx, self._next_mark, "cleared", problem)
        return self._ctx._stop(reason)

    async def act(self, problem: str) -> bool:
        """Deal with a trip. Return whether the limit was extended."""
        if self.guard.action == "warn":
            if not self._warned:
                self._warned = True
                await self.warn(problem)
            return False
        if self.guard.action != "ask":
            raise self.trip(problem)
        mark = self._next_mark
        self._asking = self._asking or engine.Lock()
        async with self._asking:  # parallel branches share one question
            if mark == self._next_mark:
                await self._ask(problem)
        return True

    async def _ask(self, problem: str) -> None:
        if self._paused is not None:
            raise Paused(self._paused.pending)
        try:
            may_go_on = await questions.may_go_on(self._ctx, self._next_mark, problem)
        except Paused as paused:
            self._paused = paused
            raise
        if not may_go_on:
            raise self.trip(problem)
        self._extend()

    @property
    def _next_mark(self) -> str:
        return f"{self._mark}.{self.allowances}"

    def _was_let_go(self) -> bool:
        journal = self._ctx._scope.run.journal
        entry = journal and journal.read(self._ctx, self._next_mark)
        if not entry or entry.kind == "question":
            return False
        self._extend()
        return True

    def _extend(self) -> None:
        self.allowances += 1
        self._unanswered = None
        self.memory = self.guard.initialize()
        self.reservations.grant()


class ItemGuards:
    """Shows a map's failures to its guards, which are then asked before each leaf."""

    def __init__(self, ctx: Call) -> None:
        self._watches = start_watches(ctx, ctx._scope.map_guards, 0.0)
        # Replayed failures led to any recorded trip, and must not lead to another.
        self._tripped_before = {watch for watch in self._watches if watch.take_up_trips()}
        self._is_replay = True

    def observe(self, index: int, failure: StepFailed) -> None:
        self._is_replay = self._is_replay and failure._replayed
        for watch in self._watches:
            if not (failure._replayed and (watch in self._tripped_before or watch.guard.action == "warn")):
                watch.guard._observe_item(watch.memory, index, failure.summary)

    async def check(self) -> None:
        """Ask the guards once more at the end, since the items may all have started before they failed."""
        for watch in self._watches:
            if not self._is_replay or watch in self._tripped_before:
                await watch.between_iterations(lambda: False)


def elapsed_before(ctx: Call) -> float:
    """How long this call had already run when the run resumed."""
    run = ctx._scope.run
    if run.journal is None:
        return 0.0
    if (entry := run.journal.read(ctx, STARTED)) is None:
        run.journal.write(ctx, STARTED, "started", run.clock.elapsed)
        return 0.0
    clock = own.value if (own := run.journal.read(ctx, CLOCK)) else {"started": entry.value}
    if "elapsed" in clock:
        clock = {"started": run.clock.elapsed - clock["elapsed"]}
        run.journal.write(ctx, CLOCK, "clock", clock)
    return max(0.0, run.clock.elapsed - float(clock["started"]))


def _stop_clock(ctx: Call, watches: Sequence[GuardEnforcer]) -> None:
    """Record how long a timed branch has run, since the run's own clock goes on while other branches work."""
    run, timed = ctx._scope.run, next((watch for watch in watches if watch.guard._time_limit()), None)
    if run.journal is not None and run.forks and timed is not None:
        run.journal.write(ctx, CLOCK, "clock", {"elapsed": timed.elapsed})


def start_watches(ctx: Call, guards: Sequence[Guard], elapsed: float, loop: Loop | None = None) -> list[GuardEnforcer]:
    """Put guards on the scope of `ctx`, which must be that call's own, with its own meter."""
    owner = GUARD if loop is None else LOOP_GUARD
    kinds = [guard.type for guard in guards]
    watches = [
        GuardEnforcer(guard, ctx, f"{owner}-{guard.type}{kinds[:index].count(guard.type) or ''}", elapsed, loop)
        for index, guard in enumerate(guards)
    ]
    ctx._scope.watches += tuple(watch for watch in watches if loop is None or not watch.guard.per_iteration)
    ctx._scope.timers += tuple(watch._timer for watch in watches)
    return watches


@contextlib.contextmanager
def deadlines(ctx: Call, watches: Sequence[GuardEnforcer]) -> Iterator[None]:
    """Interrupt the block when a guard's time is up."""
    timed = [(watch, watch.deadline) for watch in watches if watch.deadline is not None]
    journal = ctx._scope.run.journal
    with contextlib.ExitStack() as stack:
        for watch, deadline in timed:
            stack.enter_context(deadline)
            if journal is None or not journal.resuming:
                watch.arm()
        try:
            yield
        except BaseException as error:
            if isinstance(error, Paused) or engine.is_cancellation(error):
                _stop_clock(ctx, watches)
            raise
        return
    watch = next(watch for watch, deadline in timed if deadline.cancelled_caught)
    raise watch.trip(watch.guard.check(watch) or f"Ran for {watch.elapsed:.3g} s, which is the limit.")


async def guarded(ctx: Call, guards: Sequence[Guard], work: Callable[[Call], Awaitable[T]]) -> T:
    """Do `work` under an agent's guards. Those that need a loop are left for the nearest loops beneath."""
    for_loops = tuple(guard for guard in guards if guard._needs_loop)
    own = [guard for guard in guards if not guard._needs_loop]
    scope = ctx._scope.but(meter=UsageMeter(ctx._scope.meter))
    if for_loops and not ctx._plan.agent._has_loop():
        scope.map_guards += for_loops
    else:
        scope.loop_guards += for_loops
    inner = ctx._active = ctx._subcall("", scope)
    watches = start_watches(inner, own, elapsed_before(inner) if own else 0.0)
    with deadlines(inner, watches):
        return await work(inner)
