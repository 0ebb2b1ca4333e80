"""The lines of an output file, in CSV and in JSON Lines."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from loopwright.core.base.errors import UsageError
from loopwright.core.values.conversion import JsonConverter

Row = dict[str, Any]
INDEX = "_index"
MOST_COLUMNS = 1000
_BOM = "\ufeff"
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)([\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])")


class JsonLines:
    """One object on each line, exactly as it is."""

    start = f'{{"{INDEX}": '
    """How such a file begins."""

    def header(self) -> str:
        return ""

    def widen(self, rows: Iterable[Row]) -> int:
        """Make room for these rows, and return how many columns that added."""
        return 0

    def line(self, row: Row) -> str:
        return JsonConverter().json(row, None) + "\n"

    def padded(self, lines: list[str], columns: int) -> list[str]:
        """Lines that were written before that many columns were added."""
        return lines

    def read(self, text: str) -> Iterator[tuple[int, str]]:
        """Each whole line of a file, with its index. One that a kill cut short is left out."""
        return ((int(line[1]), line[0]) for line in re.finditer(rf"(?m)^{re.escape(self.start)}(\d+).*\n", text))


class Csv:
    """A column for each key that any row has. Without the byte order mark, Excel would not read it as UTF-8."""

    start = _BOM + INDEX

    def __init__(self) -> None:
        self._columns = {INDEX: None}

    def header(self) -> str:
        return _BOM + _joined(self._columns)

    def widen(self, rows: Iterable[Row]) -> int:
        before = len(self._columns)
        self._columns.update((_cell(key), None) for row in rows for key in row)
        if len(self._columns) > MOST_COLUMNS:
            raise UsageError(f"the rows have over {MOST_COLUMNS:,} different keys, too many for CSV: use .jsonl")
        return len(self._columns) - before

    def line(self, row: Row) -> str:
        cells = {_cell(key): _cell(value) for key, value in row.items()}
        if len(cells) < len(row):
            raise UsageError("two keys of a row differ only by a leading ', and so share a column: use .jsonl")
        return _joined(cells.get(column, "") for column in self._columns)

    def padded(self, lines: list[str], columns: int) -> list[str]:
        return [f"{line[:-2]}{',' * columns}\r\n" for line in lines]

    def read(self, text: str) -> Iterator[tuple[int, str]]:
        # Not `csv.reader`, which refuses a long cell and takes half a line for a whole one.
        record, at = re.compile(r'(?:[^"\r]++|"[^"]*+")*+\r\n'), 0
        while line := record.match(text, at):
            if at == 0:
                self._columns = dict.fromkeys(next(csv.reader([line[0].removeprefix(_BOM)])))
            elif index := re.match(r"\d+", line[0]):
                yield int(index[0]), line[0]
            at = line.end()


FORMATS: dict[str, type[Csv | JsonLines]] = {".csv": Csv, ".jsonl": JsonLines}


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else JsonConverter().json(value, None)
    return f"'{value}" if _FORMULA.match(value) else value


def _joined(cells: Iterable[str]) -> str:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue()
