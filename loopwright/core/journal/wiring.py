"""A workflow's wiring: all that makes data between its leaves, and so is applied to old records by a replay.

A mapping is stored as its expressions, so that a replay can work out what it gave. Code is stored as a digest, which
says only when to compare the results that it left as evidence.
"""

from __future__ import annotations

import dis
import functools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from loopwright.core.definitions.definition import Definition
from loopwright.core.expressions.templates import Names, render
from loopwright.core.journal.addresses import APPROVAL
from loopwright.core.journal.shape_check import walk
from loopwright.core.journal.store import Record
from loopwright.core.strategies.condition import parts_of
from loopwright.core.values.code_digest import Memoized, globals_of, held_by, nested_code, syntax_digest
from loopwright.core.values.copying import ATOMS, MISSING, same
from loopwright.core.values.fingerprint import fingerprint
from loopwright.core.values.quick_digest import quick_digest

Wires = dict[str, Any]
"""One agent's, by option. `code` is that of its accumulator, its reducers or its own class, which has `fields`."""
MAPPINGS = ("input_mapping", "output_mapping")
CODE = ("code", "fields")
GATE = "needs_approval"
_MOST_PARTS = 2000
_known: WeakKeyDictionary[Any, Wires] = WeakKeyDictionary()
"""By plan. They are taken once, before running can change what the code refers to."""


def wired_agents(root: Any) -> Iterator[tuple[str, Any]]:
    """Every agent with its key: its path, and a `/` after that if it runs under its parent's name."""
    for path, agent, is_named in walk(root):
        yield path if is_named else f"{path}/", agent
        if agent.type == "agent_tool":
            yield f"{path}/", vars(agent)["agent"]


def wiring(root: Any) -> dict[str, Wires]:
    """What a stored run keeps."""
    return {key: wires for key, agent in wired_agents(root) if (wires := _wires(agent))}


def rewired(old: dict[str, Wires], new: dict[str, Wires]) -> dict[str, list[str]]:
    """By key, the options that differ."""
    changes = {}
    for key in {**old, **new}:
        was, now = old.get(key, {}), new.get(key, {})
        if options := [name for name in {**was, **now} if _differs(name, was.get(name), now.get(name))]:
            changes[key] = options
    return changes


def lost_gates(root: Any, records: Iterable[Record]) -> dict[str, list[str]]:
    """`rewired` for a run that has no wiring, whose records still show which agents asked for approval."""
    asked = {record.agent for record in records if record.address.endswith(APPROVAL)}
    asked -= {key.rstrip("/") for key, agent in wired_agents(root) if agent.needs_approval}
    return {key: [GATE] for key, _ in wired_agents(root) if key.rstrip("/") in asked}


def _differs(option: str, was: Any, now: Any) -> bool:
    if option == GATE:  # adding one makes no other data
        return now is None
    if option not in CODE or was is None or now is None:
        return bool(was != now)
    if was["syntax"] and now["syntax"]:
        return bool(was["syntax"] != now["syntax"])
    return bool(was["python"] == now["python"] and was["bytecode"] != now["bytecode"])


def makes_output(agent: Any) -> bool:
    """Whether a composite's output comes from code that a user chose."""
    plan = agent._plan
    return bool(plan.is_user_composite or (plan.repeats and (vars(agent).get("accumulator") or agent.type == "sample")))


def _wires(agent: Any) -> Wires:
    if (wires := _known.get(plan := agent._plan)) is not None:
        return wires
    wires = {name: _outline(mapping) for name in MAPPINGS if (mapping := getattr(agent, name)) is not None}
    if agent.output_key is not None:
        wires["output_key"] = agent.output_key
    if agent.needs_approval:
        wires[GATE] = True
    own = {} if agent.leaf else vars(agent)
    code = [own.get("accumulator"), own.get("reducers") or None]
    if plan.is_user_composite:
        code.append(type(agent))
        names = type(agent).model_fields.keys() - agent._family.model_fields.keys()
        wires["fields"] = _digests([own.get(name) for name in sorted(names)], agent._family)
    elif own.get("until") is not None:
        code += [part._voted_on() for part in parts_of(own["until"]) if part._voted_on() is not None]
    if any(part is not None for part in code):
        wires["code"] = _digests(code, agent._family)
    _known[plan] = wires
    return wires


def _outline(template: Any) -> list[Any]:
    """A template as plain data. Its constants may be secret or unstorable, so only their digests are kept."""
    if isinstance(template, str) and "${" in template:
        return ["text", template]
    if type(template) in (dict, list, tuple):
        parts = [_outline(part) for part in (template.values() if type(template) is dict else template)]
        if any(kind != "constant" for kind, *_ in parts):
            return ["parts", _form(template), parts]
    return ["constant", quick_digest(template)]


def _form(container: Any) -> str:
    return quick_digest([type(container).__name__, list(container) if type(container) is dict else len(container)])


def gives(outline: list[Any], names: Names, value: Any) -> bool:
    """Whether the template of this outline gives `value`. It raises what the template would."""
    match outline:
        case ["text", text]:
            return same(render(text, names), value)
        case ["parts", form, parts]:
            fits = type(value) in (dict, list, tuple) and _form(value) == form
            items = [MISSING] * len(parts) if not fits else value.values() if type(value) is dict else value
            matches = [gives(part, names, item) for part, item in zip(parts, items, strict=True)]  # each may raise
            return all(matches)
    return bool(outline[1] == quick_digest(value))


def _digests(values: list[Any], family: type) -> dict[str, Any]:
    """By syntax, which suits any Python but needs the source, and by bytecode."""
    found, seen = list(values), set()
    for value in found:
        if len(found) < _MOST_PARTS and id(value) not in seen and not isinstance(value, family):
            if callable(value) or isinstance(value, Definition):
                seen.add(id(value))
            found += _parts(value)
    data = [value if type(value) in ATOMS else type(value).__name__ for value in found]
    codes = [value for value in found if isinstance(value, types.CodeType)]
    syntax = [syntax_digest(code) for code in codes]
    bytecode = [
        (each.co_code, each.co_names, [value for value in each.co_consts if not isinstance(value, types.CodeType)])
        for code in codes
        for each in nested_code(code)
    ]
    return {
        "syntax": fingerprint((data, syntax)) if all(syntax) else None,
        "python": sys.implementation.cache_tag,
        "bytecode": fingerprint((data, bytecode)),
    }


def _parts(value: Any) -> Iterable[Any]:
    if type(value) in ATOMS or isinstance(value, types.CodeType):
        return ()
    if type(value) in (list, tuple, dict):
        return [*value, *value.values()] if type(value) is dict else value
    if isinstance(value, Definition):  # defaults are left out, so that a release may add a field
        given = [name for name, field in type(value).model_fields.items() if not same(vars(value)[name], field.default)]
        is_own = not _is_library(type(value).__module__)
        return type(value), {name: vars(value)[name] for name in (type(value).model_fields if is_own else given)}
    if isinstance(value, type):
        return _members(value)
    if isinstance(value, types.FunctionType) and not (_is_library(value.__module__) and value.__name__ != "<lambda>"):
        return value.__code__, value.__defaults__ and _fixed(value.__defaults__), *_names_used(value)
    if isinstance(value, staticmethod | classmethod | types.MethodType):
        return (value.__func__,)
    if isinstance(value, functools.partial):
        return value.func, _fixed(value.args), _fixed(value.keywords.values())
    if isinstance(value, property | Memoized):
        return (value.fget if isinstance(value, property) else value.__wrapped__,)
    if not callable(value):  # one that equals only itself, such as a client, is no setting
        return () if value.__class__.__eq__ is object.__eq__ else (quick_digest(value),)
    return (name,) if (name := getattr(value, "__name__", None)) else (type(value), *_fixed(_attributes(value)))


def _is_library(module: str | None) -> bool:
    """Whether an upgrade may change this module's code."""
    package = str(module).partition(".")[0]
    return package in ("loopwright", "pydantic") or package in sys.stdlib_module_names


def _attributes(value: Any) -> Iterable[Any]:
    return (repr(value),) if type(value).__module__ == "operator" else getattr(value, "__dict__", {}).values()


def _members(kind: type) -> list[Any]:
    """The methods and constants of a user's class, and the name of the library's class that it extends."""
    found: list[Any] = []
    for base in kind.__mro__:
        if _is_library(base.__module__):
            return [*found, base.__name__]
        own = (item for name, item in sorted(vars(base).items()) if name == "__call__" or not name.startswith("__"))
        found += _fixed(own)
    return found


def _names_used(function: types.FunctionType) -> list[Any]:
    """What a function takes from its closure and its module, less the variables that it sets."""
    code = function.__code__
    steps = (step for each in nested_code(code) for step in dis.get_instructions(each))
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    used = {name: value for name, cell in cells for value in held_by(cell)} | (function.__kwdefaults__ or {})
    return _fixed(value for name, value in sorted((globals_of(function) | used).items()) if name not in assigned)


def _fixed(values: Iterable[Any]) -> list[Any]:
    """Those that are code or cannot change. A list or a counter that running changes is no change of the workflow."""
    code = types.FunctionType | functools.partial | staticmethod | classmethod | property | Memoized | Definition
    return [
        tuple(_fixed(value)) if type(value) is tuple else value
        for value in values
        if type(value) in ATOMS or isinstance(value, code | tuple | frozenset | types.BuiltinFunctionType)
    ]
