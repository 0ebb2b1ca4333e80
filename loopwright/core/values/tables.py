"""Tables as rows. Their libraries are never imported: a value can only come from one that is loaded already."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_ROWS_AT_ONCE = 1024


def is_a(value: Any, module: str, *names: str) -> bool:
    """Whether `value` is of one of these classes of a library."""
    library = sys.modules.get(module)
    return library is not None and any(isinstance(value, getattr(library, name, ())) for name in names)


def is_table(value: Any) -> bool:
    """Whether `value` is a table of pandas, polars or Arrow."""
    return (
        is_a(value, "pandas", "DataFrame")
        or is_a(value, "polars", "DataFrame")
        or is_a(value, "pyarrow", "Table", "RecordBatch")
    )


def rows_of(table: Any, *, row_numbers: bool = False) -> Iterator[dict[Any, Any]]:
    """A dict for each row. A pandas index adds columns, but one of unnamed integers only with `row_numbers`."""
    if is_a(table, "polars", "DataFrame"):
        yield from table.iter_rows(named=True)
        return
    is_pandas = is_a(table, "pandas", "DataFrame")
    names, levels = list(table.columns if is_pandas else table.column_names), []
    if is_pandas and has_labels(table.index, row_numbers=row_numbers):
        levels = ["index" if name is None else name for name in table.index.names]
    keys = distinct([*names, *levels])  # a column keeps its name, even if the index has it too
    keys = keys[len(names) :] + keys[: len(names)]
    for start in range(0, len(table), _ROWS_AT_ONCE):
        if is_pandas:
            part = table.iloc[start : start + _ROWS_AT_ONCE]
            labels = [part.index.get_level_values(level) for level in range(len(levels))]
            columns = [cells_of(column) for column in (*labels, *(column for _, column in part.items()))]
        else:
            part = table.slice(start, _ROWS_AT_ONCE)
            columns = [column.to_pylist() for column in part.columns]
        for row in zip(*columns, strict=True) if columns else [()] * len(part):
            yield dict(zip(keys, row, strict=True))


def has_labels(index: Any, *, row_numbers: bool = True) -> bool:
    """Whether a pandas index says more than the order of the rows does."""
    if index.name is not None or index.dtype.kind not in "iu":
        return True
    return row_numbers and not index.equals(sys.modules["pandas"].RangeIndex(len(index)))


def cells_of(column: Any) -> list[Any]:
    """A pandas column in Python's own types, as polars gives it. What is missing is None, or NaN among floats."""
    cells: list[Any] = column.tolist()
    if is_a(column.dtype, "numpy", "dtype") and column.dtype.kind in "biuf":
        return cells
    return [None if missing else _standard(cell) for cell, missing in zip(cells, column.isna(), strict=True)]


def _standard(cell: Any) -> Any:
    if is_a(cell, "pandas", "Timestamp") and not cell.nanosecond:
        return cell.to_pydatetime()
    return cell.to_pytimedelta() if is_a(cell, "pandas", "Timedelta") and not cell.nanoseconds else cell


def distinct(names: Sequence[Any]) -> list[Any]:
    """`names`, with `_` added to each repeat until it is like no other."""
    taken = set(names)
    if len(taken) == len(names):
        return list(names)
    found: dict[Any, None] = {}
    for name in names:
        if name in found:
            while name in taken:
                name = f"{name}_"
            taken.add(name)
        found[name] = None
    return list(found)


class Rows(Iterable[dict[Any, Any]]):
    """A table's rows, which are made as they are read."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        return rows_of(self._table)

    def __len__(self) -> int:
        return len(self._table)
