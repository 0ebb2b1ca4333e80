"""The base of all toolsets."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

from loopwright.core.context import Context
from loopwright.core.definition import Definition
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

    @classmethod
    def _built_in(cls) -> dict[str, Any]:
        importlib.import_module("loopwright.tools")
        return cls._members
