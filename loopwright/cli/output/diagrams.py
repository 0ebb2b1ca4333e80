"""A workflow as a tree of text, or as a Mermaid flowchart."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from loopwright.cli.output.terminal import duration, one_line
from loopwright.core.api.agent import Approval, BaseAgent
from loopwright.core.definitions.definition import Definition, flattened, positional_field
from loopwright.llm.toolset import Toolset

_SHOWN = ("select", "over", "while_", "until", "max_iterations", "guards", "needs_approval", "output_key")
_OF_WAITS = ("signal", "duration", "at", "expires")
_Part = BaseAgent | Toolset


def tree(agent: BaseAgent) -> str:
    """One line for each agent and toolset."""
    return "\n".join(_lines(agent, ""))


def _lines(part: _Part, role: str) -> Iterator[str]:
    yield f"{role}: {_label(part)}" if role else _label(part)
    inside = list(_inside(part))
    for number, (its_role, child) in enumerate(inside, 1):
        first, rest = ("└── ", "    ") if number == len(inside) else ("├── ", "│   ")
        for index, line in enumerate(_lines(child, its_role)):
            yield (rest if index else first) + line


def mermaid(agent: BaseAgent) -> str:
    """A flowchart in which each composite is a box around its parts."""
    lines, numbers = ["flowchart TD"], itertools.count()

    def draw(part: _Part, indent: str) -> str:
        node, inside = f"n{next(numbers)}", list(_inside(part))
        if not inside:
            lines.append(f"{indent}{node}[{_quoted(_label(part))}]")
            return node
        lines.append(f"{indent}subgraph {node}[{_quoted(_label(part))}]")
        inner = f"{indent}  "
        drawn = [(role, draw(child, inner)) for role, child in inside]
        steps = [child for role, child in drawn if not role]
        if part.type == "sequential":
            lines.extend(f"{inner}{a} --> {b}" for a, b in itertools.pairwise(steps))
        elif part.type == "loop":
            lines.extend(f"{inner}{body} -->|again| {body}" for body in steps)
        if roles := [(role, child) for role, child in drawn if role]:
            lines.append(f"{inner}{node}_(({_quoted(part.type)}))")
            lines.extend(f"{inner}{node}_ -.->|{_quoted(role)}| {child}" for role, child in roles)
        lines.append(f"{indent}end")
        return node

    draw(agent, "  ")
    return "\n".join(lines)


def _quoted(text: str) -> str:
    return '"' + re.sub(r"[\"#&<>`|%\\]", lambda match: f"#{ord(match[0])};", text) + '"'


def _inside(part: _Part) -> Iterator[tuple[str, _Part]]:
    """The parts in `part`, each with its role unless that is the usual one."""
    for field in sorted(type(part).model_fields, key=lambda name: name == "fallback"):
        value = getattr(part, field)
        usual = "" if field in ("steps", "agents", "agent", "body") else "tool" if field == "tools" else field
        if isinstance(value, Approval):
            children: list[tuple[str, Any]] = [("on_denied", value.on_denied)]
        elif isinstance(value, Mapping):
            children = [(one_line(str(key), 40), child) for key, child in value.items()]
        else:
            children = [(usual, child) for child in flattened(value)]
        yield from ((role, child) for role, child in children if isinstance(child, _Part))


def _label(part: _Part) -> str:
    if isinstance(part, Toolset):
        return f"{part.type} (toolset)"
    shown = (*_OF_WAITS, *_SHOWN) if part.type in ("wait", "human") else _SHOWN
    given = [(key, getattr(part, key)) for key in shown if key in part.model_fields_set]
    facts = [
        f"{key.rstrip('_')}: {one_line(_span(value) if key in ('duration', 'expires') else _brief(value), 80)}"
        for key, value in given
        if value is not None
    ]
    return f"{one_line(part.name)} ({'; '.join([part.type, *facts])})"


def _span(value: Any) -> str:
    return duration(value) if isinstance(value, int | float) else str(value)


def _brief(value: Any) -> str:
    if isinstance(value, Approval):
        return _brief(value.when) + ("" if value.expires is None else f", expires in {_span(value.expires)}")
    if isinstance(value, list | tuple):
        return ", ".join(map(_brief, value))
    if not isinstance(value, Definition):
        return str(getattr(value, "__name__", value))
    field = positional_field(type(value))
    first = _brief(getattr(value, field)) if field in value.model_fields_set and field else ""
    return first if value.type == "conditional" else f"{value.type}({first})" if first else value.type
