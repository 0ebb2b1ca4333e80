"""The wording of mistakes: pydantic's errors, and unknown keys and types."""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from loopwright.core.base.errors import hint, nearest
from loopwright.core.definitions.definition import Definition
from loopwright.declarative.diagnostics.syntax_hints import CURLY_QUOTES, SPECIAL_SPACE
from loopwright.declarative.includes import DEFAULTS, FILE_KEYS
from loopwright.declarative.settings import VARIABLE, Unset, with_environment
from loopwright.declarative.yaml.document import Place

_CURLY = re.compile("[\u201c\u201d\u201e\u2018\u2019]")
_OPERATORS = [("&&", "`and`"), (r"\|\|", "`or`"), (r"(?<![<>!=])(=|===)(?!=)", "`==`"), ("!(?!=)", "`not`")]


def folded(name: str) -> str:
    """A type's name without what people vary: its case and separators."""
    return re.sub(r"[-_ ]", "", name).lower()


def report_errors(place: Place, failure: ValidationError, skip: Collection[Any] = ()) -> None:
    """Note each error at the place that it is about, but for those under the keys in `skip`."""
    for error in failure.errors():
        if error["loc"] and error["loc"][0] in skip:
            continue
        inner = place
        for part in error["loc"]:  # a shorthand adds parts that the file does not have
            entries = inner.entries()
            inner = next((entries[key] for key in entries if part in (key, str(key))), inner)
        inner.report(_without_secrets(_explain(inner.value, error), inner.value))


def report_clash(place: Place, failure: ValidationError, make: Callable[[Any], Any], fields: dict[str, Any]) -> None:
    """Note a broken rule between keys at the one to blame: the last key, or item of a list, that it goes away with."""
    message = failure.errors()[0]["msg"]

    def complaint(kept: dict[str, Any]) -> str | None:
        try:
            make(kept)
        except ValidationError as error:
            return error.errors()[0]["msg"]
        return None

    def fails_up_to(key: str, last: int) -> bool:
        return complaint(fields | {key: fields[key][: last + 1]}) == message

    def culprit() -> Place:
        kept, entries = fields, place.entries()
        for key in reversed(fields):
            fewer = {name: value for name, value in kept.items() if name != key}
            if (left := complaint(fewer)) is None:
                return replace(entries[key], node=entries[key].key)
            kept = fewer if left == message else kept
        for key, entry in entries.items():
            items = entry.entries() if isinstance(entry.value, list) and isinstance(fields[key], list) else {}
            if index := bisect.bisect(range(len(items)), False, key=partial(fails_up_to, key)):
                return items[index]
        return place

    replace(culprit(), name="").report(_without_secrets(message.removeprefix("Value error, "), place.value))


def _explain(value: Any, error: ErrorDetails) -> str:
    message = error["msg"].removeprefix("Value error, ")
    if isinstance(value, str) and _CURLY.search(value) and (_CURLY.match(value) or "invalid character" in message):
        return CURLY_QUOTES
    if "'env' is not defined" in message:
        return "`${env.NAME}` is for settings, such as a model's or a toolset's. Here its value would be stored"
    if "not a valid expression" in message and isinstance(value, str):
        return message + next((f". Did you mean {cure}?" for slip, cure in _OPERATORS if re.search(slip, value)), "")
    if error["type"] == "literal_error" and isinstance(value, str):
        return f"{value!r} is not a choice.{hint(value.lower(), error['ctx']['expected'].split(chr(39))[1::2])}"
    if error["type"] == "value_error":
        return message
    if error["type"] == "string_type" and isinstance(value, list | dict):
        return "this should be text. Put it in quotes if it starts with a bracket or has `: ` in it"
    if error["type"] == "too_short" and not value:
        return "this is empty: add an item, or remove it"
    if error["type"] in ("sequence_str", "list_type") or "instance of Sequence" in message:
        return "this should be a list: start each item with `- `, or write [a, b]"
    message = re.sub(r", unable to .*", "", message.replace("Input should", "this should", 1))
    return message if isinstance(value, list | dict) else f"{message}, not {'empty' if value is None else repr(value)}"


def _without_secrets(message: str, written: Any) -> str:
    for variable in VARIABLE.finditer(str(written)):
        try:
            message = message.replace(with_environment(variable[0]) or variable[0], variable[0])
        except Unset:
            continue
    return message


def report_unknown_key(entry: Place, key: Any, owner: str, known: Collection[str], is_top: bool) -> None:
    """Note a key that `owner` does not have."""
    if key in (*DEFAULTS[:-1], *FILE_KEYS):
        advice = " It goes at the top of the file."
    elif str(key)[:1].isspace():
        advice = f" Before it, {SPECIAL_SPACE}."
    elif _CURLY.match(str(key)):
        advice = f" The {CURLY_QUOTES}."
    else:
        advice = hint(str(key).lower(), {*known, *((*DEFAULTS, *FILE_KEYS[1:]) if is_top else ())})
    entry.report_key(f"unknown key {str(key)!r} in `{owner}`.{advice}")


def report_unknown_type(place: Place, types: Mapping[str, type[Definition]]) -> None:
    """Note that a mapping's `type` is missing, or is none of `types`."""
    entries = place.entries()
    if kind := entries.get("type"):
        names = {folded(member.__name__): name for name, member in types.items()}
        advice = hint(names.get(folded(str(kind.value)), str(kind.value).lower()), types)
        advice = f" The {CURLY_QUOTES}." if _CURLY.match(str(kind.value)) else advice
        kind.document.report(kind.node, f"unknown type {kind.value!r}.{advice}")
    elif near := near_miss("type", entries):
        entries[near].report_key(f"unknown key {near!r}. Did you mean 'type'?")
    else:
        place.report(f"this needs a `type`. Choose from: {', '.join(sorted(types))}.")


def near_miss(wanted: str, keys: Collection[Any]) -> str | None:
    """The key that looks like a misspelling of `wanted`."""
    spellings = {key.lower(): key for key in keys if isinstance(key, str)}
    return None if (near := nearest(wanted, spellings)) is None else spellings[near]
