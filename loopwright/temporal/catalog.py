"""A definition's parts, numbered alike in every process that loads it, so that one can name a part to another."""

from __future__ import annotations

import functools
import hashlib
import inspect
import os
import re
import sys
from collections.abc import AsyncIterable, Mapping
from typing import Any

from loopwright.core.api.agent import BaseAgent, source_of
from loopwright.core.base.added_fields import unused_fields
from loopwright.core.base.errors import UnstorableValue, UsageError, WorkflowChanged
from loopwright.core.base.model import Model, is_pydantic_ai_model
from loopwright.core.definitions.added_members import is_added_option
from loopwright.core.definitions.definition import Definition
from loopwright.core.definitions.fields import is_async
from loopwright.core.definitions.over import ReadOnce
from loopwright.core.execution import detached
from loopwright.core.execution.call import Call
from loopwright.core.execution.run import logger
from loopwright.core.values.fingerprint import fingerprint
from loopwright.guards import Resources
from loopwright.interop.foreign import is_foreign
from loopwright.llm import LlmAgent, hooks
from loopwright.llm.tools import Tool
from loopwright.llm.toolset import Toolset
from loopwright.models.call import Ask, ModelLeaf, model_call
from loopwright.temporal.payloads import Values
from loopwright.tools.base import BuiltInToolset
from loopwright.workflows.function import FunctionAgent

_OWN_MODULES = ("dispatch", "hooks", "memory", "toolbox", "turn_taking")
"""The modules of `loopwright.llm` whose functions travel by name. A message can name no other code."""
_MODULE = re.compile(r'(\["(?:dataclass|enum|flag|model|namedtuple)", ?")[^":]*:')
"""The module in a stored class's name, which differs between ways to start a program."""


class Catalog:
    """Building one refuses a definition that cannot run on Temporal."""

    def __init__(self, agent: BaseAgent) -> None:
        self.agent = agent
        self.source = source_of(agent)
        self.values = Values(self.source.modules)
        self._index(format_1=True)
        self._format_1_digests = self.digests
        self._index(format_1=False)
        self.digest = _digest(self.digests)
        self.known_digests = self.digest, _digest(self._format_1_digests)
        """A step that the first release scheduled has the second."""

    def _index(self, *, format_1: bool) -> None:
        agent, self._is_format_1 = self.agent, format_1
        self.digests: dict[str, str] = {}
        """Of each agent's own fields, by its path."""
        self._parts: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._offered: dict[tuple[int, str], int] = {}
        """The numbers of toolsets' tools, by their agent's id and their name."""
        self._enter(agent, "")
        self.digests[agent.name] += _digest(self._enter([self.source.model, self.source.override_model], ""))

    def require_same(self, digests: Mapping[str, str]) -> None:
        """Raise `WorkflowChanged` unless a run's definition is this one."""
        for path in reversed({**digests, **self.digests}):
            if digests.get(path) not in (self.digests.get(path), self._format_1_digests.get(path)):
                raise different_definition(f"at {path}")

    def _enter(self, part: Any, path: str) -> Any:
        """Number `part` and all inside it. Return what tells it from another, as far as that is the same everywhere."""
        if isinstance(part, Definition | Model) or callable(part) or is_pydantic_ai_model(part):
            self._numbers.setdefault(id(part), len(self._parts))
            self._parts.append(part)
        if isinstance(part, Definition):
            return self._enter_definition(part, path)
        if type(part) in (list, tuple):
            return [self._enter(item, path) for item in part]
        if type(part) is dict:
            return [(self._enter(key, path), self._enter(item, path)) for key, item in part.items()]
        if isinstance(part, functools.partial):
            return self._enter([part.func, part.args, part.keywords], path)
        if isinstance(part, Model):
            return part.provider, part.name
        if is_pydantic_ai_model(part):
            return part.system, part.model_name
        if part is None or isinstance(part, str | bytes | int | float | range):
            return repr(part) if self._is_format_1 else ascii(part)
        if isinstance(part, os.PathLike):
            return "a path"  # each machine has its own
        if inspect.isroutine(part):
            return _source(part)
        kind = _source(type(part)) if callable(part) and not isinstance(part, type) else type(part).__qualname__
        try:
            encoded = self.values.encode(part)
        except UnstorableValue:
            return kind, getattr(part, "__qualname__", "")
        return kind, _MODULE.sub(r"\1", encoded) if self._is_format_1 else fingerprint(part, ordered=True)

    def _enter_definition(self, part: Definition, path: str) -> Any:
        if isinstance(part, BaseAgent):
            path = f"{path}/{part.name}" if path else part.name
            self.digests[path] = ""
        if problem := _unfit(part):
            raise UsageError(f"{path} cannot run on Temporal: {problem}")
        kind = type(part)
        code = part.type if kind.__module__.startswith("loopwright.") else _source(kind)
        unused = [name for base in kind.__mro__ for name in unused_fields(part, base)]
        if isinstance(part, FunctionAgent) and is_added_option(part, "process"):
            unused.append("process")  # it changes where the step runs, and nothing that a history holds
        content = (
            code,
            [(name, self._enter(getattr(part, name), path)) for name in kind.model_fields if name not in unused],
        )
        for toolset in part.tools if isinstance(part, LlmAgent) else ():
            for tool in toolset.tools() if isinstance(toolset, Toolset) else ():
                self._offered[id(part), tool.name] = len(self._parts)
                self._enter(tool, path)
        if not isinstance(part, BaseAgent):
            return content
        self.digests[path] = _digest(content)
        return part.name

    def refer(self, value: Any, ctx: Call) -> list[Any]:
        """A leaf or its input as storable data. `ctx` is the leaf's."""
        if id(value) in self._numbers:
            return ["part", self._numbers[id(value)]]
        if isinstance(value, Ask) and isinstance(value.choice, list | tuple):
            models = ["models", *(self.refer(model, ctx) for model in value.choice)]
            return ["ask", models, value.request, self.refer(value.check, ctx)]
        if isinstance(value, Ask):
            return ["ask", self.refer(value.choice, ctx), value.request, self.refer(value.check, ctx)]
        if isinstance(value, ModelLeaf):
            return ["model_call"]
        if hooks.is_leaf(value):
            return ["hook", value.name]
        if isinstance(value, functools.partial):
            return ["partial", *(self.refer(each, ctx) for each in (value.func, *value.args))]
        if inspect.ismethod(value) and id(value.__self__) in self._numbers and value.__name__ in _CHECKS:
            return ["check", self._numbers[id(value.__self__)], value.__name__]
        if is_own(value):
            return ["own", value.__module__.rpartition(".")[2], value.__name__]
        if isinstance(value, Tool) and is_own(value.call):
            return ["own_tool", self.refer(value.call, ctx), value.parameters]
        if isinstance(value, BaseAgent):
            return ["part", self._offered_number(value, ctx)]
        return ["value", value]

    def _offered_number(self, leaf: BaseAgent, ctx: Call) -> int:
        for call in detached.lineage(ctx):
            if isinstance(leaf, Tool) and (key := (id(detached.agent_of(call)), leaf.name)) in self._offered:
                return self._offered[key]
        raise UsageError(f"no worker can find {leaf.name}: declare it as a field of the composite that calls it")

    def find(self, reference: list[Any]) -> Any:
        """What `refer` was given, as this process has it."""
        match reference:
            case ["part", number]:
                return self._parts[number]
            case ["ask", model, request, check]:
                return Ask(self.find(model), request, self.find(check))
            case ["models", *models]:
                return tuple(map(self.find, models))
            case ["model_call"]:
                return _MODEL_CALL
            case ["hook", name]:
                return hooks.leaf_named(name)
            case ["partial", function, *arguments]:
                return functools.partial(self.find(function), *map(self.find, arguments))
            case ["check", number, name] if name in _CHECKS:
                return getattr(self._parts[number], name)
            case ["own", module, name] if module in _OWN_MODULES:
                if is_own(function := getattr(sys.modules[f"loopwright.llm.{module}"], name, None)):
                    return function
            case ["own_tool", call, parameters]:
                return Tool(self.find(call), parameters=parameters)
            case ["value", value]:
                return value
        raise different_definition("in its version of Loopwright")


_CHECKS = ("_read_reply", "_read")
_MODEL_CALL = model_call()


def is_own(function: Any) -> bool:
    """Whether `function` is one of those that the tool loop is made of."""
    module = function.__module__.removeprefix("loopwright.llm.") if inspect.isfunction(function) else None
    return module in _OWN_MODULES and function.__module__ != module and "<" not in function.__qualname__


def different_definition(where: str) -> WorkflowChanged:
    """A worker's refusal. It is logged too, since the client cannot tell which worker it came from."""
    logger.warning("this worker refused a run, because its definition differs from the run's %s", where)
    return WorkflowChanged(
        f"a worker refused the run, because its definition differs from the run's {where}. Give the client and every "
        "worker on the task queue the same files, then resume the run"
    )


def _unfit(part: Definition) -> str | None:
    if is_foreign(part):
        return "it comes from `as_agent`, and a budget could not stop it on a worker. Run it locally, with a store"
    if isinstance(part, Resources):
        return "the guard `resources` measures one process. Remove it, and limit the workers themselves"
    if isinstance(part, Toolset) and type(part).open not in (Toolset.open, BuiltInToolset.open):
        return (
            f"the toolset `{part.type}` opens something on one machine, and each call may go to another. "
            "Give the agent plain functions as tools"
        )
    if isinstance(part, LlmAgent) and part.prepare_step is not None and is_async(part.prepare_step):
        return "`prepare_step` runs in workflow code, which cannot wait for anything. Make it a plain function"
    if isinstance(part, BaseAgent) and isinstance(getattr(part, "over", None), ReadOnce | AsyncIterable):
        return "`over` is an iterator, which a replay cannot read again. Give a function that returns a new one"
    return None


def _source(code: Any) -> tuple[str, str]:
    """Not its bytecode or its module, which differ between Python versions and between ways to start a program."""
    try:
        return code.__qualname__, inspect.getsource(code)
    except (OSError, TypeError):
        return code.__qualname__, ""


def _digest(content: Any) -> str:
    return hashlib.blake2b(ascii(content).encode(), digest_size=8).hexdigest()
