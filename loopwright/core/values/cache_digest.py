"""What stands for a function in a key of the cache."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from loopwright.core.values import format_1_digests
from loopwright.core.values.code_digest import globals_of, held_by
from loopwright.core.values.fingerprint import strict_fingerprint

format_1_digest = functools.partial(format_1_digests.digest, ordered=True)


class CodeDigest:
    """A function's fingerprint, taken when an agent is built: before its calls can change what it refers to.

    Its module may not have run to the end by then. What is defined further down is added at the first use.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._early = strict_fingerprint(function, "all"), format_1_digest(function)
        self._known = set(self._reached())

    @functools.cached_property
    def by_format(self) -> dict[int, tuple[str, str]]:
        late = sorted((name, value) for name, value in self._reached().items() if name not in self._known)
        return {2: (self._early[0], strict_fingerprint(late, "all")), 1: (self._early[1], format_1_digest(late))}

    def _reached(self) -> dict[str, Any]:
        """The module's names that the function uses, also through its helpers and its decorators."""
        reached: dict[str, Any] = {}
        waiting, seen = [self._function], set()
        for value in waiting:
            if id(value) in seen or not callable(value):
                continue
            seen.add(id(value))
            waiting += [getattr(value, name) for name in {"func", "__func__", "__wrapped__"}.intersection(dir(value))]
            if isinstance(value, types.FunctionType):
                reached |= (named := globals_of(value))
                waiting += named.values()
                waiting += [held for cell in value.__closure__ or () for held in held_by(cell)]
        return reached
