"""The connections that all the runs of a process share, whatever their threads and event loops."""

from __future__ import annotations

import functools
import os
import ssl
import time
import urllib.request
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import anyio
import httpcore2
import httpx2

from loopwright.models.sockets import SocketBackend

_MOST_IDLE = 100
_KEEP_ALIVE = 30.0
"""Long enough to outlast a tool call between two turns, and shorter than load balancers' usual minute."""


@functools.cache
def ssl_context() -> ssl.SSLContext:
    """The trusted certificates, which are slow to load."""
    return httpx2.create_ssl_context()


def has_proxy() -> bool:
    """Whether the environment names a proxy. Only a client with httpx's own transport would use it."""
    return not urllib.request.getproxies().keys().isdisjoint(("http", "https", "all"))


def new_client(**options: Any) -> httpx2.AsyncClient:
    """A client that follows no redirect and keeps no cookie, since models with different keys share it."""
    return httpx2.AsyncClient(
        verify=ssl_context(),
        follow_redirects=False,
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
        # Composites bound concurrency themselves.
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=_KEEP_ALIVE),
        **options,
    )


@functools.cache
def shared_client() -> httpx2.AsyncClient:
    """A client for any thread and event loop, which is never closed."""
    return new_client(transport=SharedTransport())


class _Connection(httpx2.AsyncHTTPTransport):
    """One connection, which opens again if it has closed."""

    def __init__(self) -> None:
        # httpx has no option for the backend.
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context(), keepalive_expiry=_KEEP_ALIVE, network_backend=SocketBackend()
        )
        self.idle_since = 0.0


_idle: defaultdict[object, deque[_Connection]] = defaultdict(lambda: deque(maxlen=_MOST_IDLE))
"""By async library and origin, with the last used on the right."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class SharedTransport(httpx2.AsyncBaseTransport):
    """Lends each request a connection. httpcore's own pool serves one thread, and polls every connection each time."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, library = request.url, anyio.get_cancelled_exc_class()  # a connection's locks are of one library
        key = library, url.raw_scheme, url.raw_host, url.port
        _drop_expired()
        try:
            connection = _idle[key].pop()
        except IndexError:
            connection = _Connection()

        def give_back() -> None:
            connection.idle_since = time.monotonic()
            _idle[key].append(connection)

        response = await connection.handle_async_request(request)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Body(response.stream, give_back)
        return response


def _drop_expired() -> None:
    """Their sockets close as they are collected."""
    too_old = time.monotonic() - _KEEP_ALIVE
    for key, idle in _idle.copy().items():
        try:
            while idle[0].idle_since < too_old:
                idle.popleft()
        except IndexError:
            _idle.pop(key, None)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, on_close: Callable[[], None]) -> None:
        self._stream = stream
        self._on_close: Callable[[], None] | None = on_close

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._stream)

    async def aclose(self) -> None:
        on_close, self._on_close = self._on_close, None
        await self._stream.aclose()
        if on_close is not None:
            on_close()
