"""Warnings about what is valid YAML, and yet seldom what its writer meant. `!!str` before a text vouches for it."""

from __future__ import annotations

import ast
import builtins
import os
import re
from collections.abc import Collection
from typing import Any

import yaml

from loopwright.core.base.errors import nearest
from loopwright.core.expressions.templates import expression
from loopwright.declarative.settings import VARIABLE
from loopwright.declarative.yaml.document import Place

NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_READ = r"(?:input|output|state|loop)(?:\.\w{1,99}|\[[^\]]{0,99}\]){0,9}"
_OTHER_TEMPLATE = re.compile(rf"(?<![${{])(?:\{{\{{? *({_READ}) *\}}|\$({_READ})\b)")
_FILE_NAME = re.compile(r"[\w./-]+\.\w+")
_VOUCH = "or write !!str before it to keep it as it is"


def doubt_spelling(place: Place) -> None:
    """Warn where YAML's rules drop or change a part of what was typed."""
    for entry in place.entries().values():
        doubt_spelling(entry)
    if not isinstance(place.node, yaml.ScalarNode) or place.node.style or "!!str" in place.written:
        return
    if isinstance(place.value, str):
        comment = place.rest_of_line.strip()
        is_prose = " " in place.value and re.match(r"#[^\s#]", comment)
        if is_prose or re.match(r"#(\d|.*\$\{)", comment):
            place.warn("` #` starts a comment, so the text ends before it. Quote the text, or use a `|` block")
        if re.search(r"\n *- ", place.written):
            place.warn("the `- ` line below is joined to this text. Indent it like this item, or use a `|` block")
    elif re.fullmatch(r"0\d+", place.written):
        place.warn(f"{place.written} is the number {place.value}. Put a code in quotes, or drop the leading zero")


def doubt_data(place: Place) -> None:
    """Warn of what free data takes literally. Nothing there says what was meant, and `"3" * 2` raises no error."""
    value = place.value
    if isinstance(value, dict) and list(value) == ["include"] and _is_file(place, value["include"]):
        place.warn("here `include` is an ordinary key, and reads no file. Use --input-file, or read it in a step")
    for entry in place.entries().values():
        doubt_data(entry)
    if isinstance(value, str) and NUMBER.fullmatch(value):
        _doubt(place, f"in quotes, {value} is text. Drop them for a number")
    elif isinstance(value, str) and (variable := VARIABLE.search(value)):
        _doubt(place, f"{variable[0]} is not filled in here, since runs store this. Read it in a step")
    else:
        doubt_text(place)


def doubt_text(place: Place) -> None:
    """Warn of `${…}` in a text that is no template."""
    if isinstance(place.value, str) and (found := re.search(r"(?<!\$)\$\{(?!\s*env\.)([^{}]*)\}", place.value)):
        cure = f"For a setting from the environment, write ${{env.{found[1]}}}" if found[1].isupper() else "Remove it"
        _doubt(place, f"{found[0]} is not filled in here. {cure}")


def doubt_template(place: Place) -> None:
    """Warn of a template that is sent as it stands, where a value was probably wanted."""
    text = place.value
    if "${" in text:
        return
    if found := _OTHER_TEMPLATE.search(text):
        _doubt(place, f"only `${{…}}` is filled in. Write ${{{found[1] or found[2]}}}")
    elif re.fullmatch(_READ, text):
        _doubt(place, f"this is the text {text!r}. For the value, write ${{{text}}}")
    elif place.name in ("prompt", "instructions", "question") and _is_file(place, text):
        _doubt(place, f"this is the text {text!r}. For the file's content, write {{include: {text}}}")


def doubt_error_name(place: Place, name: str) -> None:
    """Warn of an entry of a retry's `on` that is nearly the name of one of Python's exceptions."""
    known = [each for each, kind in vars(builtins).items() if isinstance(kind, type) and issubclass(kind, Exception)]
    if name not in known and (near := nearest(name, known, 0.9)):
        _doubt(place, f"Python has no exception {name!r}. Write {near}")


def doubt_given_key(state: Place, key: str) -> None:
    """Warn of a key that a run is given, and that is nearly one of the file's `state`, whose default then stays."""
    entries = state.entries()
    if key not in entries and (near := nearest(key, map(str, entries), 0.75)):
        state.warn(f"the run is given state.{key}, which nothing seems to read. Did you mean {near!r}?")


def doubt_cases(place: Place, select: Any, cases: Collection[Any]) -> None:
    """Warn of a branch that tests something, and has a case for neither outcome."""
    is_test = isinstance(select, str) and isinstance(expression(select).tree, ast.Compare)
    if is_test and {True, False, "true", "false"}.isdisjoint(cases):
        place.warn("`select` gives true or false, so none of these cases can run. Name them `true` and `false`")


def _doubt(place: Place, message: str) -> None:
    if "!!str" not in place.written:
        place.warn(f"{message}, {_VOUCH}")


def _is_file(place: Place, name: Any) -> bool:
    return isinstance(name, str) and bool(_FILE_NAME.fullmatch(name)) and os.path.isfile(place.folder / name)
