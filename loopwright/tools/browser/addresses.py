"""Which addresses a page may reach."""

from __future__ import annotations

import contextlib
import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Not public, though some releases of Python say so. The last is a cloud's address for its own machines.
_SPECIAL = [ipaddress.ip_network(n) for n in ("192.0.0.0/24", "192.88.99.0/24", "3fff::/20", "168.63.129.16/32")]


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
