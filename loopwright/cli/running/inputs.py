"""Values given on the command line."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from loopwright.core.base.errors import UsageError
from loopwright.core.base.media import Media, is_media
from loopwright.core.values.copying import MISSING
from loopwright.declarative.data.read import parse_json, read_data
from loopwright.declarative.data.text import decode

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


def input_from(text: str | None, json_text: str | None, file: Path | None, decimal: Any = None) -> Any:
    """The run's input, or `MISSING` for the workflow's default."""
    if sum(option is not None for option in (text, json_text, file)) > 1:
        raise UsageError("give only one of --input, --input-json and --input-file")
    if json_text is not None:
        return parse_json(json_text, "--input-json")
    if file is not None:
        return _piped() if str(file) == "-" else read_data(file, decimal=decimal)
    return MISSING if text is None else text


def _piped() -> str | Media:
    data = sys.stdin.buffer.read()
    return Media(data) if is_media(data) else decode(data, "stdin")
