"""The rule for which parameter of a user's function takes `ctx`."""

from __future__ import annotations

import functools
import inspect
import re
import warnings
from collections.abc import Callable
from typing import Any

from loopwright.core.api.context import Context

_ADK_HINT = (
    "`tool_context` is Google ADK's name, and means nothing here: call the parameter `ctx`, "
    "or give the function to ADK's own agent and pass that to loopwright.as_agent"
)


def is_context(parameter: inspect.Parameter, function: Callable[..., Any] | None = None) -> bool:
    """Whether a parameter is called `ctx` or typed `Context`. A hint in quotes is looked up where `function` is."""
    hint = parameter.annotation
    if isinstance(hint, str):
        first, *rest = re.sub(r"(?s)\[.*\]$", "", hint.strip("'\"")).split(".")  # `Context[Deps]` is `Context`
        if function is not None and first in (names := hint_namespace(function)):
            hint = functools.reduce(lambda owner, name: getattr(owner, name, None), rest, names[first])
        elif [first, *rest] in (["Context"], ["loopwright", "Context"]):  # imported only for type checkers
            hint = Context
    is_of_a_tool = function is None  # a tool's hints come resolved, and a step's second parameter has any name
    if is_of_a_tool and parameter.name == "tool_context" and _may_be_adks(hint):
        warnings.warn(_ADK_HINT, stacklevel=1)  # not an error, since the name is free for other uses
    return parameter.name == "ctx" or hint is Context


def _may_be_adks(hint: Any) -> bool:
    return hint in (inspect.Parameter.empty, Any) or any(word in str(hint) for word in ("ToolContext", "google.adk"))


def context_keywords(function: Callable[..., Any], ctx: Context | None, filled: int) -> dict[str, Any]:
    """The keyword argument that gives `function` its `ctx`, if it takes one besides `filled` positional arguments."""
    parameters = enumerate(inspect.signature(function).parameters.values())
    return {
        p.name: ctx for at, p in parameters if (at >= filled or p.kind is p.KEYWORD_ONLY) and is_context(p, function)
    }


def hint_namespace(function: Callable[..., Any]) -> dict[str, Any]:
    """The names that the type hints of `function` may use."""
    target = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    names = getattr(inspect.unwrap(target if inspect.isroutine(target) else type(target).__call__), "__globals__", {})
    parameters = getattr(target, "__type_params__", ())
    return names | {variable.__name__: variable for variable in parameters} if parameters else names
