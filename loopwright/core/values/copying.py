"""Copying and comparing users' values, quickly for plain data."""

from __future__ import annotations

import copy
import sys
from typing import Any

from loopwright.core.base.errors import LoopwrightError
from loopwright.core.values.fingerprint import strict_fingerprint

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
MISSING: Any = type("Missing", (), {"__repr__": lambda self: "MISSING"})()


class Log(list[Any]):
    """An append-only list, so a checkpoint need store only its new items. A copy of one is a plain list."""

    __slots__ = ()


class UncopyableValue(LoopwrightError):
    """A value had to be kept, but cannot be copied."""


def copy_value(value: Any) -> Any:
    """A deep copy of `value`."""
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind is dict and ATOMS.issuperset(map(type, value.values())):
        return value.copy()
    memo: dict[int, Any] = {}
    try:
        twin = _copy(value, memo)
        if id(memo) in memo and "pandas" in sys.modules:
            _copy_cells(memo)
        return twin
    except Exception as error:
        raise UncopyableValue(
            f"a {kind.__name__} has to be kept but cannot be copied ({error}). "
            "Pass clients, files, locks and generators in `deps`, and let steps exchange plain data"
        ) from error


def copy_if_possible(value: Any) -> Any:
    """A copy for a listener, or the value itself if it cannot be copied: a listener must not fail a run."""
    try:
        return copy_value(value)
    except UncopyableValue:
        return value


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    # `memo` is deepcopy's own, so an object reached twice stays one object, whichever copier meets it first.
    kind = type(value)
    if id(value) in memo:
        return memo[id(value)]
    if kind is dict:
        twin = memo[id(value)] = value.copy()
        for key, item in value.items():
            if type(item) not in ATOMS:
                twin[key] = _copy(item, memo)
        return twin
    if kind is list or kind is Log:
        twin = memo[id(value)] = list(value)
        if not ATOMS.issuperset(map(type, value)):
            twin[:] = [item if type(item) in ATOMS else _copy(item, memo) for item in value]
        return twin
    return copy.deepcopy(value, memo)


def _copy_cells(memo: dict[int, Any]) -> None:
    """Finish the copies of pandas' tables, whose `deepcopy` shares the lists and dicts in their cells."""
    pandas = sys.modules["pandas"]
    tables = getattr(pandas, "DataFrame", ()), getattr(pandas, "Series", ())  # another thread may be importing it
    for original in memo[id(memo)]:  # deepcopy's list of what it has copied, which grows meanwhile
        if isinstance(original, tables) and (twin := memo.get(id(original), original)) is not original:
            for position, dtype in enumerate(twin.dtypes if twin.ndim == 2 else [twin.dtype]):
                if str(dtype) != "object":
                    continue
                cells = (twin.iloc[:, position] if twin.ndim == 2 else twin).to_numpy(copy=True)
                if not (mutable := set(filter(_may_change, set(map(type, cells))))):
                    continue
                for row, cell in enumerate(cells):
                    if type(cell) in mutable:
                        cells[row] = _copy_or_share(cell, memo)
                if twin.ndim == 2:
                    twin.isetitem(position, pandas.Series(cells, index=twin.index, dtype=object))
                else:
                    twin.iloc[:] = cells


def _may_change(kind: Any) -> bool:
    """What is hashed by its value, as a date is, does not change. A tuple may hold something that does."""
    return kind not in ATOMS and (kind.__hash__ in (None, object.__hash__) or issubclass(kind, tuple))


def _copy_or_share(cell: Any, memo: dict[int, Any]) -> Any:
    known = len(memo)
    try:
        return _copy(cell, memo)
    except Exception:  # a file or a client, which pandas' own copy shares too
        while len(memo) > known:  # half-made copies must not stand in for their originals
            memo.popitem()
        return cell


def same(left: Any, right: Any) -> bool:
    """Whether two values are alike in type and content. Unlike `==`, it suits arrays, NaN and any object."""
    try:
        return _same(left, right)
    except RecursionError:
        return _same_digest(left, right)


def _same(left: Any, right: Any) -> bool:
    if left is right:
        return True
    kind = type(left)
    if kind is list or kind is Log:
        return type(right) in (list, Log) and len(left) == len(right) and all(map(_same, left, right))
    if kind is not type(right):
        return False
    if kind is dict:
        return list(left) == list(right) and all(map(_same, left.values(), right.values()))
    if kind is str or kind is int:
        return bool(left == right)
    return _same_digest(left, right)


def _same_digest(left: Any, right: Any) -> bool:
    if strict_fingerprint(left, "all") == strict_fingerprint(right, "all"):
        return True
    # Reading a cached property fills it, and that is no change. Finding out may run its code, so it comes last.
    return all(strict_fingerprint(left, cached) == strict_fingerprint(right, cached) for cached in ("none", "changed"))
