"""`BaseAgent`: the options that every agent has, and the ways to run one."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar, Unpack

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo

from loopwright.core.api import streaming
from loopwright.core.api.context import Context
from loopwright.core.api.naming import check_name, name_children
from loopwright.core.api.opening import StoreLike
from loopwright.core.api.options import ForkOptions, Request, ResumeOptions, RunOptions, Source, request_of
from loopwright.core.api.runner import Runner
from loopwright.core.base.errors import UsageError
from loopwright.core.base.events import Event
from loopwright.core.base.generic import Input, Output, StaticGeneric
from loopwright.core.base.interrupts import Reason
from loopwright.core.base.results import Pending, Result
from loopwright.core.base.usage import UsageEstimate
from loopwright.core.definitions.definition import Definition, warn_builder
from loopwright.core.definitions.fields import Rate, Seconds, computed, resolved
from loopwright.core.definitions.retry import Retry
from loopwright.core.execution import questions, telemetry
from loopwright.core.execution.plan import Plan
from loopwright.core.expressions.templates import MappingTemplate
from loopwright.core.runtime import engine
from loopwright.core.strategies.guard import Guard
from loopwright.core.values.copying import MISSING

T = TypeVar("T")


def _gate(value: Any, info: ValidationInfo) -> Any:
    return value if isinstance(value, bool) else computed(value, info)


def _gate_or_approval(value: Any, info: ValidationInfo) -> Any:
    is_long_form = isinstance(value, Approval | dict)
    return Approval.model_validate(value, context=info.context) if is_long_form else _gate(value, info)


def _rate(text: str) -> str:
    Rate(text)
    return text


if TYPE_CHECKING:
    RetryLike = Retry | int
else:
    RetryLike = Retry


class Approval(Definition):
    """The long form of `needs_approval`. A question that `expires` counts as denied."""

    when: Annotated[bool | str | Callable[[Any], bool], PlainValidator(_gate)] = Field(default=True, kw_only=False)
    """True, or an expression or a function of the input."""
    expires: Seconds | None = None
    """How long a person has to answer."""
    on_denied: AgentLike | None = None
    """An agent that runs in the step's place. With none, a denial stops the run, or is told to the calling model."""

    @classmethod
    def _first_field(cls) -> str:
        return "when"

    @classmethod
    def _from_shorthand(cls, value: Any, context: Any) -> Any:
        return value if isinstance(value, dict) else {"when": value}


class BaseAgent(StaticGeneric[Output, Input], Definition):
    """Turns an input into an output. To a type checker it is `BaseAgent[Output, Input]`, and both default to `Any`.

    To write a composite, subclass this, declare its children as fields, and write a deterministic `execute` that
    reaches them through `ctx.call` and `ctx.gather`. Side effects belong in leaves, such as functions.
    """

    name: Annotated[str, AfterValidator(check_name)] = ""
    description: str = ""
    version: str | int | float | None = None
    input_mapping: MappingTemplate = None
    output_mapping: MappingTemplate = None
    output_key: str | None = None
    timeout: Seconds | None = None
    retry: RetryLike | None = None
    if TYPE_CHECKING:
        fallback: AgentLike | None = None
    else:
        fallback: BaseAgent | None = None
    rate: Annotated[str, AfterValidator(_rate)] | None = None
    guards: Annotated[Sequence[Guard], AfterValidator(tuple)] = ()
    needs_approval: Annotated[bool | str | Callable[[Any], bool] | Approval, PlainValidator(_gate_or_approval)] = False
    cache: bool = False
    repeatable: bool = True

    leaf: ClassVar[bool] = False
    """Whether `execute` has side effects and calls no other agent. A replay reads a leaf's outcome and skips it."""
    is_loop: ClassVar[bool]
    """Set it to True if `execute` uses `ctx.iterate`."""
    _repeats: ClassVar[bool] = False
    _is_internal: ClassVar[bool] = False
    _outlives_denial: ClassVar[bool] = False

    async def execute(self, input: Any, ctx: Context) -> Any:
        """Do the agent's own work. Callers use `run` or `ctx.call`, which apply the options."""
        raise NotImplementedError

    async def run(self, input: Input = MISSING, **options: Unpack[RunOptions]) -> Result[Output]:  # type: ignore[misc]
        """Run to the end, a stop or a pause. A failure raises `RunFailed`. With a `store`, the run can be resumed."""
        return await self._run(request_of(RunOptions, options, input=input))

    def run_sync(self, input: Input = MISSING, **options: Unpack[RunOptions]) -> Result[Output]:  # type: ignore[misc]
        """`run`, for code with no event loop."""
        return blocking("agent.run", lambda: self.run(input, **options))

    async def resume(self, run_id: str, *, store: StoreLike, **options: Unpack[ResumeOptions]) -> Result[Output]:
        """Continue a stored run, repeating no finished step. `retry_failed` redoes the failures that it passed over."""
        return await self._run(request_of(ResumeOptions, options, resume=True, run_id=run_id, store=store))

    def resume_sync(self, run_id: str, *, store: StoreLike, **options: Unpack[ResumeOptions]) -> Result[Output]:
        """`resume`, for code with no event loop."""
        return blocking("agent.resume", lambda: self.resume(run_id, store=store, **options))

    async def fork(self, source: str, *, at: str, store: StoreLike, **options: Unpack[ForkOptions]) -> Result[Output]:
        """Start a new run from the step or iteration `at` of the run `source`. `state` changes keys at that point."""
        return await self._run(request_of(ForkOptions, options, fork=source, at=at, store=store))

    def fork_sync(self, source: str, *, at: str, store: StoreLike, **options: Unpack[ForkOptions]) -> Result[Output]:
        """`fork`, for code with no event loop."""
        return blocking("agent.fork", lambda: self.fork(source, at=at, store=store, **options))

    def stream(
        self,
        input: Input = MISSING,  # type: ignore[misc]
        *,
        only: Iterable[type[Event]] | None = None,
        wait: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> AbstractAsyncContextManager[streaming.RunStream[Output]]:
        """`run` with events: `async with agent.stream(x) as run: async for event in run: ...`.

        Leaving the block early cancels the run. `only` picks the kinds of event. With `wait`, a question waits for
        `run.answer` rather than pausing the run; that is the default when there is no store.
        """
        return streaming.stream(self, request_of(RunOptions, options, input=input), only, wait)

    def stream_resume(
        self,
        run_id: str,
        *,
        store: StoreLike,
        only: Iterable[type[Event]] | None = None,
        wait: bool = False,
        **options: Unpack[ResumeOptions],
    ) -> AbstractAsyncContextManager[streaming.RunStream[Output]]:
        """`resume` with events."""
        request = request_of(ResumeOptions, options, resume=True, run_id=run_id, store=store)
        return streaming.stream(self, request, only, wait)

    def stream_fork(
        self,
        source: str,
        *,
        at: str,
        store: StoreLike,
        only: Iterable[type[Event]] | None = None,
        wait: bool = False,
        **options: Unpack[ForkOptions],
    ) -> AbstractAsyncContextManager[streaming.RunStream[Output]]:
        """`fork` with events."""
        return streaming.stream(self, request_of(ForkOptions, options, fork=source, at=at, store=store), only, wait)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with some fields changed, checked like a new agent."""
        twin = super().model_copy(update=update)
        twin.__dict__["_source"] = self._source
        return twin

    def model_post_init(self, context: Any, /) -> None:
        """Name the agent and its children, and check the options against each other."""
        if type(self).execute is BaseAgent.execute:
            raise ValueError(f"{type(self).__name__} needs an `async def execute(self, input, ctx)`")
        self.__dict__["name"] = self.name or self._default_name()
        self.__dict__["_pace"] = self.rate and Rate(self.rate)
        name_children(self)
        substitute = self._approval().on_denied
        if isinstance(substitute, BaseAgent) and sum(child.name == substitute.name for child in self._children()) > 1:
            raise ValueError(f"two agents in {self.name} are named {substitute.name!r}: give `on_denied` its own name")
        # A tool's timeout plainly bounds its work, and toolsets give one beside an approval.
        may_ask = not self._outlives_denial and (self.needs_approval or not self.leaf)
        if self.timeout is not None and may_ask and (asker := self._endless_question()):
            warn_builder(
                f"the timeout of {self.name} does not count the wait for a person, so {asker} can be answered however "
                "late. To limit that wait, give the approval or the question an `expires`; to accept it, "
                "expires=None, or in YAML `expires: null`"
            )
        if not self.leaf and not self._has_leaf_options() and (self.cache or not self.repeatable):
            raise ValueError("`cache` and `repeatable` are for leaves: set them on the steps inside")
        for_loops = (g for g in self.guards if g._needs_loop and not (g._counts_items() and self._passes_over_items()))
        if (guard := next(for_loops, None)) and not self._has_loop():
            what = "the action `exit`" if guard.action == "exit" else f"the guard `{guard.type}`"
            to = "a loop, or a map with continue_on_error" if guard._counts_items() else "a loop"
            raise ValueError(f"{what} applies to {to}, and {self.name} holds none")

    async def _run(self, request: Request) -> Result:
        runner = Runner(self, request)
        async with runner.opened():
            return await runner.execute()

    @classmethod
    def _from_shorthand(cls, value: Any, context: Any) -> Any:
        value = resolved(value, context)
        if isinstance(value, BaseAgent):
            return value
        if not callable(value):
            return super()._from_shorthand(value, context)
        return cls._members["function"](value)

    @cached_property
    def _plan(self) -> Plan:
        return Plan(self)

    @cached_property
    def _source(self) -> Source:
        return Source()

    def _with(self, **attributes: Any) -> Self:
        """A copy with another default name or source, which needs no checking."""
        twin = copy.copy(self)
        twin.__dict__.update(attributes)
        return twin

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin.__dict__.pop("_plan", None)
        return twin

    def _children(self) -> Iterator[BaseAgent]:
        """The agents in its fields, in the order that they would run."""
        fields = sorted(type(self).model_fields, key=lambda name: name == "fallback")
        values = (value for field in fields for value in self._values_of(field))
        return (
            value for value in itertools.chain(values, [self._approval().on_denied]) if isinstance(value, BaseAgent)
        )

    def _approval(self) -> Approval:
        gate = self.needs_approval
        return gate if isinstance(gate, Approval) else Approval.model_construct(when=gate) if gate else _NO_APPROVAL

    def _endless_question(self) -> str | None:
        """The name of an agent in here that waits for a person, and was not told for how long."""
        if self.needs_approval and "expires" not in self._approval().model_fields_set:
            return f"the approval of {self.name}"
        return next(filter(None, (child._endless_question() for child in self._children())), None)

    # Hooks that the engine calls. The built-in kinds override these.

    def _entry(self) -> Callable[[Any, Context], Awaitable[Any]]:
        return self.execute

    def _default_name(self) -> str:
        return self.type

    def _has_leaf_options(self) -> bool:
        return False

    def _has_loop(self) -> bool:
        return self._is_declared_loop() or any(child._has_loop() for child in self._children())

    def _is_declared_loop(self) -> bool:
        return getattr(type(self), "is_loop", False) is True  # a subclass's own field or method is not the flag

    @cached_property
    def _looks_back(self) -> bool:
        """Whether a loop may need an output after the next iteration has had the chance to change it."""
        return True

    def _last_step(self) -> Any:
        """The child whose output is always the agent's own, if there is one."""
        return None

    def _passes_over_items(self) -> bool:
        return any(child._passes_over_items() for child in self._children())

    def _takes_session(self) -> bool:
        return any(child._takes_session() for child in self._children())

    def _is_anonymous_sequence(self) -> bool:
        return False

    def _needs_event_loop(self) -> bool:
        """Whether it has options besides mappings and `output_key`."""
        return self._plan.has_controls or self.cache

    def _span(self, ctx: Context, input: Any) -> telemetry.SpanSpec | None:
        if ctx._name is None:
            return None
        return telemetry.agent_span(self.name) if self.leaf else telemetry.workflow_span(self.name)

    def _estimate(self, input: Any, ctx: Context) -> UsageEstimate | None:
        """What a leaf expects to spend, for a budget to reserve."""
        return None

    def _cache_key(self, input: Any, ctx: Context) -> Any:
        own = {name: getattr(self, name) for name in type(self).model_fields if name not in BaseAgent.model_fields}
        return type(self), type(self).execute, self.version, own, input

    def _check_edit(self, original: Any, edited: Any) -> Any:
        return questions.check_edit(original, edited)

    def _denial(self, ctx: Context, *, expired: bool) -> BaseException:
        message = f"The approval of {ctx.path} expired." if expired else f"A person denied {ctx.path}."
        return ctx._scope.stop(ctx, Reason("denied", message))

    async def _on_question(self, ctx: Context, pending: Pending) -> None:
        """Called when the agent starts to wait for a person."""


if TYPE_CHECKING:
    AgentLike = BaseAgent | Callable[..., Any]
else:
    AgentLike = BaseAgent


_NO_APPROVAL = Approval.model_construct(when=False)


def children_of(agent: BaseAgent) -> Iterator[BaseAgent]:
    """The agents in its fields, in the order that they would run."""
    return agent._children()


def has_loop(agent: BaseAgent) -> bool:
    """Whether the agent is a loop or holds one."""
    return agent._has_loop()


def repeats(agent: BaseAgent) -> bool:
    """Whether the agent may call a child many times, as a loop or a map does."""
    return agent._plan.repeats


def default_name_of(agent: BaseAgent) -> str:
    """The name that the agent takes when it is given none."""
    return agent._default_name()


def source_of(agent: BaseAgent) -> Source:
    """What the agent's workflow file gave besides the agent. It is empty for one built in Python."""
    return agent._source


def with_source(agent: BaseAgent, source: Source) -> BaseAgent:
    """A copy of `agent`, as loaded from `source`."""
    return agent._with(_source=source)


def blocking(method: str, work: Callable[[], Awaitable[T]]) -> T:
    """The result of `work`, which is the async `method`, for code with no event loop."""
    if engine.in_event_loop():
        raise UsageError(f"an event loop is already running, as in a notebook: write `await {method}(...)`")
    return engine.run_blocking(work)
