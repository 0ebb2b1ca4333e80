"""`Browser`: its options and its four tools."""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, ClassVar

from pydantic import Field, field_validator

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.definitions.fields import Seconds
from loopwright.core.execution.inspection import address_of
from loopwright.llm.tools import Tool
from loopwright.tools.base import LocalPath, _BuiltIn
from loopwright.tools.browser.addresses import Allowance
from loopwright.tools.browser.chromium import chromium, find_chromium
from loopwright.tools.browser.gate import Gate
from loopwright.tools.browser.session import Session
from loopwright.tools.browser.tab import Tab
from loopwright.tools.shared.extras import require


class Browser(_BuiltIn):
    """Tools that open, read, click and type on web pages, in a headless Chromium with a fresh profile.

    A page may reach public addresses, and the hosts or networks in `allow`. `sandbox` is Chromium's own, which is on
    by default except for root. A long page is shown in parts of about `max_chars`.
    """

    _names: ClassVar[Sequence[str]] = ("browser_open", "browser_read", "browser_click", "browser_type")

    allow: Sequence[str] = Field(default=(), kw_only=False)
    executable: LocalPath | None = None
    sandbox: bool | None = None
    max_chars: int = Field(default=8000, ge=1000)
    timeout: Seconds | None = 60

    @field_validator("allow")
    @classmethod
    def _are_hosts(cls, entries: Sequence[str]) -> Sequence[str]:
        for entry in entries:
            Allowance.parse(entry)
        return tuple(entries)

    @staticmethod
    def available() -> bool:
        """Whether Playwright and Chromium are installed."""
        try:
            return bool(find_chromium(None) and importlib.util.find_spec("playwright"))
        except UsageError:
            return False

    @contextlib.asynccontextmanager
    async def open(self, ctx: Context) -> AsyncIterator[Sequence[Tool]]:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise UsageError("the browser needs asyncio, as Playwright does: run this agent on asyncio") from None
        await require("playwright.async_api", "browser")
        program = find_chromium(str(self.executable) if self.executable else None)

        @contextlib.asynccontextmanager
        async def start() -> AsyncIterator[Tab]:
            gate = Gate(self.allow)
            async with chromium(program, self.sandbox, gate) as context:
                yield Tab(context, gate)

        session = Session(start, address_of(ctx), self.max_chars)
        async with session.available():
            yield self._offered(self._tools_for(session))

    def _tools_for(self, session: Session) -> list[Tool]:
        async def browser_open(ctx: Context, url: str) -> str:
            """Open an http or https URL, and show the page. Links and controls appear as [ref role "name"]."""
            return await session.open(ctx, url)

        async def browser_read(ctx: Context, part: Annotated[int, Field(ge=1)] = 1) -> str:
            """Show the open page as it is now, or another part of a long one."""
            return await session.read(ctx, part)

        async def browser_click(ctx: Context, ref: str, name: str) -> str:
            """Click an element, given its ref and its name as the page shows them."""
            return await session.act(ctx, ref, name)

        async def browser_type(ctx: Context, ref: str, name: str, text: str, submit: bool = False) -> str:
            """Replace a field's text, or choose an option, given its ref and name. `submit` then presses Enter."""
            return await session.act(ctx, ref, name, text, submit)

        return [
            self._reading(browser_open, in_order=True),
            self._reading(browser_read, in_order=True),
            self._changing(browser_click, in_order=True),
            self._changing(browser_type, in_order=True),
        ]
