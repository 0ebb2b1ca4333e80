"""Which addresses a page may reach, and the SOCKS5 proxy that holds all of its traffic to that.

The proxy resolves each name once and connects to the very address that it checked, so a name cannot change in between.
"""

from __future__ import annotations

import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import anyio
from anyio.abc import ByteReceiveStream, SocketAttribute, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from loopwright.core.runtime import engine

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Not public, though some releases of Python say so. The last is a cloud's address for its own machines.
_SPECIAL = [ipaddress.ip_network(n) for n in ("192.0.0.0/24", "192.88.99.0/24", "3fff::/20", "168.63.129.16/32")]
NOWHERE = "nowhere.invalid"
"""A name that is dropped without a lookup or a note."""
_CONNECT_SECONDS = 10
_CONNECTED, _NOT_CONNECTED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))


def is_public(address: Address) -> bool:
    """Whether `address` is on the open internet. An IPv6 address that carries an IPv4 one is judged by that."""
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if carried := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(carried)
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in network for network in _SPECIAL)


class Allowance(NamedTuple):
    """An entry of `allow`: a name or a network, on one port or on any."""

    place: str | Network
    port: int | None

    @classmethod
    def parse(cls, entry: str) -> Allowance:
        with contextlib.suppress(ValueError):
            return cls(ipaddress.ip_network(entry, strict=False), None)
        with contextlib.suppress(ValueError):
            parts = urlsplit(f"//{entry}")
            if parts.hostname and parts.netloc == entry and not set(entry) & set("*@ "):
                try:
                    return cls(ipaddress.ip_network(parts.hostname), parts.port)
                except ValueError:
                    return cls(parts.hostname.rstrip(".").encode("idna").decode(), parts.port)
        raise ValueError(f"{entry!r} is no host: write one such as localhost, localhost:8000 or 10.1.0.0/16")

    def covers(self, host: str, address: Address, port: int) -> bool:
        is_here = host.lower().rstrip(".") == self.place if isinstance(self.place, str) else address in self.place
        return is_here and self.port in (None, port)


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
            engine.alongside(lambda: self._accept_all(*listener.listeners)),
        ):
            yield listener.extra(SocketAttribute.local_port)

    async def _accept_all(self, listener: Any) -> None:
        async with anyio.create_task_group() as group:
            while True:
                # asyncio's own wait in `accept` raises in the event loop if it is cancelled just as a client connects.
                await anyio.wait_readable(listener.extra(SocketAttribute.raw_socket))
                group.start_soon(self._serve, await listener.accept())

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
