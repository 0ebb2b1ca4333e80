"""The page that a model is looking at, and what it can do there. Importing this needs Playwright."""

from __future__ import annotations

import contextlib
import re
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import BrowserContext, Dialog, ElementHandle, Error, Page, Request, Response, WebError

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.runtime import engine
from loopwright.tools.browser.gate import Gate
from loopwright.tools.browser.snapshot import TOGGLES, Control, Snapshots
from loopwright.tools.shared.text import one_line, printable

_ACTION_MS = 10_000
_QUIET_SECONDS = 0.2
_SETTLE_SECONDS = 3
_DOCUMENT = """() => [
    performance.timeOrigin, document.contentType, Array.from(document.querySelectorAll("pre"), pre => pre.innerText)
]"""
_FAULT = "element => element.ownerDocument.activeElement?.validationMessage"


class BrowserFailed(LoopwrightError):
    """The browser could not do what a model asked."""


class Tab:
    """The newest page of a browser. A popup takes over from its opener, until it closes."""

    def __init__(self, context: BrowserContext, gate: Gate) -> None:
        self.context = context
        self.snapshots = Snapshots("")
        self.title = ""
        self._document: Any = None
        self._notes: dict[str, None] = {}
        self._failures = gate.problems
        self._loading: set[Request] = set()
        self._busy_at = 0.0
        self._is_acting = False
        context.set_default_timeout(0)  # the tool's own timeout covers every call
        context.on("request", self._on_request)
        context.on("requestfinished", self._on_request_end)
        context.on("requestfailed", self._on_request_end)
        context.on("requestfailed", self._on_request_failed)
        context.on("weberror", self._on_script_error)
        context.on("response", self._on_response)
        context.on("dialog", self._on_dialog)
        context.on("page", lambda page: page.on("download", self._on_download))

    @property
    def page(self) -> Page:
        if not self.context.pages:
            raise BrowserFailed("no page is open: call browser_open")
        return self.context.pages[-1]

    @property
    def is_alive(self) -> bool:
        return self.context.browser is not None and self.context.browser.is_connected()

    async def open(self, url: str) -> None:
        # A new page, since the last may have crashed or be stuck in a script.
        earlier, page = self.context.pages, await self.context.new_page()
        for each in earlier:
            await each.close()
        self.forget_notes()
        self._loading.clear()
        self._is_acting = False
        await page.goto(url, wait_until="domcontentloaded")

    def control(self, ref: str, name: str) -> Control:
        """The element that a model means. `name` is checked, since that is what a person approves."""
        control = self.snapshots.controls.get(ref)
        if control is None:
            raise BrowserFailed(f"nothing was done, as the page has no {ref!r} now: call browser_read for its refs")
        if name.casefold().split() != control.name.casefold().split():
            raise BrowserFailed(f'nothing was done, as the name of {ref} is "{control.name}": give that name exactly')
        return control

    async def act(self, control: Control, text: str | None, submit: bool) -> bool:
        """Click, or type `text`, and let the page settle. Return whether that only filled in a form."""
        element = await self.page.locator(f"aria-ref={control.handle}").element_handle(timeout=_ACTION_MS)
        self._is_acting = True
        self._loading.clear()
        if text is None:
            await element.click(timeout=_ACTION_MS, no_wait_after=True)
        else:
            await self._type(element, text, submit)
        await self.settle()
        with contextlib.suppress(Error):  # the element's page may be gone
            # A browser that refuses to send a form puts the focus on the field at fault.
            if fault := await element.evaluate(_FAULT):
                self.note(f"The field in focus is not valid: {one_line(fault, 200)}")
        return control.role in TOGGLES if text is None else not submit

    async def _type(self, element: ElementHandle, text: str, submit: bool) -> None:
        held = text
        if await element.evaluate("element => element.tagName") == "SELECT":
            await element.select_option(label=text, timeout=_ACTION_MS)
        else:
            await element.fill(text, timeout=_ACTION_MS)
            with contextlib.suppress(Error):  # an editable region has no value, and typing may have left the page
                held = await element.input_value()
        if held.split() != text.split():
            problem = f'The field holds "{one_line(held, 200)}", which is not what was typed.'
            if submit:
                raise BrowserFailed(f"Enter was not pressed. {problem}")
            self.note(problem)
        if submit:
            await element.press("Enter", timeout=_ACTION_MS, no_wait_after=True)

    async def settle(self) -> None:
        """Wait for a navigation to end, and briefly for the page's other requests."""
        started = self._busy_at = engine.now()
        while True:
            await engine.sleep(0.05)
            is_quiet = not self._loading and engine.now() - self._busy_at > _QUIET_SECONDS
            is_late = engine.now() - started > _SETTLE_SECONDS
            if is_quiet or (is_late and not any(map(_is_page_load, self._loading))):
                break
        if self._loading:
            self.note("The page is still loading; browser_read may show more.")
        self._loading.clear()
        self._is_acting = False

    async def look(self, tag: str) -> None:
        """Take a snapshot. A document not seen before gets `tag` for its refs."""
        for attempts_left in (2, 1, 0):
            page = self.page
            try:
                await page.wait_for_load_state("domcontentloaded")
                if urlsplit(page.url).scheme not in ("http", "https"):
                    self.snapshots = Snapshots("")
                    raise BrowserFailed(self.explained("no web page is loaded, so call browser_open to go on."))
                began, kind, preformatted = await page.evaluate(_DOCUMENT)
                tree, self.title = await page.aria_snapshot_json(mode="ai"), await page.title()
                break
            except Error:
                if not attempts_left:
                    raise
                await self.settle()  # it navigated or closed meanwhile
        if (page, began) != self._document:
            self._document, self.snapshots = (page, began), Snapshots(tag)
        self.snapshots.read(tree, preformatted)
        if not self.snapshots.text and kind != "text/html":
            self.note(f"This is a file of type {kind}, which the browser cannot read.")

    @property
    def sight(self) -> tuple[Any, str, str, str]:
        """Equal for two looks between which nothing that a model can see has changed."""
        return self._document, self.page.url, self.title, self.snapshots.digest

    def retag(self) -> None:
        """Have the next snapshot give new refs."""
        self._document = None

    def heading(self) -> str:
        lines = f"Title: {one_line(self.title, 200)}", f"URL: {one_line(self.page.url, 1000)}"
        return "\n".join(filter(None, (*lines, self._take_notes())))

    def note(self, fact: str) -> None:
        """Tell the model of something that a snapshot does not show."""
        self._notes[fact] = None

    def explained(self, failure: str) -> str:
        """`failure`, with whatever has happened that may have caused it."""
        return " ".join(filter(None, (failure, self._take_notes())))

    def _take_notes(self) -> str:
        failures = [f"{failure}." for failure in self._failures]
        more = [f"{len(failures) - 3} more requests failed."] if len(failures) > 3 else []
        notes = [*list(self._notes)[:5], *failures[:3], *more]
        self.forget_notes()
        return printable(" ".join(notes))

    def forget_notes(self) -> None:
        self._notes.clear()
        self._failures.clear()

    def _on_request(self, request: Request) -> None:
        if request.resource_type in ("document", "script", "xhr", "fetch", "stylesheet"):
            self._loading.add(request)

    def _on_request_end(self, request: Request) -> None:
        if request in self._loading:
            self._loading.remove(request)
            self._busy_at = engine.now()

    def _on_response(self, response: Response) -> None:
        if response.status >= 400:
            self._note_failure(response.request, f"got HTTP {response.status}")

    def _on_request_failed(self, request: Request) -> None:
        # A page aborts requests that it no longer needs, and the gate and a response each give their own reason.
        if not re.search("ABORTED|SOCKS|HTTP_RESPONSE_CODE", request.failure or ""):
            self._note_failure(request, f"failed with {request.failure}")

    def _note_failure(self, request: Request, outcome: str) -> None:
        if request.resource_type in ("document", "xhr", "fetch"):
            self._failures[f"{request.method} {one_line(request.url.partition('?')[0], 200)} {outcome}"] = None

    def _on_script_error(self, thrown: WebError) -> None:
        if self._is_acting:
            self.note(f"A script on the page failed: {one_line(thrown.error.message, 200)}.")

    def _on_download(self, download: Any) -> None:
        self.note(f"The download of {one_line(download.suggested_filename, 100)} was refused.")

    async def _on_dialog(self, dialog: Dialog) -> None:
        # A click's approval covers its "Are you sure?". Nobody approved what a page asks unprompted.
        accept = self._is_acting and dialog.type != "prompt"
        outcome = "accepted" if accept else "dismissed"
        self.note(f'A dialog ({dialog.type}) was {outcome}: "{one_line(dialog.message, 300)}".')
        with contextlib.suppress(Error):
            await (dialog.accept() if accept else dialog.dismiss())


def _is_page_load(request: Request) -> bool:
    try:
        return request.is_navigation_request() and not (request.frame.parent_frame or request.frame.page.is_closed())
    except Error:
        return True  # a popup's first request has no frame yet
