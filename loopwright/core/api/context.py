"""`ctx`: one call's view of its run."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Unpack

from loopwright.core.base.errors import UsageError
from loopwright.core.base.generic import Deps, StaticGeneric
from loopwright.core.base.interrupts import StepFailed
from loopwright.core.base.usage import Usage
from loopwright.core.definitions.fields import maybe_await
from loopwright.core.definitions.output_types import validated
from loopwright.core.execution import fan_out, invocation, items, signals
from loopwright.core.execution.call import Call
from loopwright.core.execution.loop_frame import LoopView
from loopwright.core.execution.records import Records
from loopwright.core.execution.replay import replay_failure
from loopwright.core.expressions import templates
from loopwright.core.journal.addresses import AGENT, DECISION, TRY, WAIT, escape
from loopwright.core.loops import iterations
from loopwright.core.loops.options import IterateOptions
from loopwright.core.state.view import State
from loopwright.core.strategies.loop import Loop
from loopwright.core.values.copying import MISSING

if TYPE_CHECKING:
    from loopwright.core.api.agent import AgentLike
    from loopwright.core.execution.plan import Plan

    Branch = tuple[AgentLike, Any] | tuple[AgentLike, Any, object]
    from loopwright.core.state.layers import Reducer


class Context(Call, StaticGeneric[Deps]):
    """What a step or a composite is given beside its input. `Context[Deps]` gives `deps` a type."""

    @property
    def state(self) -> State:
        """The run's dict."""
        state = self._state
        if state is None:
            state = self._state = State(self._scope.state)
        return state

    @property
    def deps(self) -> Deps:
        """What was passed as `deps`. It is shared, and never copied or stored."""
        return self._scope.run.deps  # type: ignore[no-any-return]

    @property
    def loop(self) -> Loop:
        """The nearest loop. What is read from it is the step's own copy."""
        self._read_loop = True
        return LoopView(self._find_loop(None))  # type: ignore[return-value]

    @property
    def records(self) -> Records:
        """Values that a composite keeps under keys of its own, for when the run resumes."""
        return Records(self)

    @property
    def run_id(self) -> str:
        """The run's id."""
        return self._scope.run.id

    @property
    def idempotency_key(self) -> str:
        """The same whenever this call of this run is made again, by a retry or after a crash."""
        address = re.sub(rf"/{TRY}\d+", "", self._address)
        ctx: Call | None = self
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
            loop._report(stage, metric)

    def evaluate(self, source: str, input: Any = None) -> Any:
        """The value of an expression, which can read `input`, `state` and `loop`."""
        return templates.expression(source)(self._names(input))

    def render(self, template: Any, input: Any = None) -> Any:
        """A template with its `${…}` expressions filled in."""
        return templates.render(template, self._names(input))

    def set_partial(self, get: Callable[[], Any] | None) -> None:
        """Have `get` give this call's output if the run is interrupted. None leaves that to the calls that follow."""
        self._so_far = get
        if get is None:
            self._last = MISSING

    def get_partial(self, default: Any = None) -> Any:
        """The work so far of the call that this one waits for, or else the last child's output, or else `default`.

        A function that was given to `set_partial` can make its own output from it.
        """
        partial = MISSING if self._active is None else self._active._output_so_far()
        return next((each for each in (partial, self._last) if each is not MISSING), default)

    async def call(self, child: AgentLike, value: Any = None, *, key: object = None, transparent: bool = False) -> Any:
        """Call another agent, which then owns `value`. `key`, such as an index, tells repeated calls apart.

        A `transparent` child runs under its caller's name, as suits an agent that only wraps another.
        """
        self._begin_step()
        if transparent:
            mark = self._numbered(AGENT if key is None else f"{escape(key)}/{AGENT}")
            ctx = self._active = Context(self, plan_of(child), mark, self._scope)
            ctx._is_subcall = True
        else:
            ctx = self._active = self._child(plan_of(child), key, self._scope)
        try:
            output = self._last = await invocation.invoke(ctx, value)
        except StepFailed as failure:
            self._failure = failure
            raise
        self._active, self._step = None, ctx._step or (self._step if ctx._plan.internal else ctx._plan.name)
        return output

    async def gather(
        self,
        calls: Iterable[Branch] | Mapping[Any, Branch],
        *,
        concurrency: int | None = None,
        first: int | None = None,
        reducers: Mapping[str, Reducer] | None = None,
        continue_on_error: bool = False,
        progress: bool = False,
    ) -> Any:
        """Make `(agent, value)` or `(agent, value, key)` calls as parallel branches. Return their outputs in order.

        The slot of a branch that failed, or that `first` did not wait for, holds None. A dict of calls gives a dict,
        which after a race has only the winners. With `progress`, each branch that ends makes a `Progress` event.
        """
        names = list(calls) if isinstance(calls, Mapping) else None
        given: Any = calls.values() if isinstance(calls, Mapping) else calls
        listed = list(given) if isinstance(given, Iterable) else [given]
        if not all(isinstance(call, tuple) and len(call) in (2, 3) for call in listed):
            raise UsageError("ctx.gather takes a list of pairs, as in ctx.gather([(agent, value), (other, value)])")

        def shape(done: dict[int, Any]) -> Any:
            if names is None:
                return [done.get(index) for index in range(len(listed))]
            return {name: done.get(index) for index, name in enumerate(names) if index in done or len(done) != first}

        branches = fan_out.FanOut(self, listed, plan_of, concurrency, first, reducers or {}, continue_on_error)
        return await branches.run(shape, progress=progress)

    def iterate(
        self, input: Any = None, **options: Unpack[IterateOptions]
    ) -> AbstractAsyncContextManager[iterations.Iterations]:
        """A loop with guards, `exit_loop`, progress, spans and checkpoints: `async with ctx.iterate(input) as run`."""
        return iterations.iterate(self, input, options, plan_of)

    async def items(self, source: Any, input: Any = None) -> list[Any]:
        """The items of `source`, which is anything that `over` takes, or None for those of `input`.

        A resumed run is refused if an item that it worked on has changed.
        """
        return await items.read_checked(self, source, input)

    async def decide(self, choose: Callable[[], Any], *, key: str | None = None) -> Any:
        """Call `choose`, sync or async, and record its answer. A resumed run gets that answer without the call.

        Decisions are told apart by their order. One with a `key` is counted apart from the others.
        """
        journal = self._scope.run.journal
        if journal is None or self._plan.leaf:
            return await maybe_await(choose())
        self._begin_step()
        aside = self._subcall(self._numbered(DECISION if key is None else f"@{escape(key)}/{DECISION}"), self._scope)
        if (entry := journal.read(aside)) is not None:
            replay_failure(journal, aside, entry)
            return entry.value
        try:
            answer = await self._scope.run.executor.consult(aside, choose)
        except Exception as error:
            self._failure = invocation.recordable_failure(aside, error)
            raise self._failure from error
        journal.write(aside, "", "decision", answer)
        return answer

    async def wait(
        self,
        duration: float | str | timedelta | None = None,
        *,
        at: datetime | str | None = None,
        signal: str | None = None,
        output_type: Any = None,
        default: Any = MISSING,
    ) -> Any:
        """Wait for a time or a signal, whichever comes first. A stored run pauses if it has nothing else to do.

        Return the signal's value, checked against `output_type`, or at expiry `default`. If a signal was wanted and
        there is no `default`, raise `StepFailed`.
        """
        if self._plan.leaf:
            raise UsageError("a leaf cannot wait, since it would run again from its start: put a WaitAgent beside it")
        self._begin_step()
        aside = self._subcall(self._numbered(WAIT), self._scope)
        try:
            return await signals.wait(aside, duration, at, signal, functools.partial(validated, output_type), default)
        except StepFailed as failure:
            self._failure = failure
            raise


def plan_of(agent: AgentLike) -> Plan:
    """How to call an agent or a plain function."""
    try:
        return agent._plan  # type: ignore[union-attr]
    except AttributeError:
        from loopwright.core.api.agent import BaseAgent

        return BaseAgent.model_validate(agent)._plan
