"""A short digest that is about as quick as storing the value, and that any value has."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from loopwright.core.values.copying import Log
from loopwright.core.values.fingerprint import portable_fingerprint

Logs = dict[int, tuple[Log, int, Any]]
"""By id, each log that was digested, with its length and its hash then."""


def quick_digest(value: Any, logs: Logs | None = None) -> str:
    """Digest `value` as JSON, so a tuple passes for a list. A function or an opaque object counts only by its type.

    With `logs`, an append-only list costs only its new items.
    """
    if type(value) is dict and len(value) < 16 and any(isinstance(item, list) for item in value.values()):
        value = {key: quick_digest(item, logs) for key, item in value.items()}
    if type(value) not in (list, Log):
        return hashlib.blake2b(_spelled(value), digest_size=8).hexdigest()
    _, known, running = (logs or {}).get(id(value)) or (None, 0, hashlib.blake2b(b"[", digest_size=8))
    if len(value) > known:
        running.update(_spelled(value[known:])[1:-1] + b",")
    if logs is not None and type(value) is Log:
        logs[id(value)] = value, len(value), running
    return str(running.hexdigest())


def _other(value: Any) -> list[str]:
    try:
        return [type(value).__name__, "" if callable(value) else portable_fingerprint(value) or ""]
    except Exception:
        return [type(value).__name__]


_to_json = json.JSONEncoder(separators=(",", ":"), default=_other).encode


def _spelled(value: Any) -> bytes:
    try:
        return _to_json(value).encode()
    except (TypeError, ValueError, RecursionError):  # keys that are no text, a huge number or a cycle
        if type(value) is list and len(value) > 1:
            return b"[" + b",".join(_spelled([item])[1:-1] for item in value) + b"]"
        return _to_json([_other(value)]).encode()
