"""`read_data`: a data file as plain values."""

from __future__ import annotations

import json
import logging
import os
import re
from pathlib import Path
from typing import Any, Literal

from loopwright.core.base.errors import UsageError
from loopwright.core.base.media import Media
from loopwright.declarative.data.csv import read_table
from loopwright.declarative.data.text import read_text
from loopwright.declarative.diagnostics.warnings import NUMBER, doubt_spelling
from loopwright.declarative.yaml.document import Document

_SLIPS = [  # the text around the error, which is at the NUL
    (r"\A\s*\0\s*\Z", "It is empty"),
    (r"\0```", "Remove the lines of backticks around it"),
    (r"\0(//|/\*|#)", "JSON has no comments"),
    (r",\s*\0[\]}]|\0,\s*([\]}]|\Z)", "Remove the last comma"),
    (r"\0['\u201c\u201d]", 'JSON needs straight double quotes (")'),
    (r"\A\s*[\[{]\s*\0\Z", "If the whole file is one value, name it .json"),
    (r"[\]}]\s*\n\s*\0[\[{]", "Add a comma or, for one value on each line, name the file .jsonl"),
]


def read_data(path: str | os.PathLike[str], *, decimal: Literal[".", ","] | None = None, by_line: bool = False) -> Any:
    """The content of a JSON, JSON Lines, YAML, CSV or TSV file, going by its suffix.

    An image or a PDF is `Media`, and any other file is text. A table is a list of dicts. `decimal` settles its decimal
    mark where the file does not. With `by_line` the file is a table whatever its suffix, and each line gives
    `{"line", "text", "values", "problem"}`, so that a bad one spoils no other. What cannot be read with certainty
    raises `UsageError`.
    """
    file = Path(path)
    if decimal not in (".", ",", None):
        raise UsageError(f"the decimal mark is '.' or ',', not {decimal!r}")
    suffix = file.suffix.lower()
    if by_line or suffix in (".csv", ".tsv"):
        return read_table(read_text(file, keep_endings=not by_line), str(file), decimal, by_line)
    if suffix in (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"):
        return Media(file)
    if suffix in (".yaml", ".yml"):
        document = Document(file, most_bytes=None)
        if document.is_empty:
            document.top.report("this file is empty. For no value, write null")
        document.check()
        doubt_spelling(document.top)
        for warning in document.warnings():
            logging.getLogger("loopwright").warning("%s", warning)
        return _checked_for_quotes(document.top.value, file)
    text = read_text(file)
    if suffix in (".jsonl", ".ndjson"):
        lines = enumerate(text.split("\n"))
        return _checked_for_quotes([parse_json(line, str(file), at) for at, line in lines if line.strip()], file)
    if "\0" in text:
        raise UsageError(f"{file} is not text. Export it as CSV, JSON or plain text")
    return _checked_for_quotes(parse_json(text, str(file)), file) if suffix == ".json" else text


def _checked_for_quotes(data: Any, file: Path) -> Any:
    """Warn if every number is in quotes, as some exports write them. Beside real numbers, quotes are deliberate."""
    quoted, waiting = None, [data]
    while waiting:
        if type(value := waiting.pop()) in (int, float):
            return data
        if isinstance(value, list | dict):
            waiting += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and NUMBER.fullmatch(value):
            quoted = value
    if quoted is not None:
        message = '%s: warning: every number, such as "%.40s", is in quotes, and so is read as text'
        logging.getLogger("loopwright").warning(message, file, quoted)
    return data


def parse_json(text: str, source: str, lines_before: int = 0) -> Any:
    """The value of JSON `text`, which starts after `lines_before` lines of `source`."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                where = source if "\n" in text.strip() else f"{source}:{lines_before + 1}"
                raise UsageError(f"{where}: an object has the key {key!r} twice: keep one")
            found[key] = value
        return found

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        place = f"{source}:{lines_before + error.lineno}:{error.colno}"
        cure = next((f". {cure}" for slip, cure in _SLIPS if re.search(slip, _marked(error))), "")
        raise UsageError(f"{place}: this is not valid JSON: {error.msg}{cure}") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{source}: this JSON is nested too deeply, or holds too long a number") from None


def _marked(error: json.JSONDecodeError) -> str:
    return f"{error.doc[max(error.pos - 80, 0) : error.pos]}\0{error.doc[error.pos : error.pos + 80]}"
