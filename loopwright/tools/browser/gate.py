"""The SOCKS5 proxy that all of a page's traffic goes through.

It resolves each name once and connects to the very address that it checked, so a name cannot change in between.
"""

from __future__ import annotations

import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator, Sequence

import anyio
from anyio.abc import ByteReceiveStream, SocketAttribute, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from loopwright.core.runtime import engine
from loopwright.tools.browser.addresses import Allowance, is_public

NOWHERE = "nowhere.invalid"
"""A name that is dropped without a lookup or a note."""
_CONNECT_SECONDS = 10
_CONNECTED, _NOT_CONNECTED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))


class Gate:
    """Connects to public addresses and allowed ones, and notes why it did not connect to others."""

    def __init__(self, allow: Sequence[str]) -> None:
        self.problems: dict[str, None] = {}
        self._allowed = [Allowance.parse(entry) for entry in allow]

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[int]:
        """Listen on loopback, and give the port."""
        async with (
            await anyio.create_tcp_listener(local_host="127.0.0.1") as listener,
            engine.alongside(lambda: listener.serve(self._serve)),
        ):
            yield listener.extra(SocketAttribute.local_port)

    async def _serve(self, client: SocketStream) -> None:
        with contextlib.suppress(Exception):  # one broken connection must not end the others
            async with client:
                incoming = BufferedByteReceiveStream(client)
                _, methods = await incoming.receive_exactly(2)
                await incoming.receive_exactly(methods)
                await client.send(b"\x05\x00")
                version, command, _, form, length = await incoming.receive_exactly(5)
                if (version, command, form) != (5, 1, 3):  # Chromium only asks to connect, and always by name
                    return
                host = (await incoming.receive_exactly(length)).decode("ascii").strip("[]")
                server = await self._connect(host, int.from_bytes(await incoming.receive_exactly(2)))
                if server is None:
                    await client.send(_NOT_CONNECTED)
                    return
                async with server:
                    await client.send(_CONNECTED)
                    async with anyio.create_task_group() as group:
                        group.start_soon(_relay, incoming, server)
                        await _relay(server, client)
                        group.cancel_scope.cancel()

    async def _connect(self, host: str, port: int) -> SocketStream | None:
        if host == NOWHERE:
            return None
        try:
            found = await engine.in_thread(socket.getaddrinfo, host, port, 0, socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            self.problems[f"{host} is not a known name"] = None
            return None
        problem = "is refused: it is not a public address, and the browser's `allow` option does not list it"
        for address in (ipaddress.ip_address(entry[4][0]) for entry in found):
            if is_public(address) or any(each.covers(host, address, port) for each in self._allowed):
                problem = "does not accept a connection"
                with contextlib.suppress(OSError), anyio.fail_after(_CONNECT_SECONDS):
                    return await anyio.connect_tcp(address, port)
        self.problems[f"{host}:{port} {problem}"] = None
        return None


async def _relay(source: ByteReceiveStream, sink: SocketStream) -> None:
    async for chunk in source:
        await sink.send(chunk)
    await sink.send_eof()
