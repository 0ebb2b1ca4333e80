"""The typed agents' keywords, split as `core/api/keywords.py` describes. Only type checkers import this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, overload

from loopwright.core.api.agent import AgentLike, Approval
from loopwright.core.api.context import Context
from loopwright.core.api.keywords import InputMapping, Keywords, LongApproval, OutputKeywords, Returned, T
from loopwright.core.base.generic import Output
from loopwright.core.definitions.fields import Function, PlainFunction, Seconds, Spends
from loopwright.workflows.loop import Accumulators, Until, While

First = TypeVar("First", contravariant=True)
Ctx = TypeVar("Ctx", bound=Context)
EndsWith: TypeAlias = tuple[*tuple[AgentLike, ...], T]
"""Steps in a tuple. A list has no type for its last item."""


class Takes(Protocol[First, Output]):
    """A function, by its first parameter. It has two signatures because pyright would fit a lambda's types to one."""

    @overload
    def __call__(self, first: First, /, *args: Any, **keywords: Any) -> Returned[Output]: ...
    @overload
    def __call__(self, first: First, /, *args: Any, **keywords: Any) -> Returned[Output]: ...  # type: ignore[overload-cannot-match]


class _TakesOnlyContext(Protocol[Output]):
    def __call__(self, *, ctx: Any) -> Returned[Output]: ...


NoInput: TypeAlias = Callable[[], Returned[T]] | _TakesOnlyContext[T]


class _Probe(Protocol):
    """A type that the generic built-ins accept, and that no other function returns."""

    def __iter__(self) -> Iterator[_Probe]: ...
    def __lt__(self, other: Any, /) -> bool: ...
    def __add__(self, other: Any, /) -> _Probe: ...
    def __radd__(self, other: Any, /) -> _Probe: ...
    def __getitem__(self, key: Any, /) -> _Probe: ...
    def keys(self) -> _Probe: ...
    def __round__(self) -> _Probe: ...
    def __abs__(self) -> _Probe: ...


Polymorphic: TypeAlias = Takes[_Probe, Iterable[_Probe] | Literal[0]]
"""A function such as `sum`, `max` or `sorted`, whose output follows its input. pyright would infer one case's types."""


class AnyKeywords(Keywords[Approval, Any], OutputKeywords): ...


class FunctionKeywords(Keywords[LongApproval, InputMapping], total=False):
    inline: bool
    spends: Spends
    process: bool


class AnyFunctionKeywords(FunctionKeywords[Approval, Any], OutputKeywords): ...


class LoopKeywords(Keywords[LongApproval, Any], total=False):
    until: Until
    max_iterations: int | None
    checkpoint_interval: int | None
    adapt: Function | None
    params: dict[str, Any]
    accelerate: bool


class AnyLoopKeywords(LoopKeywords[Approval], OutputKeywords, total=False):
    accumulator: Accumulators
    # With these, a loop may have no output of its body to give, and gives its input.
    while_: While
    over: Any
    batch_size: int | None
    prefetch: int
    continue_on_error: bool


class MapKeywords(Keywords[LongApproval, Any], total=False):
    over: Any
    concurrency: int | None
    reducers: dict[str, PlainFunction]


class AnyMapKeywords(MapKeywords[Approval], OutputKeywords, total=False):
    continue_on_error: bool


class HumanKeywords(Keywords[LongApproval, Any], total=False):
    expires: Seconds | None


class AnyHumanKeywords(HumanKeywords[Approval], OutputKeywords, total=False):
    output_type: Any
    default: Any


class WaitKeywords(Keywords[LongApproval, Any], total=False):
    at: Any
    signal: str | None


class AnyWaitKeywords(WaitKeywords[Approval], OutputKeywords, total=False):
    output_type: Any
    default: Any
