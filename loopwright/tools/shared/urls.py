"""Checking a server's URL, and naming it safely."""

from __future__ import annotations

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator


def web_address(url: str) -> str:
    """`url` if it is HTTP or HTTPS, or raise `ValueError`."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("the URL must start with http:// or https:// and name a host")
    return url


WebAddress = Annotated[str, AfterValidator(web_address)]


def origin(url: str) -> str:
    """`url` without the parts that may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
