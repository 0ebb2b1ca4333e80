"""Siblings that only their position tells apart, such as two lambdas, and noticing that they were swapped.

Their code may be mended between a run and its resumption, so a change alone is allowed. A move is not.
"""

from __future__ import annotations

import functools
import types
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from loopwright.core.definition import Definition
from loopwright.core.fingerprint import fingerprint
from loopwright.core.outline import walk
from loopwright.core.values import ATOMS

if TYPE_CHECKING:
    from loopwright.core.agent import BaseAgent


def likenesses(root: BaseAgent) -> dict[str, str]:
    """By path, a digest of each agent that shares its default name with a sibling."""
    agents = [(path, agent) for path, agent, in_path in walk(root) if in_path and "name" not in agent.model_fields_set]
    groups = [(path.rpartition("/")[0], agent._default_name()) for path, agent in agents]
    sizes = Counter(groups)
    return {
        path: fingerprint([_traits(part, root._family) for _, part, _ in walk(agent)])
        for (path, agent), group in zip(agents, groups, strict=True)
        if sizes[group] > 1
    }


def moves(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The old and the new path of each agent that is now where a sibling was."""
    changed = [path for path in before if now.get(path) != before[path]]
    arrivals = {(path.rpartition("/")[0], now[path]): path for path in now if now[path] != before.get(path)}
    for path in changed:
        if (new := arrivals.get((path.rpartition("/")[0], before[path]))) is not None:
            yield path, new


def _traits(value: Any, agents: type, depth: int = 0) -> Any:
    """The settings and the code in a value, without the data that it refers to, which may be large."""
    if type(value) in ATOMS:
        return value
    parts: Any = ()
    if isinstance(value, Definition) and not (depth and isinstance(value, agents)):
        parts = [getattr(value, name) for name in sorted(value.model_fields_set)]
    elif isinstance(value, types.FunctionType):
        parts = [value.__code__, value.__defaults__, *(_held_by(cell) for cell in value.__closure__ or ())]
    elif isinstance(value, types.CodeType):
        parts = [value.co_code, value.co_consts, value.co_names]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif type(value) in (list, tuple, dict) and len(value) <= 100:
        parts = value.items() if type(value) is dict else value
    return type(value).__name__, [_traits(part, agents, depth + 1) for part in parts] if depth < 6 else None


def _held_by(cell: types.CellType) -> Any:
    """What a closure was made with. A list or a dict there is left out, since calls may have changed it."""
    try:
        return None if isinstance(cell.cell_contents, list | dict) else cell.cell_contents
    except ValueError:
        return None
