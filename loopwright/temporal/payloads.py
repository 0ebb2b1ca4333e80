"""What travels between a client, a workflow and its activities: text, within Temporal's limit on a payload."""

from __future__ import annotations

import base64
import builtins
import json
import traceback
import zlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from temporalio.client import Client

from loopwright.core.base import errors
from loopwright.core.base.interrupts import class_names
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


def describe_error(error: BaseException) -> dict[str, Any]:
    """An error as plain JSON."""
    frames = vars(error).get("_frames") or "".join(traceback.format_exception(error))[-8000:]
    return {"kinds": class_names(error), "message": str(error)[:100_000], "frames": frames}


def rebuild_error(described: Mapping[str, Any]) -> Exception:
    """A stand-in with the error's message and its classes' names. Python's and Loopwright's own classes catch it."""
    names, message = described["kinds"], described["message"]
    known = (getattr(errors, name, None) or getattr(builtins, name, None) for name in names)
    # An exception group cannot be built without its members.
    base: Any = next((cls for cls in known if _is_plain_error(cls)), Exception)
    members = {"__init__": Exception.__init__, "__str__": lambda self: message, "__module__": "builtins"}
    kind: Any = base
    for name in reversed([name for name in names if name not in {cls.__name__ for cls in base.__mro__}] or names[:1]):
        kind = type(name, (kind,), members)
    if kind.__name__ != names[0]:
        kind = type(names[0], (kind,), members)
    error: Exception = kind(message)
    vars(error)["_frames"] = described["frames"]
    error.add_note(f"On the worker:\n{described['frames'].rstrip()}")
    return error


def _is_plain_error(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, Exception) and not issubclass(cls, BaseExceptionGroup)
