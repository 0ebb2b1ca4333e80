"""Closures for the commonest expressions, such as `state.count >= 3`, which cost a fraction of an evaluator's walk.

They cover only what can do no more work than its own length, and so needs no limit.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

Shortcut = Callable[[Mapping[str, Any]], Any]

_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def shortcut(node: ast.expr, variables: Collection[str], member: Callable[[Any, str], Any]) -> Shortcut | None:
    """`node` as a function of the `variables`, or None if it is more than members, constants and a comparison."""
    match node:
        case ast.Constant(value):
            return lambda names: value
        case ast.Name(name) if name in variables:
            return operator.itemgetter(name)
        case ast.Attribute(inner, name) if owner := shortcut(inner, variables, member):
            return lambda names: member(owner(names), name)
        case ast.Compare(first, [kind], [second]) if compare := _COMPARISONS.get(type(kind)):
            if (left := shortcut(first, variables, member)) and (right := shortcut(second, variables, member)):
                return lambda names: compare(left(names), right(names))
    return None
