"""`WebSearch`: the search tool, and which service it uses."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field, SecretStr

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.definitions.fields import Seconds
from loopwright.llm.tools import Tool
from loopwright.tools.base import _BuiltIn
from loopwright.tools.shared.urls import WebAddress, web_address
from loopwright.tools.web_search.services import BRAVE_URL, Brave, Searxng, Service


class WebSearch(_BuiltIn):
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
