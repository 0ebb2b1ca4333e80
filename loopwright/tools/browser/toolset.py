"""`Browser`: its options, and how it starts."""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
from collections.abc import AsyncIterator, Sequence
from typing import ClassVar

from pydantic import Field, field_validator

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.definitions.fields import Seconds
from loopwright.core.execution.inspection import address_of
from loopwright.llm.tools import Tool
from loopwright.tools.base import BuiltInToolset, LocalPath
from loopwright.tools.browser.chromium import find_chromium
from loopwright.tools.browser.gate import Allowance
from loopwright.tools.shared.on_demand import require


class Browser(BuiltInToolset):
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
        from loopwright.tools.browser.session import Session

        program = find_chromium(str(self.executable) if self.executable else None)
        session = Session(program, self.sandbox, self.allow, address_of(ctx), self.max_chars)
        reading = [self._reading(each, in_order=True) for each in (session.browser_open, session.browser_read)]
        changing = [self._changing(each, in_order=True) for each in (session.browser_click, session.browser_type)]
        async with session.available():
            yield self._offered([*reading, *changing])
