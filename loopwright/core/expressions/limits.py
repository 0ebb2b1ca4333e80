"""What one evaluation of an expression may cost. The count is of work, not of time, so a replay agrees with it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

MOST_WORK = 5_000_000
"""In units of one item of a collection, or four characters."""
MOST_BITS = 100_000
STEP = 15
"""The cost of one operation inside a comprehension."""
PER_ITEM = 1000
"""The work that a comprehension over the run's own data may add for each item of it."""

_COLLECTIONS = (list, tuple, set, frozenset, dict)
_SHALLOW = ("len", "get", "bool", "startswith", "endswith")


class WorkLimit:
    """The work left. One pass over data that already exists is free: only what can multiply it is counted."""

    __slots__ = ("left", "repeating")

    def __init__(self) -> None:
        self.left = MOST_WORK
        self.repeating = 0
        """How many comprehensions are under way."""

    def spend(self, work: int) -> None:
        """Raise `ValueError` if `work` is more than is left."""
        self.left -= max(work, 0)
        if self.left < 0:
            raise ValueError(f"the work would be too large (the limit is {MOST_WORK:,} items): use a Python function")

    def earning(self, items: Iterable[Any]) -> Iterator[Any]:
        """`items`, each of which pays for ordinary work on it, so that large data is no reason to refuse."""
        for item in items:
            self.left += PER_ITEM
            yield item

    def weigh(self, value: Any, times: int = 1) -> None:
        """Spend the size of `value`, with all that is in it, `times` times."""
        waiting = [value] if times > 0 else []
        while waiting:
            item = waiting.pop()
            if isinstance(item, str | bytes):
                self.spend(len(item) * times // 4)
            elif isinstance(item, _COLLECTIONS):
                self.spend((len(item) + 3) * times)
                inside = [*item, *item.values()] if isinstance(item, dict) else item
                waiting += [each for each in inside if type(each) is not float and not _is_small(each)]
                self.spend(len(inside))
            elif isinstance(item, int):
                self.spend(0 if _is_small(item) else item.bit_length() * times)
            elif isinstance(item, range):
                self.spend(len(item) * times)
            elif isinstance(size := getattr(item, "size", None), int):
                self.spend(size * times // 4)

    def operation(self, name: str, left: Any, right: Any) -> None:
        """Spend what a binary operator or a comparison is about to do."""
        if self.repeating and name not in ("Is", "IsNot"):
            self.weigh(left)
            self.weigh(None if name in ("In", "NotIn") and isinstance(right, dict | set) else right)
        if name in ("In", "NotIn") and isinstance(right, range) and not isinstance(left, int):
            self.weigh(right)
        elif isinstance(left, int) and isinstance(right, int):
            size = left.bit_length()
            bits = {"Mult": size + right.bit_length(), "Pow": size * right * (size > 1), "LShift": size + right}
            self._make_number(bits.get(name, 0))
        elif name == "Mult":
            for items, times in ((left, right), (right, left)):
                if isinstance(items, str | bytes | list | tuple) and hasattr(type(times), "__index__"):
                    self.weigh(items, int(times) if getattr(times, "ndim", 0) == 0 else 0)
        elif name == "Mod" and isinstance(left, str | bytes):
            for spec in re.findall(r"%(?:\([^)]*\))?([-+ #\d.*]*)", str(left)):
                if "*" in spec:
                    raise ValueError("`*` is not allowed in a format: use an f-string")
                self.widths(spec)
            self.weigh(right, str(left).count("%("))

    def widths(self, spec: str) -> None:
        """Spend the padding that a format asks for."""
        self.spend(sum(int(digits[:20]) for digits in re.findall(r"[^\D0]\d*", spec)))

    def call(self, name: str, owner: Any, arguments: list[Any], keywords: dict[str, Any]) -> None:
        """Spend what a function, or a method of `owner`, is about to do."""
        given = [*arguments, *keywords.values()]
        for value in (owner, *given) if name not in _SHALLOW else ():
            if self.repeating or isinstance(value, range):
                self.weigh(value, 3 if name in ("enumerate", "zip", "set", "sorted", "str") else 1)
        if name == "replace" and len(given) > 1:
            self.spend(owner.count(given[0]) * (len(given[1]) - len(given[0])) // 4)
        elif name == "join" and given:
            self.spend(len(owner) * len(given[0]) // 4)
        elif name == "round" and len(given) > 1 and any(isinstance(value, int) for value in given):
            digits = keywords.get("ndigits", given[-1])
            self._make_number(-digits * 4 if isinstance(digits, int) else 0)
        elif name == "sum" and len(given) > 1 and isinstance(given[1], list | tuple):
            self.spend(sum(itertools.accumulate(map(len, given[0]), initial=len(given[1]))) // 20)

    def _make_number(self, bits: int) -> None:
        if bits > MOST_BITS:
            raise ValueError(f"the number would be too large (the limit is {MOST_BITS:,} bits): use a Python function")
        self.spend(bits - 128)


def bounded_range(*bounds: int) -> range:
    """`range`, which costs nothing to make but is there to be read."""
    numbers = range(*bounds)
    WorkLimit().weigh(numbers)
    return numbers


def _is_small(value: Any) -> bool:
    return type(value) is int and value.bit_length() <= 64
