"""One agent's use of the browser: its four tools, and what a resumed run does about its lost page."""

from __future__ import annotations

import contextlib
import hashlib
import string
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Annotated, Any

from playwright.async_api import Error
from pydantic import Field

from loopwright.core.api.context import Context
from loopwright.tools.base import web_address
from loopwright.tools.browser.chromium import chromium
from loopwright.tools.browser.gate import Gate
from loopwright.tools.browser.tab import BrowserFailed, Tab
from loopwright.tools.shared.on_demand import OnDemand
from loopwright.tools.shared.text import one_line

STATE_KEY = "browser_pages"
_LOST = (
    "nothing was done. The browser has restarted, so its page, cookies and typed text are gone. "
    "The last page was {url}. Call browser_open, and use the new refs."
)
_CHANGED = (
    "nothing was done. The browser has restarted, and the page is not as you last saw it. "
    "Its cookies are gone. Call browser_read, and use the new refs."
)


class Session(OnDemand[Tab]):
    """Each call leaves a mark in the state: the page's `url` and `digest`, and a `trail` that leads to it, if any.

    A trail is an opened URL and the form fields filled in since. Following one again submits nothing.
    """

    def __init__(self, program: str, sandbox: bool | None, allow: Sequence[str], owner: str, part_size: int) -> None:
        super().__init__(self._launch)
        self._program, self._sandbox, self._allow = program, sandbox, allow
        self._owner = owner
        self._part_size = part_size
        self._tab: Tab | None = None
        self._mark: dict[str, Any] = {}
        self._trail: dict[str, Any] | None = None

    async def browser_open(self, ctx: Context, url: str) -> str:
        """Open an http or https URL, and show the page. Links and controls appear as [ref role "name"]."""
        web_address(url := url.strip())
        async with self._using(ctx, needs_page=False) as tab:
            self._trail = None
            await tab.open(url)
            await tab.settle()
            await tab.look(_tag(ctx))
            self._trail = {"url": url, "tag": tab.snapshots.tag, "steps": []}
            return self._shown(ctx, tab, 1)

    async def browser_read(self, ctx: Context, part: Annotated[int, Field(ge=1)] = 1) -> str:
        """Show the open page as it is now, or another part of a long one."""
        async with self._using(ctx, needs_page=True) as tab:
            await tab.look(_tag(ctx))
            return self._shown(ctx, tab, part)

    async def browser_click(self, ctx: Context, ref: str, name: str) -> str:
        """Click an element, given its ref and its name as the page shows them."""
        return await self._act(ctx, ref, name)

    async def browser_type(self, ctx: Context, ref: str, name: str, text: str, submit: bool = False) -> str:
        """Replace a field's text, or choose an option, given its ref and name. `submit` then presses Enter."""
        return await self._act(ctx, ref, name, text, submit)

    @contextlib.asynccontextmanager
    async def _launch(self) -> AsyncIterator[Tab]:
        gate = Gate(self._allow)
        async with chromium(self._program, self._sandbox, gate) as context:
            yield Tab(context, gate)

    async def _act(self, ctx: Context, ref: str, name: str, text: str | None = None, submit: bool = False) -> str:
        async with self._using(ctx, needs_page=True) as tab:
            await tab.look(_tag(ctx))
            control, step, before = tab.control(ref, name), [tab.snapshots.digest, ref, text], tab.sight
            trail, self._trail = self._trail, None
            only_filled = await tab.act(control, text, submit)
            try:
                with _explaining(tab):
                    await tab.look(_tag(ctx))
            except BrowserFailed as error:  # the model must not take this for a click that it can safely repeat
                raise BrowserFailed(f"it was {'clicked' if text is None else 'typed'}, and then: {error}") from None
            if tab.sight == before:
                tab.note("The page has not changed so far.")
            if only_filled and trail is not None and trail["tag"] == tab.snapshots.tag:  # a field may submit its form
                self._trail = {**trail, "steps": [*trail["steps"], step]}
            return self._shown(ctx, tab, max(1, tab.snapshots.text.find(f"[{ref} ") // self._part_size + 1))

    @contextlib.asynccontextmanager
    async def _using(self, ctx: Context, *, needs_page: bool) -> AsyncIterator[Tab]:
        if not self._mark:
            marks = [mark for mark in ctx.state.get(STATE_KEY, ()) if mark["agent"] == self._owner]
            self._mark = marks[-1] if marks else {}
        if needs_page and not self._mark:
            raise BrowserFailed("no page is open: call browser_open")
        if not (tab := await self.get()).is_alive:
            self.discard(tab)
            tab = await self.get()
        with _explaining(tab):
            if needs_page and tab is not self._tab:
                await self._restore(ctx, tab)
            self._tab = tab
            yield tab

    async def _restore(self, ctx: Context, tab: Tab) -> None:
        """Bring back the page exactly as the model saw it, or raise."""
        trail = self._mark["trail"] if self._tab is None else self._trail
        if trail is None:
            raise BrowserFailed(_LOST.format(url=self._mark["url"]))
        await tab.open(trail["url"])
        await tab.settle()
        await tab.look(trail["tag"])
        done = []
        for step in trail["steps"]:
            digest, ref, text = step
            if tab.snapshots.digest != digest:
                break
            await tab.act(tab.snapshots.controls[ref], text, submit=False)
            await tab.look(trail["tag"])
            done.append(step)
        tab.forget_notes()  # the model has had them
        self._tab, self._trail = tab, trail
        if done != trail["steps"] or (tab.snapshots.digest, tab.page.url) != (self._mark["digest"], self._mark["url"]):
            tab.retag()
            await tab.look(_tag(ctx))
            self._trail = None if done else {**trail, "tag": tab.snapshots.tag, "steps": []}
            raise BrowserFailed(_CHANGED)

    def _shown(self, ctx: Context, tab: Tab, part: int) -> str:
        text, size = tab.snapshots.text, self._part_size
        parts = max(1, -(-len(text) // size))
        if part > parts:
            raise BrowserFailed(f"the page has only {parts} part{'s' * (parts > 1)}")
        self._mark = {
            "agent": self._owner,
            "url": tab.page.url,
            "digest": tab.snapshots.digest,
            "trail": self._trail,
        }
        ctx.state.append(STATE_KEY, self._mark)
        body = text[_boundary(text, (part - 1) * size) : _boundary(text, part * size)].strip()
        footer = f"\n\nPart {part} of {parts}. Call browser_read for another part." if parts > 1 else ""
        return f"{tab.heading()}\n\n{body or '(The page shows no text.)'}{footer}"


def _boundary(text: str, position: int) -> int:
    """The start of a line, or else of an element, soon after `position`."""
    if position == 0:
        return 0
    nearby = (text.find(start, position, position + 400) for start in ("\n", "[", " "))
    return next((found for found in nearby if found >= 0), position)


def _tag(ctx: Context) -> str:
    """Three letters from a call's path, so that a ref from another page or an earlier browser matches nothing."""
    return "".join(string.ascii_lowercase[byte % 26] for byte in hashlib.sha256(ctx.path.encode()).digest()[:3])


@contextlib.contextmanager
def _explaining(tab: Tab) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise BrowserFailed(tab.explained(_reason(error.message))) from None


def _reason(message: str) -> str:
    """Playwright's error without its log, which quotes HTML."""
    reason = message.partition("\n")[0].split(": ", 1)[-1].removeprefix("Error: ")
    if reason.startswith("net::"):
        return "the page did not load."  # the tab's notes say why
    if reason.startswith("Download is starting"):
        return "that is a file to download, not a page."
    if reason.startswith("Timeout"):
        return "the element stayed hidden, covered, disabled or read-only, or has no such option. Call browser_read."
    return one_line(reason, 300)
