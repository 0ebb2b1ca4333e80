"""Digests of a function's syntax, and the values that it refers to, stable across Python versions."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import hashlib
import inspect
import linecache
import re
import types
import warnings
from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from loopwright.core.base.media import Media

Memoized: Any = type(functools.cache(len))
_DATA: tuple[type, ...] = (int, float, str, bytes, tuple, frozenset, dict, list, set)
_DATA += (re.Pattern, PurePath, enum.Enum, Decimal, date, timedelta, Media)
_OF_A_CONSTANT = ("co_code", "co_consts", "co_names", "co_varnames")
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def syntax_digest(code: types.CodeType) -> str | None:
    """A digest of the syntax that `code` was compiled from, or None if its file is gone or has been edited since."""
    return _syntax_digest(code, code.co_filename)  # code from two files may be equal


@functools.lru_cache(maxsize=1024)
def _syntax_digest(code: types.CodeType, file: str) -> str | None:
    linecache.checkcache(file)
    codes, functions = _parsed("".join(linecache.getlines(file)))
    if code not in codes:
        return None
    found = [node for node in functions if _is_source_of(node, code)]
    if not found:
        return None
    node = max(found, key=lambda node: (node.lineno, node.col_offset))  # the innermost of nested lambdas
    parameters = inspect.getargs(code), code.co_posonlyargcount, code.co_kwonlyargcount
    syntax = type(node).__name__, tuple(parameters[0]), parameters[1:], _tree(node.body)
    return hashlib.blake2b(ascii(syntax).encode(), digest_size=16).hexdigest()


@functools.lru_cache(maxsize=8)
def _parsed(source: str) -> tuple[set[types.CodeType], list[_Function]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # importing the file has shown them
            tree = ast.parse(source)
            module = compile(tree, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return set(), []
    return set(nested_code(module)), [node for node in ast.walk(tree) if isinstance(node, _Function)]


def _is_source_of(node: _Function, code: types.CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        return (node.name, [*node.decorator_list, node][0].lineno) == (code.co_name, code.co_firstlineno)
    if (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    # A line may hold several lambdas.
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    whole = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    spans: set[Any] = {((line, left), (last, right)) for line, last, left, right in code.co_positions() if right}
    spans.discard(whole)  # some Pythons place the return there
    if not spans:  # Python 3.12 gives a constant's return no source position
        twin = list(nested_code(compile(ast.Expression(node), "", "eval")))[1]
        return all(repr(getattr(twin, part)) == repr(getattr(code, part)) for part in _OF_A_CONSTANT)
    return all(start <= first and last <= end for first, last in spans)


def _tree(node: Any) -> Any:
    """The syntax tree without what newer Pythons add to it: empty fields, and empty pieces of f-strings."""
    if isinstance(node, ast.Constant):
        return hex(node.value) if type(node.value) is int else (node.value,)
    if isinstance(node, ast.JoinedStr):
        return "f", _tree([part for part in node.values if not (isinstance(part, ast.Constant) and part.value == "")])
    if isinstance(node, ast.AST):
        return type(node).__name__, [(name, _tree(part)) for name, part in ast.iter_fields(node) if part]
    return [_tree(item) for item in node] if isinstance(node, list) else node


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """`code`, and that of the functions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


def globals_of(function: types.FunctionType) -> dict[str, Any]:
    """The data and the same module's functions that a function names."""
    names = {name for code in nested_code(function.__code__) for name in code.co_names}
    values = {name: function.__globals__.get(name) for name in sorted(names)}
    return {name: value for name, value in values.items() if _is_data(value) or _is_helper(value, function)}


def held_by(cell: types.CellType) -> tuple[Any, ...]:
    """What a closure's cell holds: one value, or none if it is not filled yet."""
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def _is_data(value: Any) -> bool:
    return isinstance(value, _DATA) or dataclasses.is_dataclass(type(value))


def _is_helper(value: Any, function: types.FunctionType) -> bool:
    inner = inspect.unwrap(value) if isinstance(value, types.FunctionType | Memoized) else None
    return isinstance(inner, types.FunctionType) and inner.__globals__ is function.__globals__
