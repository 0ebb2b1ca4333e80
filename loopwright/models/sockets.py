"""Connections that belong to no event loop, so that one `run_sync` can use what the last one opened.

asyncio's and trio's streams end with their loop. These are plain sockets, which only wait through the current one.
"""

from __future__ import annotations

import itertools
import os
import select
import socket
import ssl
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import anyio
import httpcore2

T = TypeVar("T")
_NEXT_ADDRESS_AFTER = 0.25
_WRITE_BYTES = 2**16
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class SocketBackend(httpcore2.AsyncNetworkBackend):
    """Gives httpcore `SocketStream`s."""

    async def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, local_address: Any = None, socket_options: Any = None
    ) -> SocketStream:
        with _failing_as(httpcore2.ConnectError, httpcore2.ConnectTimeout), anyio.fail_after(timeout):
            return SocketStream(await _connect(host, port))


class SocketStream(httpcore2.AsyncNetworkStream):
    """A non-blocking socket, plain or TLS. It closes when it is collected, and when the process ends."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._close = weakref.finalize(self, connected.close)
        self._failure: OSError | None = None

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        with _failing_as(httpcore2.ReadError, httpcore2.ReadTimeout), anyio.fail_after(timeout):
            if self._failure is not None:
                raise self._failure
            # Waiting first lets a cancellation and other tasks in, however fast the server is.
            if self._close.alive and not (isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()):
                await anyio.wait_readable(self._socket)
            data = more = await self._when_ready(self._socket.recv, max_bytes, writes=False)
            try:
                while more and len(data) < max_bytes:  # TLS gives one record at a time
                    data += (more := self._socket.recv(max_bytes - len(data)))
            except OSError as error:
                self._failure = None if isinstance(error, _NOT_YET) else error
            return data

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        with _failing_as(httpcore2.WriteError, httpcore2.WriteTimeout):
            rest = memoryview(buffer)
            while rest:
                with anyio.fail_after(timeout):
                    rest = rest[await self._when_ready(self._socket.send, rest[:_WRITE_BYTES], writes=True) :]

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> SocketStream:
        stream = self
        try:
            with _failing_as(httpcore2.ConnectError, httpcore2.ConnectTimeout), anyio.fail_after(timeout):
                secure = ssl_context.wrap_socket(
                    self._socket, server_hostname=server_hostname, do_handshake_on_connect=False
                )
                stream = SocketStream(secure)
                await stream._when_ready(secure.do_handshake, writes=False)
        except BaseException:
            await stream.aclose()
            raise
        return stream

    async def aclose(self) -> None:
        if self._socket.fileno() >= 0:
            anyio.notify_closing(self._socket)
        self._close()

    def get_extra_info(self, info: str) -> Any:
        return self._is_readable() if info == "is_readable" else None

    def _is_readable(self) -> bool:
        """On an idle connection, that means that the server has closed it."""
        if self._socket.fileno() < 0:
            return True
        if sys.platform == "win32":  # it has no `poll`
            return bool(select.select([self._socket], [], [], 0)[0])
        (poll := select.poll()).register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    async def _when_ready(self, attempt: Callable[..., T], *arguments: Any, writes: bool) -> T:
        while True:
            try:
                return attempt(*arguments)
            except _NOT_YET as error:
                must_write = writes if type(error) is BlockingIOError else type(error) is ssl.SSLWantWriteError
            await (anyio.wait_writable if must_write else anyio.wait_readable)(self._socket)


@contextmanager
def _failing_as(failure: type[Exception], timeout: type[Exception]) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise timeout(error) from error
    except (OSError, anyio.ClosedResourceError) as error:
        raise failure(error) from error


async def _connect(host: str, port: int) -> socket.socket:
    """A socket to the first of the host's addresses to answer. A silent one holds the next up only briefly."""
    found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    by_family = [[each for each in found if (each[0] == found[0][0]) is first] for first in (True, False)]
    opened: list[socket.socket] = []
    connected: list[socket.socket] = []
    errors: list[OSError] = []

    async def attempt(family: int, address: Any, failed: anyio.Event) -> None:
        try:
            opened.append(new := socket.socket(family))
            new.setblocking(False)
            new.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(BlockingIOError):
                new.connect(address)
            await anyio.wait_writable(new)
            if code := new.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code))
        except OSError as error:
            errors.append(error)
            failed.set()
        else:
            connected.append(new)
            attempts.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as attempts:
            for family, *_, address in filter(None, itertools.chain(*itertools.zip_longest(*by_family))):
                attempts.start_soon(attempt, family, address, failed := anyio.Event())
                with anyio.move_on_after(_NEXT_ADDRESS_AFTER):
                    await failed.wait()
        if not connected:
            raise errors[0] if errors else OSError(f"{host} has no address")
        opened.remove(connected[0])
        return connected[0]
    finally:
        for each in opened:
            each.close()
