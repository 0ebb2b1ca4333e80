"""One call of an agent, as the engine sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from loopwright.core.base.errors import UsageError, hint
from loopwright.core.base.interrupts import Fatal, Reason, StepFailed, Stopped
from loopwright.core.base.usage import NO_USAGE
from loopwright.core.execution.evidence import note_writes
from loopwright.core.execution.replay import write_failure
from loopwright.core.journal.addresses import CALL, escape, path_of
from loopwright.core.state.view import State
from loopwright.core.values.copying import MISSING

if TYPE_CHECKING:
    from loopwright.core.execution.admission import Admission
    from loopwright.core.execution.idleness import Lines
    from loopwright.core.execution.loop_frame import LoopFrame
    from loopwright.core.execution.places import Places
    from loopwright.core.execution.plan import Plan
    from loopwright.core.execution.scope import Lane, Scope
    from loopwright.core.runtime.engine import Branches


class Call:
    """A call's place in the run, its scope and its progress.

    Every instance is a `Context`, which adds what agents may use. They are one object because a second for each call
    would cost a tenth of a cheap step.
    """

    # A context is made for every call. What most calls never read has its default here, where it costs nothing.
    _read_loop = False
    _spent_unpriced = False
    _admission: Admission | None = None
    _abandoned = False
    _is_subcall = False
    _active: Call | None = None
    _last: Any = MISSING
    _place: tuple[str, str] | None = None
    _nesting = 0
    _seconds = 0.0
    """How long a leaf ran before it failed or was cut off."""
    _edited: Any = MISSING
    _tool_call: Any = None
    _so_far: Callable[[], Any] | None = None
    _failure: StepFailed | None = None
    _counts: dict[str, int] | None = None
    _branches: Branches | None = None
    """Those of the fan-out that this context stands for."""
    _is_race = False
    _lines: Lines | None = None
    _places: Places | None = None
    _wrote: Mapping[str, str] = {}
    _given: str | None = None
    """With `_wrote`, the digests that `evidence` keeps for this call's records."""
    _input: Any = MISSING
    _origin: Any = None
    _is_mapped = False
    _is_noted = False
    """With the three above, what `inputs` knows of this call."""
    _notes: Mapping[str, Any] = {}
    """What each record of a leaf holds for reports."""
    _sent: Any = None
    """What the recording of prompts remembers of this agent's last request."""
    _repeat: int | None = None
    """Set on a call that stands for a run of its own: which repeat of its input it is."""

    def __init__(self, parent: Self | None, plan: Plan, key: object, scope: Scope) -> None:
        self._parent: Self | None = parent
        self._plan = plan
        self._key = key
        self._scope = scope
        self._state: State | None = None
        self._spent = NO_USAGE
        self._exit: LoopFrame | None = None
        self._step: str | None = None

    @property
    def path(self) -> str:
        """Where this call is, such as `refine/3/critique`."""
        return path_of(self._address)

    def _begin_step(self) -> None:
        """Ready a composite to go on: land its own writes, and record any failure that it has evidently handled."""
        if self._plan.leaf:
            raise UsageError("a leaf cannot call other agents: compose them, or subclass BaseAgent")
        if self._failure is not None:
            self._handled(self._failure)
        elif self._active is not None:
            problem = (
                "a composite makes one call at a time: use ctx.gather for parallel ones, and loop.call inside a loop. "
                "ctx.call's own errors"
            )
            raise Fatal(self.path, UsageError(f"{problem} (StepFailed) are the only ones to catch"))
        self._land_writes()

    def _land_writes(self, then: Scope | None = None) -> None:
        """Land a composite's own writes to the state, which it `then` sees in another scope if one is given."""
        if self._state is not None:
            self._state._land(self._scope.state)
            if self._scope.run.journal is not None and self._plan.is_user_composite:
                note_writes(self, self._state)
        self._scope = then or self._scope
        if self._state is not None:
            self._state.__init__(self._scope.state)  # type: ignore[misc]  # the composite may still hold this object

    def _handled(self, failure: StepFailed, *, passed_over: bool = False) -> None:
        self._failure = self._active = None
        if (journal := self._scope.run.journal) is not None:
            write_failure(journal, self, failure, passed_over=passed_over)

    def _child(self, plan: Plan, key: object, scope: Scope) -> Self:
        segment = None if key is None else escape(key)
        ctx = type(self)(self, plan, segment, scope)
        if scope.run.journal is not None or scope.run.waiting is not None or self._plan.is_user_composite:
            label = f"{segment}/{plan.name}"
            if repeat := self._numbered(label).removeprefix(label):
                ctx._key = f"{CALL}{repeat}" if segment is None else f"{segment}{CALL}{repeat}"
        return ctx

    def _subcall(self, mark: str, scope: Scope) -> Self:
        """A context for a part of this same call, such as one attempt. A `mark` gives it its own address."""
        ctx = type(self)(self, self._plan, mark or None, scope)
        ctx._is_subcall = True
        return ctx

    def _numbered(self, label: str) -> str:
        """`label` the first time, then with 2, 3 and so on after it."""
        if self._counts is None:
            self._counts = {}
        count = self._counts[label] = self._counts.get(label, 0) + 1
        return label if count == 1 else f"{label}{count}"

    @property
    def _name(self) -> str | None:
        """What this call adds to a path. An unnamed sequence as the body of a loop or a map adds nothing."""
        if self._is_subcall or (self._plan.anonymous and self._parent is not None and self._parent._plan.repeats):
            return None
        return self._plan.name

    @property
    def _address(self) -> str:
        """The path plus the marks that make it unique in the journal."""
        return (self._place or self._locate())[0]

    @property
    def _agent_path(self) -> str:
        """The path in the definition, without keys."""
        return (self._place or self._locate())[1]

    @property
    def _running_time(self) -> float:
        return self._scope.run.clock.elapsed

    @property
    def _is_live(self) -> bool:
        return self._scope.lane.live is not None

    @property
    def _shares_commits(self) -> bool:
        return self._scope.run.forks > 0

    def _lanes(self) -> list[tuple[Lane, Call | None]]:
        lanes: list[tuple[Lane, Call | None]] = [(self._scope.lane, None)]
        above = self._parent
        while above is not None:
            if above._scope.lane is not lanes[-1][0]:
                lanes.append((above._scope.lane, above))
            above = above._parent
        return lanes

    def _locate(self) -> tuple[str, str]:
        # A loop, since recursion through deep nesting would pass Python's limit.
        unplaced, above = [self], self._parent
        while above is not None and above._place is None:
            unplaced.append(above)
            above = above._parent
        address, agent_path = (above and above._place) or ("", "")
        for ctx in reversed(unplaced):
            if ctx._key is not None:
                address = f"{address}/{ctx._key}"
            if (name := ctx._name) is not None:
                address, agent_path = (f"{address}/{name}", f"{agent_path}/{name}") if address else (name, name)
            ctx._place = address, agent_path
        return address, agent_path

    def _enclosing_subrun(self) -> Call | None:
        """The call above this one that stands for a run of its own, if there is one."""
        ctx: Call | None = self
        while ctx is not None and ctx._repeat is None:
            ctx = ctx._parent
        return ctx

    def _stop(self, reason: Reason) -> Stopped:
        """Let no further leaf of this run or subrun start, and return the signal to raise."""
        run, subrun = self._scope.run, self._enclosing_subrun()
        return run.stop(reason) if subrun is None else Stopped(run.subrun_halts.setdefault(subrun, reason))

    def _halt(self) -> Reason | None:
        """Why no leaf may start here, if none may."""
        run = self._scope.run
        return run.halt or (run.subrun_halts.get(self._enclosing_subrun()) if run.subrun_halts else None)

    def _find_loop(self, name: str | None) -> LoopFrame:
        names = []
        for loop in self._scope.enclosing_loops():
            if name is None or loop.name == name:
                return loop
            names.append(loop.name)
        if name is None:
            raise UsageError("this step is not inside a loop: put it in a LoopAgent's body")
        raise UsageError(f"no loop called {name!r} is around this step.{hint(name, names)}")

    def _names(self, input: Any, output: Any = None) -> dict[str, Any]:
        """What an expression in this call can read."""
        return {"input": input, "output": output, "state": self._scope.state, "loop": self._scope.loop}

    def _output_so_far(self) -> Any:
        """The best that an interrupted call has to show, or `MISSING`."""
        best = MISSING
        ctx: Call | None = self
        while ctx is not None:
            if ctx._so_far is not None and (own := ctx._so_far()) is not MISSING:
                return own
            best, ctx = best if ctx._last is MISSING else ctx._last, ctx._active
        return best
