"""A traceback of the user's own code."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path
from traceback import StackSummary, TracebackException

_LIBRARIES = (Path(__file__).parents[2], Path(sysconfig.get_path("stdlib")))


def own_traceback(error: BaseException | None, allowed: Iterable[str]) -> str:
    """The traceback without the frames of installed code, but for the `allowed` modules. Empty if none is left."""
    if error is None:
        return ""
    files = [Path(file) for name in allowed if (file := getattr(sys.modules.get(name), "__file__", None))]
    named = [file.parent if file.stem == "__init__" else file for file in files]

    def is_own(filename: str) -> bool:
        return _is_users(filename) or any(Path(filename).is_relative_to(place) for place in named)

    described = TracebackException.from_exception(error, lookup_lines=False)
    return "".join(described.format()).rstrip() if _trim(described, is_own) else ""


@functools.lru_cache(1000)
def _is_users(filename: str) -> bool:
    file = Path(filename)
    is_installed = {"site-packages", "dist-packages"} & set(file.parts) or any(map(file.is_relative_to, _LIBRARIES))
    return not is_installed and os.path.isfile(filename)


def _trim(described: TracebackException, is_own: Callable[[str], bool]) -> bool:
    """Drop the other frames, and the earlier errors that keep none. Return whether any frame is left."""
    described.stack = StackSummary.from_list([frame for frame in described.stack if is_own(frame.filename)])
    if described.__cause__ and not _trim(described.__cause__, is_own):
        described.__cause__ = None
    if described.__context__ and (described.__suppress_context__ or not _trim(described.__context__, is_own)):
        described.__context__ = None
    members = [_trim(member, is_own) for member in described.exceptions or ()]
    return bool(described.stack or described.__cause__ or described.__context__ or any(members))
