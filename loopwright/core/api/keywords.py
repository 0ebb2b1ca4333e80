"""What type checkers infer an agent's output from. Only they import this.

A typed agent overloads its constructor. One signature takes the keywords that leave the output's type alone, and infers
it. The next takes every keyword, and gives `Any`. Where they can, the two spell their other parameters alike, or mypy
would give `Any` for any argument that has `Any` in its type. Fields keep their types, as do subclasses' constructors.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, Never, TypeAlias, TypedDict

from typing_extensions import TypeVar

from loopwright.core.api.agent import AgentLike, BaseAgent, RetryLike
from loopwright.core.definitions.fields import Seconds
from loopwright.core.strategies.guard import Guard

T = TypeVar("T")
LongApproval = TypeVar("LongApproval", default=Never)
"""`Approval`, where it is allowed: its `on_denied` changes the output."""
InputMapping = TypeVar("InputMapping", default=Any)
"""None, where the input's type is inferred too."""

Returned: TypeAlias = "Awaitable[Returned[T]] | T"  # only in a recursive alias does mypy try `Awaitable` before `T`
Step: TypeAlias = BaseAgent[T] | Callable[..., Returned[T]]
"""An agent or a function, sync or async, whose output is `T`."""


class Keywords(TypedDict, Generic[LongApproval, InputMapping], total=False):
    """The options of every agent that leave the type of its output alone."""

    name: str
    description: str
    version: str | int | float | None
    input_mapping: InputMapping
    output_key: str | None
    timeout: Seconds | None
    retry: RetryLike | None
    rate: str | None
    guards: Sequence[Guard]
    needs_approval: bool | str | Callable[[Any], bool] | LongApproval
    cache: bool
    repeatable: bool


class OutputKeywords(TypedDict, total=False):
    """The options of every agent that may change its output."""

    output_mapping: Any
    fallback: AgentLike | None
