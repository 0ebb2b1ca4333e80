"""The HTTP client that a run's model calls share, so that they reuse its connections."""

from __future__ import annotations

import functools
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from loopwright.core.runtime.resources import current_resources

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT = 10.0
_KEEP_ALIVE = 30.0
"""Long enough to outlast a tool call between two turns, and shorter than load balancers' usual minute."""


@asynccontextmanager
async def http_client() -> AsyncIterator[httpx2.AsyncClient]:
    """The current run's client. Outside a run, one that lasts for the block."""
    async with current_resources() as resources:
        yield resources.get(http_client, _new_client, lambda client: client.aclose())


@functools.cache
def ssl_context() -> ssl.SSLContext:
    """The trusted certificates, which are slow to load."""
    import httpx2

    return httpx2.create_ssl_context()


def _new_client() -> httpx2.AsyncClient:
    from http.cookiejar import CookieJar, DefaultCookiePolicy

    import httpx2

    return httpx2.AsyncClient(
        verify=ssl_context(),
        follow_redirects=False,
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),  # models with different keys share the client
        # Composites bound concurrency themselves.
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=_KEEP_ALIVE),
    )
