"""What the built-in toolsets share."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo

from loopwright.core.api.agent import Approval
from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError, hint
from loopwright.core.definitions.fields import Seconds
from loopwright.llm.tools import Tool
from loopwright.llm.toolset import Toolset


def _anchored(path: Path, info: ValidationInfo) -> Path:
    return Path(os.path.abspath(Path((info.context or {}).get("folder", ""), os.path.expanduser(path))))


if TYPE_CHECKING:
    LocalPath = Path | str
else:
    LocalPath = Annotated[Path, AfterValidator(_anchored)]
    """An absolute `Path`. A relative one starts at the workflow file's folder, or in Python at the working folder."""


def web_address(url: str) -> str:
    """`url` if it is HTTP or HTTPS, or raise `ValueError`."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("the URL must start with http:// or https:// and name a host")
    return url


WebAddress = Annotated[str, AfterValidator(web_address)]


class BuiltInToolset(Toolset, listed=False):
    """A toolset with the options that all the built-in ones have.

    A subclass makes its tools with `_reading` and `_changing`. If it writes `open`, it yields `self._offered(tools)`.
    """

    _names: ClassVar[Sequence[str]] = ()
    """The tools' names, if they are known before `open`."""

    needs_approval: bool | Approval = True
    """Whether a person must approve each call that changes something."""
    timeout: Seconds | None = None
    """The longest that one call may take."""
    only: Annotated[Sequence[str], Field(min_length=1), AfterValidator(tuple)] | None = None
    """The names of the tools to offer. By default, all."""

    def model_post_init(self, context: Any, /) -> None:
        """Refuse an unknown name in `only` now, if the tools are known without opening anything."""
        is_static = self.only is not None and type(self).tools is not Toolset.tools
        names = [each.name for each in self.tools()] if is_static else self._names
        if names and (problem := self._unknown_among(names)):
            raise ValueError(problem)

    @contextlib.asynccontextmanager
    async def open(self, ctx: Context) -> AsyncIterator[Sequence[Tool]]:
        """The tools on offer, for one execution of an agent."""
        yield self._offered(self.tools())

    @classmethod
    def _first_field(cls) -> str | None:
        return next((name for name in cls.model_fields if name not in BuiltInToolset.model_fields), None)

    def _reading(self, function: Callable[..., Any], **options: Any) -> Tool:
        """A tool that changes nothing outside the run's state, so it needs no approval and may run twice."""
        return Tool(function, **{"timeout": self.timeout, "repeatable": True, **options})

    def _changing(self, function: Callable[..., Any], **options: Any) -> Tool:
        """A tool that changes something, so it asks first, and a crash does not make it run twice."""
        return Tool(function, **{"timeout": self.timeout, "needs_approval": self.needs_approval, **options})

    def _offered(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        """Those of `tools` that `only` names."""
        if problem := self._unknown_among([each.name for each in tools]):
            raise UsageError(problem)
        return [each for each in tools if self.only is None or each.name in self.only]

    def _unknown_among(self, names: Sequence[str]) -> str | None:
        wrong = next((name for name in self.only or () if name not in names), None)
        return (
            None if wrong is None else f"`only` names {wrong!r}, which is no tool of `{self.type}`.{hint(wrong, names)}"
        )
