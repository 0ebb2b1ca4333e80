"""CSV as spreadsheets export it."""

from __future__ import annotations

import csv
import io
import itertools
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from loopwright.core.base.errors import UsageError
from loopwright.declarative.diagnostics.syntax_hints import FENCE

_SAMPLE = 200
"""How many rows decide the delimiter and the width."""
_SPACES = " '\u2019\u00a0\u202f"
_NARROW = {code + 0xFEE0: code for code in map(ord, "0123456789+-.,")}
"""From full-width digits and signs."""
_AMOUNT = re.compile(r"[-+(]?[$€£¥]\s?[\d.,]+\)?|[-+]?[\d.,]+\s?[$€£¥%]|\([\d.,]+\)|[\d.,]+-")
_BOOLEANS = {"true": True, "false": False}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DATE_WORDS = {"date", "dated", "datum", "fecha", "day", "at", "on", "when", "since", "until", "start", "end", "due"}
_DATE_WORDS |= {"born", "birthday", "dob", "created", "updated", "modified", "joined", "hired", "expires", "deadline"}
_DATE_SERIALS = 10_000, 80_000
"""The years 1927 to 2119, as a spreadsheet counts days."""
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum(me)?:?", re.IGNORECASE)
_NUMBERS = {
    mark: re.compile(
        rf"[-+\u2212]?(?:(?:0|[1-9]\d{{0,99}}|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}}){{1,30}})(?:[{mark}]\d+)?"
        rf"|[{mark}]\d+)(?:[eE][-+]\d+|(?<=[{mark}]\d)[eE]\d+)?",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
"""By decimal mark. A code such as 007 or 12E3 is no number."""


class _Row(NamedTuple):
    line: int
    text: str
    cells: list[str]
    problem: str | None = None
    quoted: dict[int, str] | None = None
    """By column, the cells whose quotes hold the white space that `cells` is stripped of."""

    @property
    def width(self) -> int:
        return max((index + 1 for index, cell in enumerate(self.cells) if cell), default=0)


def read_table(text: str, source: str, decimal: str | None, by_line: bool) -> list[dict[str, Any]]:
    """The rows under the header. See `read_data`."""
    if text.startswith("```"):
        raise UsageError(f"{source}, line 1: {FENCE}")
    if declared := re.match(r'"?sep=(.)"?[,;]*(?=[\r\n])', text):
        text = text[declared.end() :]
    delimiter = declared[1] if declared else max("\t;,|", key=lambda each: _fit(text, each))
    rows = list(_rows(text, delimiter, by_line))
    header = _header(rows, source)
    names, rows = header.cells[: header.width], rows[rows.index(header) + 1 :]
    rows = [_fitted(row, len(names)) for row in rows]
    if not by_line and (bad := next((row for row in rows if row.problem), None)):
        raise UsageError(f"{source}, line {bad.line}: {bad.problem}")
    good = [row for row in rows if not row.problem]
    columns = [[row.cells[index] for row in good] for index in range(len(names))]
    numeric = [by_line or all(_readings(cell) for cell in column if cell) for column in columns]
    shown = [_marks_in(column) if is_numeric else set() for column, is_numeric in zip(columns, numeric, strict=True)]
    in_file = set().union(*shown) or ({"."} if delimiter != ";" and not any("," in "".join(c) for c in columns) else ())
    if not by_line:
        _warn_of_surprises(good, names, numeric, source)
    values: dict[int, dict[str, Any]] = {row.line: {} for row in good}
    for index, (name, column, is_numeric, own) in enumerate(zip(names, columns, numeric, shown, strict=True)):
        marks = {decimal} if decimal else own or set(in_file)
        booleans = _BOOLEANS if by_line or all(cell.lower() in _BOOLEANS for cell in column if cell) else {}
        for row, cell in zip(good, column, strict=True):
            readings = _readings(cell) if is_numeric else {}
            fitting = {readings[mark] for mark in marks & readings.keys()} or set(readings.values())
            if len(fitting) > 1:
                raise UsageError(
                    f"{source}, line {row.line}: {name} is {cell!r}, which could be {' or '.join(map(str, fitting))}. "
                    "Name the decimal mark with --decimal (in Python, decimal=)"
                )
            whole = row.quoted.get(index, cell) if row.quoted else cell
            values[row.line][name] = fitting.pop() if fitting else booleans.get(cell.lower(), whole or None)
    if not by_line:
        _warn_of_date_serials(good, values, names, source)
        return list(values.values())
    return [{"line": r.line, "text": r.text, "values": values.get(r.line), "problem": r.problem} for r in rows]


def _rows(text: str, delimiter: str, by_line: bool) -> Iterator[_Row]:
    """The rows that are not empty."""
    for before, part in enumerate(text.split("\n") if by_line else [text]):
        lines = io.StringIO(part.rstrip(" "), newline="").readlines()
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        line, shown = before + 1, part.strip() if by_line else ""
        try:
            for whole in reader:
                if any(cells := [cell.strip() for cell in whole]):
                    written = lines[line - before - 1 : reader.line_num]
                    yield _Row(line, shown, cells, quoted=None if cells == whole else _quoted(whole, "".join(written)))
                line = before + reader.line_num + 1
        except csv.Error as error:
            yield _Row(line, shown, [], f"{error}: check the quotes")


def _quoted(cells: list[str], written: str) -> dict[int, str]:
    return {
        at: cell for at, cell in enumerate(cells) if cell.strip() and '"' + cell.replace('"', '""') + '"' in written
    }


def _fit(text: str, delimiter: str) -> tuple[int, bool]:
    """How many of the first rows have the usual number of cells, if that is several, and whether any was split."""
    rows = itertools.islice(_rows(text, delimiter, by_line=False), _SAMPLE)
    counts = Counter(len(row.cells) for row in rows if not row.problem)
    several = [times for cells, times in counts.items() if cells > 1]
    is_one_column = counts[1] and next(iter(counts)) == 1 and delimiter == "," and _has_only_numbers(text)
    return (-1, False) if is_one_column else (max(several, default=0), bool(several))


def _has_only_numbers(text: str) -> bool:
    return all(_readings(line.strip()) for line in re.split(r"[\r\n]\s*", text.strip(), maxsplit=_SAMPLE)[1:_SAMPLE])


def _header(rows: list[_Row], source: str) -> _Row:
    """The first row that is no title. A title is a row that fills half of the table's width at most."""
    usual = Counter(row.width for row in rows[:_SAMPLE]).most_common()
    width = max((width for width, times in usual if times == usual[0][1]), default=0)
    for row in rows:
        if row.problem:
            raise UsageError(f"{source}, line {row.line}: {row.problem}")
        is_comment = row.cells[0].startswith("#") and row.width != width
        if not is_comment and (row.width >= width or row.width > width // 2):
            break
        _warn(source, row, "passed over as a title")
    else:
        raise UsageError(f"{source}, line 1: expected a header, and the file has none")
    names = row.cells[: row.width]
    if any(_readings(name) and not (index and re.fullmatch(r"(19|20)\d\d", name)) for index, name in enumerate(names)):
        raise UsageError(f"{source}, line {row.line}: expected a header, not numbers. Add a row of column names")
    if len(set(names)) < len(names):
        raise UsageError(f"{source}, line {row.line}: the columns need different names, all in one header row")
    return row


def _warn_of_surprises(rows: list[_Row], names: list[str], numeric: list[bool], source: str) -> None:
    """Say where the result is faithful to the file, and yet may not be what its reader expects."""
    for index, name in enumerate(names):
        filled = [row for row in rows if row.cells[index] and not numeric[index]]
        words = [row for row in filled if not _readings(row.cells[index])]
        if words and (len(words) * 2 <= len(filled) or _AMOUNT.fullmatch(words[0].cells[index])):
            _warn(
                source, words[0], f"{name} is {words[0].cells[index]!r}, no plain number, so the whole column is text"
            )
        words = [row for row in filled if row.cells[index].lower() not in _BOOLEANS]
        if words and len(words) * 2 <= len(filled):
            _warn(source, words[0], f"{name} is {words[0].cells[index]!r}, not true or false, so the column is text")
    if rows and _TOTAL.fullmatch(next(filter(None, rows[-1].cells))):
        _warn(source, rows[-1], "this looks like a total, and is read as one more row")


def _warn_of_date_serials(rows: list[_Row], values: dict[int, dict[str, Any]], names: list[str], source: str) -> None:
    low, high = _DATE_SERIALS
    for name in (name for name in names if _DATE_WORDS.intersection(map(str.lower, _WORD.findall(name)))):
        filled = [(row, value) for row in rows if (value := values[row.line][name]) is not None]
        if filled and all(not isinstance(value, str) and low <= value <= high for _, value in filled):
            row, value = filled[0]
            _warn(source, row, f"{name} is the number {value}. If it is a date, format it as one and export again")


def _warn(source: str, row: _Row, message: str) -> None:
    logging.getLogger("loopwright").warning("%s, line %d: warning: %s", source, row.line, message)


def _fitted(row: _Row, width: int) -> _Row:
    if row.problem or row.width <= width <= len(row.cells):
        return row
    found = max(row.width, min(len(row.cells), width))
    return row._replace(problem=f"expected {width} values, found {found}: the header is one row, with a name for each")


def _readings(cell: str) -> dict[str, int | float]:
    """The number that `cell` is, under each decimal mark that fits it."""
    found: dict[str, int | float] = {}
    cell = cell.translate(_NARROW)
    for mark, pattern in _NUMBERS.items():
        if pattern.fullmatch(cell):
            plain = re.sub(rf"[^-+\deE{mark}]", "", cell.replace("\u2212", "-")).replace(",", ".")
            if math.isfinite(float(plain)):
                found[mark] = int(plain) if plain.lstrip("+-").isdigit() else float(plain)
    return found


def _marks_in(column: list[str]) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    return {mark for cell in set(column) if len(readings := _readings(cell)) == 1 for mark in readings}
