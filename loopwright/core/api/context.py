"""`ctx`: one call's view of its run."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from loopwright.core.base.errors import UsageError, hint
from loopwright.core.base.interrupts import Fatal, StepFailed
from loopwright.core.base.usage import NO_USAGE, Usage
from loopwright.core.definitions.fields import settled
from loopwright.core.execution import fan_out, invocation
from loopwright.core.state.view import State
from loopwright.core.strategies.loop import Loop, LoopView
from loopwright.core.values.copying import MISSING

if TYPE_CHECKING:
    from loopwright.core.api.agent import AgentLike
    from loopwright.core.execution.admission import Admission
    from loopwright.core.execution.plan import Plan
    from loopwright.core.execution.scope import Scope
    from loopwright.core.state.layers import Reducer


def path_of(address: str) -> str:
    """An address without the journal's own marks, which start with `@`."""
    return re.sub(r"/?@[^/]*", "", address) if "@" in address else address


def escape(key: object) -> str:
    """A user's key as one segment of a path."""
    if type(key) is int:
        return str(key)
    return str(key).replace("%", "%25").replace("/", "%2F").replace("@", "%40") or "%"


class Context:
    """What a step or a composite is given beside its input.

    Members that start with an underscore belong to the engine.
    """

    # A context is made for every call. What most calls never read has its default here, where it costs nothing.
    _read_loop = False
    _spent_unpriced = False
    _admission: Admission | None = None
    _abandoned = False
    _is_aside = False
    _active: Context | None = None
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

    def __init__(self, parent: Context | None, plan: Plan, key: object, scope: Scope) -> None:
        self._parent = parent
        self._plan = plan
        self._key = key
        self._scope = scope
        self._state: State | None = None
        self._spent = NO_USAGE
        self._exit: Loop | None = None
        self._step: str | None = None

    @property
    def state(self) -> State:
        """The run's dict."""
        state = self._state
        if state is None:
            state = self._state = State(self._scope.state)
        return state

    @property
    def deps(self) -> Any:
        """What was passed as `deps`. It is shared, and never copied or stored."""
        return self._scope.run.deps

    @property
    def loop(self) -> Loop:
        """The nearest loop. What is read from it is the step's own copy."""
        self._read_loop = True
        return LoopView(self._find_loop(None))  # type: ignore[return-value]

    @property
    def run_id(self) -> str:
        """The run's id."""
        return self._scope.run.id

    @property
    def path(self) -> str:
        """Where this call is, such as `refine/3/critique`."""
        return path_of(self._address)

    @property
    def idempotency_key(self) -> str:
        """The same whenever this call of this run is made again, by a retry or after a crash."""
        address = re.sub(r"/@try\d+", "", self._address)
        ctx: Context | None = self
        while ctx is not None:  # a model that is asked again may make another call in the same place
            if ctx._tool_call is not None:
                address += f"\n{ctx._tool_call.identity}"
            ctx = ctx._parent
        return hashlib.sha256(f"{self.run_id}\n{address}".encode("utf-8", "surrogatepass")).hexdigest()[:32]

    @property
    def cancelled(self) -> bool:
        """Whether the run no longer waits for this step. A thread cannot be interrupted, so a long one should look."""
        return self._abandoned

    def exit_loop(self, name: str | None = None) -> None:
        """End the nearest loop, or the one called `name`, when this leaf returns."""
        if not self._plan.leaf:
            raise UsageError("only a leaf can call exit_loop: move the call into a function step")
        self._exit = self._find_loop(name)

    def add_usage(self, usage: Usage) -> None:
        """Count what this leaf spent, such as the tokens of a model that it called itself."""
        if not self._plan.leaf:
            raise UsageError("only a leaf can call add_usage: move the work into a function step")
        self._spent += usage._by(self._agent_path)
        self._spent_unpriced |= usage._is_unpriced

    def report(self, *, stage: str | None = None, metric: float | None = None) -> None:
        """Say what the nearest loop's next `Progress` event should show."""
        if (loop := self._scope.loop) is not None:
            loop._stage = loop._stage if stage is None else stage
            loop._metric = loop._metric if metric is None else float(metric)

    async def call(self, child: AgentLike, value: Any = None, *, key: object = None) -> Any:
        """Call another agent, which then owns `value`. `key`, such as an index, tells repeated calls apart."""
        self._begin_step()
        ctx = self._active = self._child(child, key, self._scope)
        try:
            output = self._last = await invocation.invoke(ctx, value)
        except StepFailed as failure:
            self._failure = failure
            raise
        self._active, self._step = None, ctx._step or (self._step if ctx._plan.internal else ctx._plan.name)
        return output

    async def gather(
        self,
        calls: Iterable[tuple[AgentLike, Any] | tuple[AgentLike, Any, object]],
        *,
        concurrency: int | None = None,
        first: int | None = None,
        reducers: Mapping[str, Reducer] | None = None,
        continue_on_error: bool = False,
    ) -> list[Any]:
        """Make `(agent, value)` or `(agent, value, key)` calls as parallel branches. Return their outputs in order.

        The slot of a branch that failed, or that `first` did not wait for, holds None.
        """
        listed = list(calls) if isinstance(calls, Iterable) else [calls]
        if not all(isinstance(call, tuple) and len(call) in (2, 3) for call in listed):
            raise UsageError("ctx.gather takes a list of pairs, as in ctx.gather([(agent, value), (other, value)])")
        fork = fan_out.Fork(self, listed, concurrency, first, reducers or {}, continue_on_error)
        outputs: list[Any] = await fork.run(lambda done: [done.get(index) for index in range(len(listed))])
        return outputs

    async def decide(self, choose: Callable[[], Any]) -> Any:
        """Call `choose`, sync or async, and record its answer. A resumed run gets that answer without the call."""
        journal = self._scope.run.journal
        if journal is None or self._plan.leaf:
            return await settled(choose())
        self._begin_step()
        aside = self._aside(self._numbered("@decision"), self._scope)
        if (entry := journal.read(aside)) is not None:
            journal.replay_failure(aside, entry)
            return entry.value
        try:
            remote = self._scope.run.remote
            answer = await (settled(choose()) if remote is None else remote.consult(aside, choose))
        except Exception as error:
            self._failure = invocation.failure_at(aside, error)
            self._failure._origins.append((aside, NO_USAGE))
            raise self._failure from error
        journal.write(aside, "", "decision", answer)
        return answer

    def _begin_step(self) -> None:
        """Ready a composite to go on: land its own writes, and record any failure that it has evidently handled."""
        if self._plan.leaf:
            raise UsageError("a leaf cannot call other agents: compose them, or subclass BaseAgent")
        if self._failure is not None:
            self._handled(self._failure)
        elif self._active is not None:
            problem = (
                "a composite makes one call at a time: use ctx.gather for parallel ones, and ctx.call's own errors"
            )
            raise Fatal(self.path, UsageError(f"{problem} (StepFailed) are the only ones to catch"))
        if self._state is not None:
            self._state._land(self._scope.state)
            self._state.__init__(self._scope.state)  # type: ignore[misc]  # the composite may still hold this object

    def _handled(self, failure: StepFailed, *, passed_over: bool = False) -> None:
        self._failure = self._active = None
        if (journal := self._scope.run.journal) is not None:
            journal.write_failure(self, failure, passed_over=passed_over)

    def _child(self, child: AgentLike, key: object, scope: Scope) -> Context:
        plan = invocation.plan_of(child)
        segment = None if key is None else escape(key)
        ctx = Context(self, plan, segment, scope)
        if scope.run.journal is not None or scope.run.waiting is not None or self._plan.foreign:
            label = f"{segment}/{plan.name}"
            if repeat := self._numbered(label).removeprefix(label):
                ctx._key = f"@call{repeat}" if segment is None else f"{segment}@call{repeat}"
        return ctx

    def _aside(self, mark: str, scope: Scope) -> Context:
        """A context for a part of this same call, such as one attempt. A `mark` gives it its own address."""
        ctx = Context(self, self._plan, mark or None, scope)
        ctx._is_aside = True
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
        if self._is_aside or (self._plan.anonymous and self._parent is not None and self._parent._plan.repeats):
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

    def _find_loop(self, name: str | None) -> Loop:
        names, loop = [], self._scope.loop
        while loop is not None:
            if name is None or loop.name == name:
                return loop
            names.append(loop.name)
            loop = loop._outer
        if name is None:
            raise UsageError("this step is not inside a loop: put it in a LoopAgent's body")
        raise UsageError(f"no loop called {name!r} is around this step.{hint(name, names)}")

    def _names(self, input: Any, output: Any = None) -> dict[str, Any]:
        """What an expression in this call can read."""
        return {"input": input, "output": output, "state": self._scope.state, "loop": self._scope.loop}

    def _output_so_far(self) -> Any:
        """The best that an interrupted call has to show, or `MISSING`."""
        best = MISSING
        ctx: Context | None = self
        while ctx is not None:
            if ctx._so_far is not None and (own := ctx._so_far()) is not MISSING:
                return own
            best, ctx = best if ctx._last is MISSING else ctx._last, ctx._active
        return best
