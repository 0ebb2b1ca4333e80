"""Siblings that only their position tells apart, such as two lambdas, and noticing that they were swapped.

Their code may be mended between a run and its resumption, so a change alone is allowed. A move is not.
"""

from __future__ import annotations

import functools
import itertools
import types
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from loopwright.core.definitions.definition import Definition
from loopwright.core.journal.shape_check import walk
from loopwright.core.values import format_1_digests
from loopwright.core.values.code_digest import held_by
from loopwright.core.values.copying import ATOMS
from loopwright.core.values.fingerprint import fingerprint

_LIMITS = {"concurrency", "guards", "rate", "retry", "timeout", "until", "while_"}
_LIMITS |= {"max_iterations", "max_tokens", "max_turns"}
"""Raising two siblings' limits may give one the other's old figure, and that is no move."""
_MOST_TRAITS = 300


def likenesses(root: Any) -> dict[str, str]:
    """By path, the digests of each agent that shares its default name with a sibling, or may come to: a lambda, say."""
    named = [(path, agent) for path, agent, in_path in walk(root) if in_path]
    agents = [(path, agent) for path, agent in named[1:] if "name" not in agent.model_fields_set]
    groups = [(path.rpartition("/")[0], agent._default_name()) for path, agent in agents]
    sizes = Counter(groups)
    return {
        path: _likeness([part for _, part, _ in walk(agent)])
        for (path, agent), group in zip(agents, groups, strict=True)
        if sizes[group] > 1 or group[1] == agent.type
    }


def _likeness(agents: list[Any]) -> str:
    """Two digests: by syntax, which suits any Python, and by bytecode, which needs no source and is format 1's only."""
    by_syntax, by_bytecode = ([_traits(agent, bytecode) for agent in agents] for bytecode in (False, True))
    return f"{fingerprint(by_syntax)} {format_1_digests.digest(by_bytecode)}"


def moves(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The old and the new path of each agent that is now where a sibling was."""
    for which in (0, -1):
        yield from _moves(*({path: text.split()[which] for path, text in each.items()} for each in (before, now)))


def _moves(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    changed = [path for path in before if now.get(path) != before[path]]
    arrivals = {(path.rpartition("/")[0], now[path]): path for path in now if now[path] != before.get(path)}
    for path in changed:
        if (new := arrivals.get((path.rpartition("/")[0], before[path]))) is not None:
            yield path, new


def _traits(agent: Any, bytecode: bool) -> list[Any]:
    """The first of an agent's own settings and code, breadth first: the data that they refer to may be huge."""
    found = [getattr(agent, name) for name in sorted(agent.model_fields_set - _LIMITS)]
    for value in found:
        if len(found) < _MOST_TRAITS and not isinstance(value, agent._family):
            found += itertools.islice(_parts(value, bytecode), _MOST_TRAITS)
    return [agent.type, *(value if type(value) in ATOMS else type(value).__name__ for value in found)]


def _parts(value: Any, bytecode: bool) -> Iterable[Any]:
    if isinstance(value, Definition):
        return [getattr(value, name) for name in sorted(value.model_fields_set)]
    if isinstance(value, types.FunctionType):
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__
    if isinstance(value, types.CodeType):
        return (value.co_code, value.co_consts, value.co_names) if bytecode else (fingerprint(value),)
    if isinstance(value, types.CellType):
        return held_by(value)
    if isinstance(value, types.MethodType):
        return value.__func__, getattr(value.__self__, "__dict__", None)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if type(value) in (list, tuple, dict):
        return value.items() if type(value) is dict else value
    return (getattr(value, "__dict__", None),) if callable(value) else ()
