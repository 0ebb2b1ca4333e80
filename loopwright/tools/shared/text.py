"""Making text fit to show to a model."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import urlsplit

PAGE = 16_000
"""Characters in one result, which is under an agent's default `max_result_chars`."""


def hidden(text: str, secrets: Iterable[str]) -> str:
    """`text` without `secrets`. One too short to be a real key is left, since it would match ordinary words."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[secret]") if len(secret) >= 8 else text
    return text


def one_line(text: str, limit: int) -> str:
    """`text` on one line of at most `limit` characters."""
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def printable(text: str) -> str:
    """`text` without the lone surrogates that a file's name or a page may hold, and no provider accepts."""
    return text.encode(errors="replace").decode()


def origin(url: str) -> str:
    """`url` without the parts that may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
