"""One agent on many items, at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Unpack, overload

from pydantic import Field

from loopwright.core.api.agent import AgentLike, BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.generic import Output
from loopwright.core.definitions.fields import PlainFunction, Positive
from loopwright.core.definitions.over import Over

if TYPE_CHECKING:
    from loopwright.core.api.keywords import Step, T
    from loopwright.workflows.keywords import AnyMapKeywords, MapKeywords, Polymorphic


class MapAgent(BaseAgent[Output]):
    """Runs `body` on each item of `over`, which defaults to the input. Gives a list in input order."""

    _repeats: ClassVar[bool] = True

    body: AgentLike = Field(kw_only=False)
    over: Over = None
    concurrency: Positive | None = 8
    reducers: dict[str, PlainFunction] = Field(default_factory=dict)
    continue_on_error: bool = False

    if TYPE_CHECKING:

        @overload
        def __init__(self: MapAgent, body: Polymorphic, **options: Unpack[AnyMapKeywords]) -> None: ...
        @overload
        def __init__(self: MapAgent[list[T]], body: Step[T], **options: Unpack[MapKeywords]) -> None: ...
        @overload
        def __init__(self: MapAgent, body: Step[T], **options: Unpack[AnyMapKeywords]) -> None: ...
        def __init__(self, *args: Any, **options: Any) -> None: ...

    async def execute(self, input: Any, ctx: Context) -> Any:
        items = await ctx.items(self.over, input)
        return await ctx.gather(
            [(self.body, item, index) for index, item in enumerate(items)],
            concurrency=self.concurrency,
            reducers=self.reducers,
            continue_on_error=self.continue_on_error,
            progress=True,
        )

    def _passes_over_items(self) -> bool:
        return self.continue_on_error or super()._passes_over_items()
