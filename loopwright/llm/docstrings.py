"""Sharing a docstring out between a tool's description and its schema, so that the model gets all of it."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

_HEADING = r"(?:Args|Arguments|Parameters|Params)"
_EMPTY_SECTION = re.compile(
    rf"^{_HEADING}:[ \t]*(?:\n+(?=\S)|\s*\Z)|^{_HEADING}\n-+[ \t]*(?:\n+(?=.+\n---)|\s*\Z)", re.MULTILINE
)


def docstring_of(function: Callable[..., Any]) -> str:
    """A function's docstring. An object that is called has its class's, and that of its `__call__`."""
    if isinstance(function, functools.partial):
        return docstring_of(function.func)
    method = None if inspect.isroutine(function) else type(function).__call__
    texts = inspect.getdoc(function), inspect.isfunction(method) and inspect.cleandoc(method.__doc__ or "")
    return "\n\n".join(text for text in texts if text)


def move_notes(docstring: str, properties: dict[str, Any]) -> str:
    """Describe the schema's `properties` from the docstring, and return the rest of it.

    A parser drops what it does not know. So it only finds the notes, and each is then cut from the text as written.
    """
    from docstring_parser import ParseError, parse

    try:
        notes = parse(docstring).params
    except (ParseError, ValueError, IndexError):
        return docstring
    for note in notes:
        schema = properties.get(note.arg_name)
        if schema is None or not note.description or "description" in schema:
            continue
        properties[note.arg_name] = dict(sorted({**schema, "description": note.description}.items()))
        # A type in the docstring may say what the hint does not: that of a parameter with none, or a set of choices.
        if not note.type_name or (schema.keys() - {"default"} and not re.search("[{'\"]", note.type_name)):
            docstring = _without(docstring, note.arg_name, note.description)
    return re.sub(r"\n{3,}", "\n\n", _EMPTY_SECTION.sub("", docstring)).strip()


def _without(docstring: str, name: str, note: str) -> str:
    name, words = re.escape(name), r"\s+".join(map(re.escape, note.split()))
    google, tagged, numpy = rf"{name} *(?:\(.*\))? *:", rf"[:@]\w+ (?:[^:\n]+ )?{name} *:", rf"{name}(?: *:.*)?\n"
    return re.sub(rf"(?m)^[ \t]*(?:{google}|{tagged}|{numpy})\s*{words}[ \t]*(?:\n|\Z)", "", docstring, count=1)
