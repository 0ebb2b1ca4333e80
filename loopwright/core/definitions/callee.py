"""An agent, as the layers beneath `BaseAgent` know it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, ClassVar, Protocol

from loopwright.core.base.results import Pending
from loopwright.core.base.usage import UsageEstimate


class Callee(Protocol):
    """The options and hooks that the engine reads. `BaseAgent` documents them."""

    type: ClassVar[str]
    leaf: ClassVar[bool]
    _outlives_denial: ClassVar[bool]
    _repeats: ClassVar[bool]
    _is_internal: ClassVar[bool]
    name: str
    version: str | int | float | None
    input_mapping: Any
    output_mapping: Any
    output_key: str | None
    timeout: Any
    fallback: Any
    guards: Sequence[Any]
    needs_approval: Any
    retry: Any
    rate: str | None
    cache: bool
    repeatable: bool

    @property
    def _plan(self) -> Any: ...
    @property
    def _looks_back(self) -> bool: ...
    def execute(self, input: Any, ctx: Any) -> Awaitable[Any]: ...
    def _entry(self) -> Callable[[Any, Any], Awaitable[Any]]: ...
    def _is_declared_loop(self) -> bool: ...
    def _is_anonymous_sequence(self) -> bool: ...
    def _children(self) -> Iterator[Any]: ...
    def _has_loop(self) -> bool: ...
    def _last_step(self) -> Any: ...
    def _span(self, ctx: Any, input: Any) -> Any: ...
    def _estimate(self, input: Any, ctx: Any) -> UsageEstimate | None: ...
    def _cache_key(self, input: Any, ctx: Any) -> Any: ...
    def _check_edit(self, original: Any, edited: Any) -> Any: ...
    def _denial(self, ctx: Any) -> BaseException: ...
    def _on_question(self, ctx: Any, pending: Pending) -> Awaitable[None]: ...
