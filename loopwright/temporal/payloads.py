"""What travels between a client, a workflow and its activities: text, within Temporal's limit on a payload."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from temporalio.client import Client

from loopwright.core.base import errors
from loopwright.core.journal.store import own_modules
from loopwright.store.codec import Codec

PAYLOAD_LIMIT = 2_000_000
_COMPRESS_FROM = 4096


class PayloadTooLarge(errors.LoopwrightError):
    """A value is past Temporal's limit on a payload, and no storage is configured to take it."""


def pack(message: dict[str, Any]) -> str:
    """Plain JSON as text. A small message stays readable in Temporal's own tools."""
    text = json.dumps(message, separators=(",", ":"))
    return text if len(text) < _COMPRESS_FROM else base64.b64encode(zlib.compress(text.encode(), 3)).decode()


def unpack(text: str) -> dict[str, Any]:
    """The message that `pack` was given."""
    message: dict[str, Any] = json.loads(text if text.startswith("{") else zlib.decompress(base64.b64decode(text)))
    return message


def limit_of(client: Client) -> int | None:
    """The longest text that a client can carry."""
    return PAYLOAD_LIMIT if client.data_converter.external_storage is None else None


def within(limit: int | None, text: str, what: str) -> str:
    """`text`, or raise `PayloadTooLarge`."""
    if limit is not None and len(text) > limit:
        raise PayloadTooLarge(
            f"{what} takes {len(text) / 1e6:.1f} MB compressed, and Temporal carries {limit / 1e6:g} MB. Pass a file's "
            "name in place of its data, or give the client and every worker a shared folder with --payloads"
        )
    return text


class Values:
    """The store's codec, looking for classes in a workflow's own modules first."""

    def __init__(self, modules: Mapping[str, ModuleType] | None = None) -> None:
        self._codec = Codec()
        self._modules = modules or {}

    def encode(self, value: Any) -> str:
        token = own_modules.set(self._modules)
        try:
            return self._codec.encode(value)
        finally:
            own_modules.reset(token)

    def decode(self, data: str) -> Any:
        token = own_modules.set(self._modules)
        try:
            return self._codec.decode(data)
        finally:
            own_modules.reset(token)
