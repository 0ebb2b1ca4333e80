"""Finding, starting and ending Chromium."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING

from loopwright.core.base.errors import UsageError
from loopwright.core.runtime import engine
from loopwright.tools.browser.gate import NOWHERE, Gate

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, ProxySettings

_PROGRAMS = [
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"),
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
]
_FLAGS = [
    "--disable-background-networking",
    f"--autofill-server-url=https://{NOWHERE}/",  # or each form's outline is sent to Google
    # These close the ways around a proxy: the browser's own lookups, and UDP.
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
]


def find_chromium(setting: str | None) -> str:
    """The program to run, or raise `UsageError`."""
    setting = setting or os.environ.get("LOOPWRIGHT_CHROMIUM")
    for name in [setting] if setting else _PROGRAMS:
        if found := shutil.which(name):
            return found
    problem = f"{setting} is not a program" if setting else "the browser needs Chromium or Chrome on PATH"
    raise UsageError(f"{problem}: install it, or give its path as `executable` or LOOPWRIGHT_CHROMIUM")


@contextlib.asynccontextmanager
async def chromium(program: str, sandbox: bool | None, gate: Gate) -> AsyncIterator[BrowserContext]:
    """A fresh profile whose only way to the network is `gate`."""
    from playwright.async_api import Error, async_playwright

    if sandbox is None:
        sandbox = not (hasattr(os, "geteuid") and os.geteuid() == 0)  # as root, Chromium refuses to start with it
    async with gate.serving() as port, contextlib.AsyncExitStack() as stack:
        # What Chromium fetches for itself, outside any page, goes to a port where nothing listens.
        dead_end = stack.enter_context(socket.socket())
        dead_end.bind(("127.0.0.1", 0))
        with engine.CancelScope(shield=True):  # a start that is cut short would leave its process behind
            playwright = await async_playwright().start()
            stack.push_async_callback(_shielded, playwright.stop)  # which also ends a browser that is still starting
        try:
            browser = await playwright.chromium.launch(
                executable_path=program,
                args=_FLAGS,
                proxy=_proxy(dead_end.getsockname()[1]),
                chromium_sandbox=sandbox,
                handle_sigint=False,
                timeout=60_000,
            )
        except Error as error:
            lacks_sandbox = sandbox and "sandboxing failed" in error.message
            reason = "its sandbox does not work here (see `sandbox`)" if lacks_sandbox else error.message[:300]
            raise UsageError(f"{program} did not start: {reason}") from None
        stack.push_async_callback(_shielded, browser.close)
        yield await browser.new_context(proxy=_proxy(port), accept_downloads=False)


async def _shielded(close: Callable[[], Awaitable[None]]) -> None:
    with engine.CancelScope(shield=True):
        await close()


def _proxy(port: int) -> ProxySettings:
    # Without this rule, Chromium goes straight to loopback and link-local addresses.
    return {"server": f"socks5://127.0.0.1:{port}", "bypass": "<-loopback>"}
