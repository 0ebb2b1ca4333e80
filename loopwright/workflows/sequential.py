"""Steps one after another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Unpack, overload

from pydantic import AfterValidator, Field

from loopwright.core.api.agent import AgentLike, BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.generic import Output
from loopwright.core.definitions.definition import is_thread_neutral

if TYPE_CHECKING:
    from loopwright.core.api.keywords import Keywords, Step
    from loopwright.workflows.keywords import AnyKeywords, EndsWith, Polymorphic


class SequentialAgent(BaseAgent[Output]):
    """Feeds each step's output to the next, and gives the last."""

    steps: Annotated[Sequence[AgentLike], AfterValidator(tuple)] = Field(min_length=1, kw_only=False)

    if TYPE_CHECKING:

        @overload
        def __init__(self: SequentialAgent, steps: EndsWith[Polymorphic], **options: Unpack[AnyKeywords]) -> None: ...
        @overload
        def __init__(self, steps: EndsWith[Step[Output]], **options: Unpack[Keywords]) -> None: ...
        @overload
        def __init__(self: SequentialAgent, steps: Sequence[AgentLike], **options: Unpack[AnyKeywords]) -> None: ...
        def __init__(self, *args: Any, **options: Any) -> None: ...

    async def execute(self, input: Any, ctx: Context) -> Any:
        for step in self.steps:
            input = await ctx.call(step, input)
        return input

    def _last_step(self) -> Any:
        return self.steps[-1] if type(self) is SequentialAgent else None

    def _is_thread_neutral(self) -> bool:
        return type(self) is SequentialAgent and not self._needs_event_loop() and is_thread_neutral(self.steps)

    def _is_anonymous_sequence(self) -> bool:
        return "name" not in self.model_fields_set
