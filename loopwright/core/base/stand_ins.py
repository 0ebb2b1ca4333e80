"""Errors as plain data, for a process that cannot be given the error itself."""

from __future__ import annotations

import builtins
import traceback
from collections.abc import Mapping
from typing import Any

from loopwright.core.base import errors
from loopwright.core.base.interrupts import class_names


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
