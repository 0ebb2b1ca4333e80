"""`WebSearch`: searching the web, through the API of Brave or SearXNG."""

from __future__ import annotations

import contextlib
import html
import os
import re
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field, SecretStr

from loopwright.core.api.context import Context
from loopwright.core.base.errors import LoopwrightError, UsageError
from loopwright.core.definitions.fields import Seconds
from loopwright.core.runtime import engine
from loopwright.llm.tools import Tool
from loopwright.tools.base import BuiltInToolset, WebAddress, web_address
from loopwright.tools.shared.text import hidden, one_line, origin, printable

if TYPE_CHECKING:
    import httpx2

BRAVE_URL = "https://api.search.brave.com"
_ATTEMPTS = 3
_LONGEST_WAIT = 2.0


class WebSearch(BuiltInToolset):
    """The `web_search` tool, through Brave's API or a SearXNG server.

    `api_key` defaults to `BRAVE_API_KEY`, and SearXNG's `base_url` to `SEARXNG_BASE_URL`. Without a `provider`, it is
    SearXNG if there is no key and a URL is known, and otherwise Brave.
    """

    _names: ClassVar[Sequence[str]] = ("web_search",)

    provider: Literal["brave", "searxng"] | None = Field(default=None, kw_only=False)
    base_url: WebAddress | None = Field(default=None, repr=False)
    api_key: SecretStr | None = None
    timeout: Seconds | None = 30

    @staticmethod
    def available() -> bool:
        """Whether the environment has what `WebSearch()` needs."""
        return any(os.environ.get(name, "").strip() for name in ("BRAVE_API_KEY", "SEARXNG_BASE_URL"))

    @contextlib.asynccontextmanager
    async def open(self, ctx: Context) -> AsyncIterator[Sequence[Tool]]:
        """The tool, for one execution of an agent. With no key or server, it fails before the model is asked."""
        service = self._service()

        async def web_search(query: str, count: Annotated[int, Field(ge=1, le=20)] = 5) -> str:
            """Search the web. Each result has a title, a URL, a snippet and, if known, a date.

            Args:
                query: What to search for.
                count: The most results to return.
            """
            if not query.strip():
                raise ValueError("the query is empty: give some words to search for")
            results = await service.search(query, count)
            listed = [f"{number}. {result}" for number, result in enumerate(results[:count], 1)]
            return "\n\n".join(listed) or f"No results for {query!r}. Try fewer or different words."

        yield self._offered([self._reading(web_search)])

    def _service(self) -> Service:
        given = self.api_key.get_secret_value() if self.api_key else ""
        key = (given or os.environ.get("BRAVE_API_KEY", "")).strip()
        searxng = self.base_url or os.environ.get("SEARXNG_BASE_URL", "").strip()
        if self.provider is None and self.base_url and key and not given:
            raise UsageError("`base_url` could be either service's: set `provider` to brave or searxng")
        if self.provider == "searxng" or (self.provider is None and searxng and not key):
            if not searxng:
                raise UsageError("web search has no SearXNG server: set SEARXNG_BASE_URL or `base_url`")
            try:
                return Searxng(web_address(searxng))
            except ValueError as error:
                raise UsageError(f"SEARXNG_BASE_URL is wrong: {error}") from None
        if not key:
            raise UsageError("web search has no key: set BRAVE_API_KEY, or SEARXNG_BASE_URL for a SearXNG server")
        if not (key.isascii() and key.isprintable()):
            raise UsageError("the Brave key has characters that no key has: copy it again")
        return Brave(self.base_url or BRAVE_URL, key)


class SearchFailed(LoopwrightError):
    """A search was not made, which is not the same as finding nothing."""


class Service:
    """A search API. A subclass says how to ask it, and how to read its answer."""

    name: str
    path: str
    headers: ClassVar[dict[str, str]] = {"Accept": "application/json"}

    def __init__(self, base_url: str, key: str = "") -> None:
        self.url = base_url.rstrip("/").removesuffix(self.path) + self.path
        self.key = key

    async def search(self, query: str, count: int) -> list[str]:
        response = await self.fetch(self.parameters(query, count))
        if not response.is_success:
            raise SearchFailed(self.refusal(response))
        try:
            return self.results(response.json())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise SearchFailed(f"{origin(self.url)} did not answer as {self.name} does: check `base_url`") from None

    async def fetch(self, parameters: dict[str, Any]) -> httpx2.Response:
        import httpx2

        headers = self.headers | ({"X-Subscription-Token": self.key} if self.key else {})
        try:
            # Redirects are not followed, because the key would go with them.
            async with httpx2.AsyncClient(headers=headers, timeout=None) as http:
                for attempt in range(1, _ATTEMPTS + 1):
                    response = await http.get(self.url, params=parameters)
                    wait = _seconds_to_wait(response.headers) if response.status_code == 429 else None
                    if wait is None or wait > _LONGEST_WAIT or attempt == _ATTEMPTS:
                        break
                    await engine.sleep(wait)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            reason = hidden(str(error), [self.key]) or type(error).__name__
            raise SearchFailed(f"cannot reach {self.name} at {origin(self.url)}: {reason}") from None
        return response

    def refusal(self, response: httpx2.Response) -> str:
        if response.status_code == 429:
            wait = _seconds_to_wait(response.headers)
            advice = "Try again later" if wait is None else f"It resets in {wait:,.0f} s"
            return f"{self.name}'s rate limit is reached. {advice}; until then, go on without searching."
        if response.is_redirect:
            return f"{self.name} redirects to another address: check `base_url`"
        if response.status_code == 404:
            return f"{origin(self.url)} has no {self.name} API at that path: check `base_url`"
        is_json = "json" in response.headers.get("content-type", "")
        detail = f": {one_line(hidden(response.text, [self.key]), 400)}" if is_json else ""
        return f"{self.name} answered with HTTP {response.status_code}{detail}"

    def parameters(self, query: str, count: int) -> dict[str, Any]:
        raise NotImplementedError

    def results(self, body: Any) -> list[str]:
        raise NotImplementedError


class Brave(Service):
    """Brave's web search API."""

    name = "Brave"
    path = "/res/v1/web/search"

    def parameters(self, query: str, count: int) -> dict[str, Any]:
        # With its spellcheck on, Brave may answer another query than the one that was asked.
        return {"q": query, "count": count, "result_filter": "web", "text_decorations": "false", "spellcheck": "false"}

    def results(self, body: Any) -> list[str]:
        if body["type"] != "search":
            raise ValueError
        found = (body.get("web") or {"results": []})["results"]
        return [
            _shown(_plain(r["title"]), r["url"], _plain(r.get("description")), r.get("page_age") or r.get("age"))
            for r in found
        ]

    def refusal(self, response: httpx2.Response) -> str:
        if response.status_code == 401 or "SUBSCRIPTION_TOKEN_INVALID" in response.text:
            return "Brave refused the key: check BRAVE_API_KEY"
        return super().refusal(response)


class Searxng(Service):
    """A SearXNG server's JSON API."""

    name = "SearXNG"
    path = "/search"
    # Its limiter refuses a request that does not accept HTML or names no language. English is what it assumes anyway.
    headers: ClassVar[dict[str, str]] = {"Accept": "application/json, text/html;q=0.1", "Accept-Language": "en"}

    def parameters(self, query: str, count: int) -> dict[str, Any]:
        # Unquoted, a word such as `!!g`, `:fr` or `<3` is a command to SearXNG.
        return {"q": re.sub(r"(?<!\S)[!:<]\S*", r'"\g<0>"', query), "format": "json"}

    def results(self, body: Any) -> list[str]:
        # Wikipedia's engine, for one, gives its article only as an infobox.
        boxes = [{**box, "title": box.get("infobox"), "url": box.get("id")} for box in body.get("infoboxes", ())]
        found = [r for r in (*body["results"], *boxes) if r.get("url")]
        if not found and (silent := body.get("unresponsive_engines")):
            reasons = one_line("; ".join(": ".join(map(str, each)) for each in silent), 300)
            raise SearchFailed(f"there are no results, but some of SearXNG's engines failed ({reasons}). Try later.")
        return [_shown(r.get("title"), r["url"], r.get("content"), r.get("publishedDate")) for r in found]

    def refusal(self, response: httpx2.Response) -> str:
        if response.status_code == 403:
            return "SearXNG refused to answer in JSON: add `json` to `search.formats` in its settings.yml"
        is_sent_home = response.status_code == 302 and response.headers.get("location") == "/"
        if is_sent_home or (response.status_code == 429 and _seconds_to_wait(response.headers) is None):
            return (
                "SearXNG's limiter refused the search. Its rate limit is 4 JSON searches an hour, refused ones "
                "included, and it blocks some addresses outright, so go on without searching. To lift it, add this "
                "machine's address to `pass_ip` in the server's limiter.toml, or set `server.limiter: false`."
            )
        return super().refusal(response)


def _seconds_to_wait(headers: httpx2.Headers) -> float | None:
    """How long a rate limit lasts. Brave gives one figure for each window, such as the second and the month."""

    def figures(name: str) -> list[float]:
        return [float(each) for each in re.findall(r"\d+(?:\.\d+)?", headers.get(name, ""))]

    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    resets = figures("x-ratelimit-reset")
    limits = figures("x-ratelimit-limit") or [1] * len(resets)  # a limit of 0 is no limit
    windows = zip(limits, figures("x-ratelimit-remaining"), resets, strict=False)
    return max((reset for limit, left, reset in windows if limit and not left), default=None)


def _plain(text: str | None) -> str:
    return html.unescape(re.sub(r"</?strong>", "", text or ""))


def _shown(title: str | None, url: str, snippet: str | None, date: str | None) -> str:
    day = re.sub(r"^(\d{4}-\d\d-\d\d)[T ].*", r"\1", date or "")
    lines = one_line(title or "(no title)", 200), one_line(url, 2000), one_line(snippet or "", 500)
    return printable("\n".join(filter(None, (*lines, day and f"Date: {one_line(day, 40)}"))))
