"""Addresses: paths, plus the marks that make them unique in a run."""

import re


def path_of(address: str) -> str:
    """An address without the journal's own marks, which start with `@`."""
    return re.sub(r"/?@[^/]*", "", address) if "@" in address else address


def escape(key: object) -> str:
    """A user's key as one segment of a path."""
    if type(key) is int:
        return str(key)
    return str(key).replace("%", "%25").replace("/", "%2F").replace("@", "%40") or "%"
