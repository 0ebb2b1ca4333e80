"""The lines of an output file, in CSV and in JSON Lines."""

from __future__ import annotations

import csv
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
_READ_AS_A_VALUE = re.compile(r"0\d+|\d{16,}|\d+[eE]\d+|\d{1,2}[-/]\d{1,2}")
"""Codes that a spreadsheet turns into a number or a date, and so loses."""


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

    def caution(self, rows: Iterable[Row]) -> str | None:
        """What the usual readers of such a file would get wrong in these rows."""
        return None

    def read(self, text: str) -> Iterator[tuple[int, str]]:
        """Each whole line of a file, with its index. One that a kill cut short is left out."""
        return ((int(line[1]), line[0]) for line in re.finditer(rf"(?m)^{re.escape(self.start)}(\d+).*\n", text))


class Csv:
    """A column for each key that any row has. Without the byte order mark, Excel would not read it as UTF-8."""

    start = _BOM + INDEX

    def __init__(self) -> None:
        self._columns = {INDEX: None}

    def header(self) -> str:
        return _BOM + ",".join([name if name.isidentifier() else _quoted(name) for name in self._columns]) + "\r\n"

    def widen(self, rows: Iterable[Row]) -> int:
        before = len(self._columns)
        self._columns.update((_guarded(key), None) for row in rows for key in row)
        if len(self._columns) > MOST_COLUMNS:
            raise UsageError(f"the rows have over {MOST_COLUMNS:,} different keys, too many for CSV: use .jsonl")
        return len(self._columns) - before

    def line(self, row: Row) -> str:
        cells = {_guarded(key): _cell(value) for key, value in row.items()}
        if len(cells) < len(row):
            raise UsageError("two keys of a row differ only by a leading ', and so share a column: use .jsonl")
        return ",".join([cells.get(column, "") for column in self._columns]) + "\r\n"

    def padded(self, lines: list[str], columns: int) -> list[str]:
        return [f"{line[:-2]}{',' * columns}\r\n" for line in lines]

    def caution(self, rows: Iterable[Row]) -> str | None:
        for name, value in (cell for row in rows for cell in row.items()):
            if isinstance(value, str) and _READ_AS_A_VALUE.fullmatch(value):
                return (
                    f"{name} has text such as {value[:40]!r}, which a spreadsheet opens as a number or a date. "
                    "Import that column as text, in place of opening the file"
                )
        return None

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
    """Text is always in quotes, the one sign of a type that changes nothing for any reader."""
    if isinstance(value, str):
        return _quoted(_guarded(value))
    text = "" if value is None else JsonConverter().json(value, None)
    return _quoted(text) if isinstance(value, list | dict) or '"' in text else text


def _guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
