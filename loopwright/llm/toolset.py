"""The base of all toolsets."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from loopwright.core.api.context import Context
from loopwright.core.definitions.definition import Definition
from loopwright.llm.tools import Tool


class Toolset(Definition):
    """Several tools that belong together. A subclass writes `tools`, or `open` if they need a resource."""

    def tools(self) -> Sequence[Tool]:
        """The tools."""
        raise NotImplementedError(f"{type(self).__name__} needs a `tools` or an `open` method")

    @contextlib.asynccontextmanager
    async def open(self, ctx: Context) -> AsyncIterator[Sequence[Tool]]:
        """The tools, for one execution of an agent. It is entered and left in one task, also when a run resumes."""
        yield self.tools()


class LiveTools(list[Tool]):
    """What `open` yields when a server supplies the tools, with instructions for them, and may change them.

    `build` makes tools from a `listing`, which is plain data. `relist` gives the present one, or None for no news.
    """

    def __init__(
        self,
        listing: Any,
        build: Callable[[Any], Sequence[Tool]],
        relist: Callable[[], Awaitable[Any]],
        instructions: str,
    ) -> None:
        self._build = build
        self.relist = relist
        self.update(listing)
        # The names tell the model whose words these are, and what a prefix has made of the names in them.
        heading = f"From the server of the tools {', '.join(tool.name for tool in self)}:"
        self.instructions = f"{heading}\n{instructions.strip()}" if self and instructions.strip() else ""

    def update(self, listing: Any) -> None:
        """Hold the tools of `listing` from now on."""
        self.listing = listing
        self[:] = self._build(listing)
