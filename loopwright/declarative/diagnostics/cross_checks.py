"""Checks that no single definition can make: on what reads the state, and on how a function will be called."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from loopwright.core.api.context_parameter import context_keywords
from loopwright.core.base.errors import ExpressionError, hint
from loopwright.core.expressions.evaluate import Expression
from loopwright.core.expressions.templates import expression, template_parts
from loopwright.declarative.yaml.document import Place

_ARGUMENTS = {
    **dict.fromkeys(("until", "while", "test", "condition", "conditions", "adapt"), ("loop",)),
    **dict.fromkeys(("metric", "track", "by", "keep", "answer"), ("loop",)),
    **dict.fromkeys(("merge", "reducers"), ("merged", "value")),
    "select": ("input",),
    "prepare_step": ("step",),
}
"""What the function under each key is called with. Steps and tools check their own."""
_HOOKS = {
    "verify": ("answer",),
    "check_input": ("text",),
    "check_output": ("output",),
    "before_tool": ("name", "arguments"),
    "after_tool": ("name", "result"),
    "on_step": ("turn", "state"),
}
"""The same for those that also get `ctx`, if they have such a parameter."""


def check_signature(key: str, function: Any) -> None:
    """Raise `ValueError` if `function` cannot be called as the built-in key `key` calls it."""
    if (arguments := _ARGUMENTS.get(key) or _HOOKS.get(key)) and inspect.isfunction(function):
        signature, name = inspect.signature(function), function.__name__
        try:
            signature.bind(*arguments, **(context_keywords(function, None, len(arguments)) if key in _HOOKS else {}))
        except TypeError:
            call = f"{name}({', '.join(arguments)})"
            raise ValueError(f"this is called as {call}, but is defined as {name}{signature}") from None


class StateUse:
    """The keys of the state that a workflow reads, and those that it can write."""

    def __init__(self) -> None:
        self.written: set[str] = set()
        self.has_code = False
        self._reads: list[tuple[Place, str]] = []
        self._words: set[str] = set()

    def note(self, place: Place, text: str, *, is_template: bool) -> None:
        """Note what an expression or a template reads."""
        try:
            parts = (template_parts(text) if is_template else [expression(text)]) if "state" in text else ()
        except ExpressionError:
            return  # its definition reports it
        self._words.update(re.findall(r"\w+", text) if parts else ())
        for part in parts:
            if isinstance(part, Expression):
                self._reads += [(place, key) for key in _required_keys(part.tree)]

    def mentions(self, key: str) -> bool:
        """Whether anything that reads the state has the word `key` in it."""
        return key in self._words

    def check(self, given: Iterable[str], code_mentions: Callable[[str], bool]) -> None:
        """Note each read of a key that nothing writes."""
        known = {*self.written, *given}
        names = sorted(known)
        for place, key in self._reads:
            if key in known or (self.has_code and code_mentions(key)):
                continue
            cure = f"{hint(key, names)} Set it with an `output_key`, under `state` at the top, or with --state"
            if self.has_code:
                place.warn(f"nothing writes state.{key}, unless Python code does.{cure}")
            else:
                place.report(f"nothing writes state.{key}.{cure}")


def _required_keys(tree: ast.expr) -> Iterator[str]:
    """The keys read as `state.x` or `state["x"]`, but for those that the expression first looks for."""
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    methods = {call.func for call in calls}
    probes = [node.left for node in nodes if isinstance(node, ast.Compare) and _is_state(node.comparators[0])]
    probes += [c.args[0] for c in calls if c.args and isinstance(c.func, ast.Attribute) and _is_state(c.func.value)]
    optional = {probe.value for probe in probes if isinstance(probe, ast.Constant)}
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Subscript) and _is_state(node.value) and node not in methods:
            key = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None)
            if isinstance(key, str) and key not in optional:
                yield key


def _is_state(node: ast.expr) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr == "state" and getattr(node.value, "id", None) == "loop"
    return getattr(node, "id", None) == "state"
