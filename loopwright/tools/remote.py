"""What the toolsets that talk to a server share."""

from __future__ import annotations

from collections.abc import Iterable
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


def hidden(text: str, secrets: Iterable[str]) -> str:
    """`text` without `secrets`. One too short to be a real key is left, since it would match ordinary words."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[secret]") if len(secret) >= 8 else text
    return text


def one_line(text: str, limit: int) -> str:
    """`text` on one line of at most `limit` characters."""
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
