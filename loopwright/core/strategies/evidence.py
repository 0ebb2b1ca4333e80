"""The figures behind a stop, from conditions whose own `evidence` may be something else."""

from __future__ import annotations

import functools
import inspect
import json
import logging
from collections.abc import Callable, Iterable
from typing import Any

Hook = Callable[[Any, Any], Any]


class InstanceMethod:
    """A method that its class does not show. Pydantic would make it the default of a subclass's field of that name."""

    def __init__(self, function: Hook) -> None:
        self.function = function

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            raise AttributeError(self.function.__name__)
        return self.function.__get__(instance)


def merged_evidence(conditions: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """That of several conditions, each with its memory. If two share a key, the second's keys end in `_2`."""
    merged: dict[str, Any] = {}
    for condition, memory in conditions:
        own = numbered = _evidence(condition, memory)
        number = 1
        while not merged.keys().isdisjoint(numbered):
            number += 1
            numbered = {f"{key}_{number}": value for key, value in own.items()}
        merged |= numbered
    return merged


def _evidence(condition: Any, memory: Any) -> dict[str, Any]:
    """A copy in plain JSON, with None for a number that is not finite."""
    kind: type = type(condition)
    try:
        figures = _hook(kind)(condition, memory)
        if isinstance(figures, dict):
            if all(type(key) is str and type(value) is int for key, value in figures.items()):
                return dict(figures)  # a short inner loop would feel the cost of the round trip
            return dict(json.loads(json.dumps(figures, default=lambda x: x.tolist()), parse_constant=lambda _: None))
    except Exception as error:  # it only describes a result, so it must not cost one
        logging.getLogger("loopwright").warning("%s.evidence gave no JSON figures: %r", kind.__name__, error)
    return {}


@functools.lru_cache(256)
def _hook(kind: type) -> Hook:
    """The nearest `def evidence(self, memory)`. A field or any other method of that name is its author's own."""
    for own in (vars(base).get("evidence") for base in kind.__mro__):
        if isinstance(own, InstanceMethod):
            return own.function
        is_plain = inspect.isfunction(own) and not inspect.iscoroutinefunction(own)
        if is_plain and own is not None and list(inspect.signature(own).parameters)[1:] == ["memory"]:
            return own  # type: ignore[no-any-return]
    raise TypeError(f"{kind.__name__} is not a Condition")
