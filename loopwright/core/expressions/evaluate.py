"""Expressions: a pure subset of Python over `input`, `output`, `state` and `loop`."""

from __future__ import annotations

import ast
import functools
import json
import math
import operator
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from loopwright.core.base.errors import ExpressionError, hint
from loopwright.core.expressions.limits import STEP, WorkLimit, bounded_range
from loopwright.core.expressions.shortcuts import shortcut

NAMES = ("input", "output", "state", "loop")
CONSTANTS = {"true": True, "false": False, "null": None}
LONGEST = 10_000
"""The most characters in an expression."""


def _as_list(function: Callable[..., Any]) -> Callable[..., list[Any]]:
    return lambda *args: list(function(*args))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (abs, all, any, bool, dict, float, int, len, list, max, min, round, set, sorted, str)},
    **{f.__name__: f for f in (sum, tuple, math.ceil, math.exp, math.floor, math.isnan, math.log, math.sqrt)},
    **{f.__name__: _as_list(f) for f in (enumerate, reversed, zip)},
    "range": bounded_range,
    "from_json": lambda text: json.loads(text),
}
_METHODS_OF = {
    (str, bytes): "capitalize casefold endswith find isalnum isalpha isdigit join lower lstrip partition removeprefix "
    "removesuffix replace rsplit rstrip split splitlines startswith strip title upper",
    (Sequence,): "count index",
    (Mapping,): "get items keys values",
    (): "all any max mean min std sum tolist",
}
METHODS = {name: kinds for kinds, names in _METHODS_OF.items() for name in names.split()}
"""The types that each method may be called on. An empty tuple stands for arrays."""
_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.Slice, ast.Call, ast.keyword),
    *(ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.JoinedStr, ast.FormattedValue),
    *(ast.List, ast.Tuple, ast.Set, ast.Dict, ast.ListComp, ast.DictComp, ast.GeneratorExp, ast.comprehension),
    *(ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)


class Expression:
    """An expression, parsed and checked once."""

    def __init__(self, source: str) -> None:
        self.source = source.strip()
        if len(self.source) > LONGEST:
            raise ExpressionError(f"this expression is over the limit of {LONGEST:,} characters: use a Python function")
        try:
            tree = ast.parse(f"({self.source}\n)" if "\n" in self.source else self.source, mode="eval")
            problem = _find_problem(tree)
            self._shortcut = shortcut(tree.body, NAMES, _member)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            fault = error.msg if isinstance(error, SyntaxError) else "it is too complex"
            raise ExpressionError(f"{self.source!r} is not a valid expression: {fault}") from None
        if problem:
            raise ExpressionError(f"in the expression {self.source!r}: {problem}")
        self.tree = tree.body

    @functools.cached_property
    def reads(self) -> frozenset[str]:
        """The names and attributes in it."""
        nodes = [node for node in ast.walk(self.tree) if isinstance(node, ast.Name | ast.Attribute)]
        return frozenset(node.id if isinstance(node, ast.Name) else node.attr for node in nodes)

    def __call__(self, names: Mapping[str, Any]) -> Any:
        """Evaluate it. The result may share parts with `names`."""
        try:
            if self._shortcut is not None:
                return self._shortcut(names)
            return _evaluator().evaluate(self.source, self.tree, names)
        except Exception as error:
            problem = f"there is no key {error}" if type(error) is KeyError else error
            raise ExpressionError(f"cannot evaluate {self.source!r}: {problem}") from error


def _find_problem(tree: ast.Expression) -> str | None:
    nodes = list(ast.walk(tree))
    known = {*NAMES, *CONSTANTS, *FUNCTIONS}
    known |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for node in nodes:
        if not isinstance(node, _SYNTAX):
            return f"{type(node).__name__} is not part of the expression language; use a Python function"
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            return f"{node.attr!r} is private; read a key of that name as [{node.attr!r}]"
        if isinstance(node, ast.keyword) and node.arg in (None, "out"):
            return "`**` and `out=` are not allowed in a call"
        if isinstance(node, ast.FormattedValue) and node.conversion != -1:
            return "`!r`, `!s` and `=` are not supported in an f-string"
        if isinstance(node, ast.Call):
            if isinstance(node.func, ast.Attribute):
                if node.func.attr not in METHODS:
                    return f"the method {node.func.attr!r} cannot be called.{hint(node.func.attr, METHODS)}"
            elif (name := ast.unparse(node.func)) not in FUNCTIONS:
                return f"the function {name!r} cannot be called.{hint(name, FUNCTIONS)}"
        if isinstance(node, ast.Name) and node.id not in known:
            return f"{node.id!r} is not defined. Start from {', '.join(NAMES)} (as in output.{node.id}), or quote text"
    return None


def _member(owner: Any, name: str) -> Any:
    """`owner.name`: a key, else an attribute that is data."""
    if type(owner) is dict or isinstance(owner, Mapping):
        if name in owner:
            return owner[name]
        raise LookupError(f"there is no key {name!r}.{hint(name, [str(key) for key in owner])}")
    if owner is None:
        raise LookupError(f"{name!r} is read from None: that value does not exist yet")
    value = getattr(owner, name)
    if callable(value):
        raise LookupError(f"{name!r} is a method of a {type(owner).__name__}, not a value")
    if isinstance(value, types.ModuleType | types.FrameType):
        raise LookupError(f"{name!r} is a {type(value).__name__}, not data")
    return value


def _method(owner: Any, name: str) -> Any:
    """A listed method of plain data. Another object's method of that name, such as a path's `replace`, is not pure."""
    kinds = METHODS[name]
    if not (isinstance(owner, kinds) if kinds else hasattr(owner, "__array__")):
        raise TypeError(f"{name!r} cannot be called on {'None' if owner is None else f'a {type(owner).__name__}'}")
    return getattr(owner, name)


def _only_reads(node: ast.expr) -> bool:
    """Whether `node` names data that exists, such as `state.rows`, and makes none."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Name)


_threads = threading.local()


def _evaluator() -> Any:
    # An evaluator holds the names while it works, so each thread needs its own.
    if not hasattr(_threads, "evaluator"):
        _threads.evaluator = _evaluator_class()(functions=dict(FUNCTIONS))
    return _threads.evaluator


@functools.cache
def _evaluator_class() -> Any:
    import simpleeval

    class Evaluator(simpleeval.EvalWithCompoundTypes):  # type: ignore[misc]
        def evaluate(self, source: str, tree: ast.expr, names: Mapping[str, Any]) -> Any:
            self.names = {**CONSTANTS, **names}
            self.expr, self._max_count, self.meter = source, -math.inf, WorkLimit()
            try:
                return self._eval(tree)
            finally:
                self.names = {}

        def _eval(self, node: ast.AST) -> Any:
            """With no walk over the value: an expression can call only listed names, never what it finds in data."""
            if not self.meter.repeating:
                return self.nodes[type(node)](node)
            self.meter.spend(STEP)
            value = self.nodes[type(node)](node)
            return self.meter.earning(value) if node is self.data_read else value

        def _eval_comprehension(self, node: ast.ListComp) -> Any:
            if not self.meter.repeating:
                source = node.generators[0].iter
                self.data_read = source if _only_reads(source) else None
            self.meter.repeating += 1
            made = super()._eval_comprehension(node)
            self.meter.repeating -= 1
            self.meter.weigh(made)
            return made

        def _eval_subscript(self, node: ast.Subscript) -> Any:
            part = super()._eval_subscript(node)
            if self.meter.repeating and isinstance(node.slice, ast.Slice):
                self.meter.weigh(part)
            return part

        def _eval_formattedvalue(self, node: ast.FormattedValue) -> Any:
            value, spec = self._eval(node.value), self._eval(node.format_spec) if node.format_spec else ""
            self.meter.widths(spec)
            self.meter.weigh(value, self.meter.repeating)
            return format(value, spec) if spec else value

        def _eval_attribute(self, node: ast.Attribute) -> Any:
            return _member(self._eval(node.value), node.attr)

        def _eval_joinedstr(self, node: ast.JoinedStr) -> str:
            return "".join([str(self._eval(part)) for part in node.values])

        def _eval_call(self, node: ast.Call) -> Any:
            if isinstance(node.func, ast.Attribute):
                owner, name = self._eval(node.func.value), node.func.attr
                function = _method(owner, name)
            else:
                owner, name = None, node.func.id  # type: ignore[attr-defined]
                function = FUNCTIONS[name]
            keywords = {str(keyword.arg): self._eval(keyword.value) for keyword in node.keywords}
            if callable(key := keywords.get("key")) and key not in FUNCTIONS.values():
                raise TypeError("`key=` takes only a listed function")
            arguments = [self._eval(argument) for argument in node.args]
            self.meter.call(name, owner, arguments, keywords)
            result = function(*arguments, **keywords)
            is_view = isinstance(node.func, ast.Attribute) and node.func.attr in ("items", "keys", "values")
            return list(result) if is_view else result

    # simpleeval's own limits refuse ordinary work: joining two long documents, scaling an array, squaring 1e7.
    plain = {ast.Add: operator.add, ast.Mult: operator.mul, ast.MatMult: operator.matmul, ast.Pow: operator.pow}
    operators = {
        kind: function if issubclass(kind, ast.unaryop) else _metered(kind.__name__, function)
        for kind, function in (simpleeval.DEFAULT_OPERATORS | plain).items()
    }
    return functools.partial(Evaluator, operators=operators)


def _metered(name: str, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    can_grow = name in ("Mult", "Pow", "LShift", "Mod", "In", "NotIn")

    def apply(left: Any, right: Any) -> Any:
        meter = _threads.evaluator.meter
        if can_grow or meter.repeating:
            meter.operation(name, left, right)
        return function(left, right)

    return apply
