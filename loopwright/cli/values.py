"""Values given on the command line."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from loopwright.core.errors import UsageError
from loopwright.core.values import MISSING
from loopwright.declarative.document import Document, decode, read_text

YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def json_or_text(text: str) -> Any:
    """`text` as JSON if it is that, and otherwise as it is."""
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        return text


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def answer_to(kind: str, text: str) -> Any:
    """The answer that `text` gives to a question of this kind. A `HumanAgent` reads text as its `output_type`."""
    return text if kind == "question" else YES_OR_NO.get(text.strip().lower(), json_or_text(text))


def pairs(option: str, form: str, given: Iterable[str] | None) -> dict[str, str]:
    """The `KEY=VALUE` pairs of a repeated option."""
    found: dict[str, str] = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise UsageError(f"{option} takes {form}, not {pair!r}")
        if key in found:
            raise UsageError(f"{option} gives {key!r} twice: keep one")
        found[key] = value
    return found


def state_from(given: Iterable[str] | None) -> dict[str, Any]:
    """The state that `--state` gives."""
    return {key: json_or_text(text) for key, text in pairs("--state", "KEY=VALUE", given).items()}


def input_from(text: str | None, json_text: str | None, file: Path | None) -> Any:
    """The run's input, or `MISSING` for the workflow's default."""
    if sum(option is not None for option in (text, json_text, file)) > 1:
        raise UsageError("give only one of --input, --input-json and --input-file")
    if json_text is not None:
        return _json(json_text, "--input-json")
    if file is not None:
        return _read(file)
    return MISSING if text is None else text


def _read(file: Path) -> Any:
    if str(file) == "-":
        return decode(sys.stdin.buffer.read(), "stdin")
    match file.suffix.lower():
        case ".json":
            return _json(read_text(file), str(file))
        case ".jsonl" | ".ndjson":
            lines = enumerate(read_text(file).split("\n"))
            return [_json(line, str(file), before) for before, line in lines if line.strip()]
        case ".yaml" | ".yml":
            document = Document(file)
            document.check()
            return document.data
    return read_text(file)


def _json(text: str, source: str, lines_before: int = 0) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{source}:{lines_before + error.lineno}:{error.colno}"
        raise UsageError(f"{place}: this is not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{source}: this JSON is nested too deeply, or holds too long a number") from None
