"""Reading and checking the cases."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from loopwright.core.base.errors import UsageError, hint
from loopwright.core.execution.run import logger

Cases = Iterable[Any] | str | os.PathLike[str]
_SPELLINGS = {
    "input": ("input", "inputs"),
    "expected": ("expected", "expected_output", "target"),
    "name": ("name", "id"),
}
"""Ours, then those of pydantic-evals and Inspect."""
_KNOWN = {"metadata", "evaluators", *(key for keys in _SPELLINGS.values() for key in keys)}


def read_cases(
    given: Any, read: Callable[[Any], Any], *, needs_expected: bool, takes_expected: bool
) -> list[dict[str, Any]]:
    """Each case's `input`, and its `expected` and `name` if it has them. `read` reads a file."""
    source, is_table = "cases", False
    if isinstance(given, str | os.PathLike):
        source, is_table, given = str(given), Path(given).suffix.lower() in (".csv", ".tsv"), read(given)
    if hasattr(given, "columns") and hasattr(given, "to_dict"):
        raise UsageError(
            'give a data frame as a list of dicts: frame.to_dict("records"), or in Polars frame.to_dicts()'
        )
    dataset = _fields(given) if hasattr(given, "cases") or isinstance(given, Mapping) else {"cases": given}
    listed = dataset.get("cases")
    if (
        isinstance(listed, str | Mapping)
        or not isinstance(listed, Iterable)
        or not (rows := list(map(_fields, listed)))
    ):
        raise UsageError(
            f'{source} holds no cases. Give a list of {{"input": ..., "expected": ...}}, '
            "or a .jsonl, .json, .yaml, .csv or .tsv file of them"
        )
    if any(each.get("evaluators") for each in (dataset, *rows)):
        logger.warning("%s: its `evaluators` are not run. Give scorers in their place", source)
    cases = [_case(row, f"{source}: case {number}", is_table) for number, row in enumerate(rows)]
    # Your own scorer may do without an answer, but not in some cases only, nor beside what may be a misspelling.
    is_doubtful = any("expected" in case for case in cases) or any(row.keys() - _KNOWN for row in rows)
    for key in ("input", "expected") if needs_expected or (takes_expected and is_doubtful) else ("input",):
        for number, (case, row) in enumerate(zip(cases, rows, strict=True)):
            if key not in case:
                raise UsageError(f"{source}: case {number} (counting from 0) has no `{key}`. {_cure(key, row)}")
    return cases


def _fields(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):  # a spreadsheet's header may have capitals
        return {lower if (lower := str(key).lower()) in _KNOWN - value.keys() else key: v for key, v in value.items()}
    return {key: item for key, item in getattr(value, "__dict__", {}).items() if item is not None}


def _case(row: Mapping[Any, Any], place: str, is_table: bool) -> dict[str, Any]:
    case = {}
    for name, spellings in _SPELLINGS.items():
        # None may be meant, but not in an empty cell, nor where pydantic-evals writes it for what was left out.
        keys = [key for key in spellings if key in row]
        keys = [key for key in keys if row[key] is not None or not (is_table or key in ("name", "expected_output"))]
        if len(keys) > 1 and name != "name":
            raise UsageError(f"{place} has both `{keys[0]}` and `{keys[1]}`: keep one")
        if keys:
            case[name] = row[keys[0]]
    return case


def _cure(key: str, row: Mapping[Any, Any]) -> str:
    if key in row:
        return "Its cell is empty: fill it in, or remove the row"
    others = [str(name) for name in row if name not in _KNOWN]
    near = [name for name in others if hint(name.lower(), [key]).startswith(" Did")]
    if near or others:
        return f"Rename {repr(near[0]) if near else 'one of ' + ', '.join(map(repr, others[:10]))} to `{key}`"
    return f'Write {{"input": ..., "expected": ...}}{", or give a scorer that needs none" * (key == "expected")}'
