"""A YAML 1.2 file as plain data, which remembers where everything in it stands."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from loopwright.core.base.errors import UsageError
from loopwright.declarative.data.text import read_text
from loopwright.declarative.diagnostics.syntax_hints import CURLY_QUOTES, explain_lone_key, explain_syntax
from loopwright.declarative.yaml.syntax import DEEPEST, PLAIN, STANDARD, Composer, TooDeep


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(text)
    return number


# JSON escapes an emoji as two halves, which the last rule joins.
_SCALARS: list[tuple[str, str, Callable[[str], Any]]] = [
    ("null", r"|~|null|Null|NULL", lambda text: None),
    ("bool", r"true|True|TRUE|false|False|FALSE", lambda text: text.lower() == "true"),
    ("int", r"[-+]?[0-9]+|[-+]?[0-9]{1,3}(_[0-9]{3})+", int),
    ("int", r"0o[0-7]+|0x[0-9a-fA-F]+", lambda text: int(text, 0)),
    ("float", r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", _finite),
    ("float", r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", lambda text: float(text.replace(".", ""))),
    ("str", r"(?s).*", lambda text: text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")),
]
MOST_BYTES = 1_000_000
MOST_VALUES = 50_000
"""How many values aliases may stand for. A few nested aliases can stand for billions."""
TOO_DEEP = f"this is nested too deeply: the limit is {DEEPEST} levels"
_COLON = re.compile(r"\s*:")


class Document:
    """`data` is the file's content. Note mistakes with `report`, and raise them together with `check`."""

    def __init__(self, path: Path, most_bytes: int | None = MOST_BYTES, *, text: str | None = None) -> None:
        self.path = path
        self._text = read_text(path, most_bytes) if text is None else text
        self.folder = path.resolve().parent
        self._mistakes: dict[tuple[int, int, str], None] = {}
        self._warnings: dict[tuple[int, int, str], None] = {}
        self._entries: dict[yaml.Node, dict[Any, tuple[yaml.Node, yaml.Node]]] = {}
        self._unreadable: set[yaml.Node] = set()
        self._sizes: dict[yaml.Node, int] = {}
        self._repeated = 0
        self.aliased: set[yaml.Node] = set()
        try:
            roots = [root for root in yaml.compose_all(self._text, Composer) if (root.tag, root.value) != (PLAIN, "")]
            self.root: yaml.Node | None = roots[0] if roots else None
            for extra in roots[1:2]:
                self.report(extra, "a second document starts here, and a file holds a single document: drop the `---`")
            if self.root is not None:
                self._measure(self.root)
            self.data: Any = None if self.root is None else self._build(self.root, 1)
            return
        except (TooDeep, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            self._note(mark.line if mark else 0, mark.column if mark else 0, TOO_DEEP)
        except yaml.MarkedYAMLError as error:
            self._note(*explain_syntax(error, self._text.split("\n")))
        except yaml.reader.ReaderError as error:
            before = self._text[: error.position].split("\n")
            self._note(len(before) - 1, len(before[-1]), "YAML allows no control character here: remove it")
        except (ValueError, OverflowError):
            self._note(0, 0, "an escape such as \\U in double quotes names no character: use single quotes")
        self.check()

    def entries(self, node: yaml.Node) -> dict[Any, tuple[yaml.Node, yaml.Node]]:
        """For each key or index in `node`, the nodes of the key and of its value."""
        return self._entries.get(node, {})

    def report(self, node: yaml.Node | None, message: str) -> None:
        """Note a mistake at `node`, unless it follows from the node's being unreadable."""
        if node is None:
            self._note(0, 0, message)
        elif node not in self._unreadable:
            self._note(node.start_mark.line, node.start_mark.column, message)

    def warn(self, node: yaml.Node, message: str) -> None:
        """Note something at `node` that may be a mistake."""
        self._warnings[node.start_mark.line, node.start_mark.column, f"warning: {message}"] = None

    def mistakes(self) -> list[str]:
        """Each mistake as `file:line:column: message` with its line, in the file's order."""
        return self._shown(self._mistakes)

    def warnings(self) -> list[str]:
        """Each warning, in the form of a mistake."""
        return self._shown(self._warnings)

    def check(self) -> None:
        """Raise every mistake noted so far."""
        if self._mistakes:
            raise UsageError("\n".join(self.mistakes())) from None

    def _shown(self, notes: Iterable[tuple[int, int, str]]) -> list[str]:
        lines, reports = self._text.split("\n"), []
        for line, column, message in sorted(notes, key=lambda note: note[:2]):
            reports.append(f"{self.path}:{line + 1}:{column + 1}: {message}")
            start = max(column - 100, 0)
            if shown := "".join(lines[line : line + 1])[start : start + 200].rstrip().replace("\t", " "):
                reports[-1] += f"\n    {shown}\n    {' ' * (column - start)}^"
        return reports

    def _note(self, line: int, column: int, message: str) -> None:
        self._mistakes[line, column, message] = None

    def _refuse(self, node: yaml.Node, message: str) -> None:
        self.report(node, message)
        self._unreadable.add(node)

    def _measure(self, node: yaml.Node) -> int:
        """How many values `node` stands for, found without expanding an alias. A long text counts as several."""
        if node in self._sizes:
            self.aliased.add(node)
            self._repeated += self._sizes[node]
            if not self._sizes[node]:
                self._give_up(node, "this holds an alias of itself")
            if self._repeated > MOST_VALUES:
                self._give_up(node, f"aliases repeat too much of this: the limit is {MOST_VALUES:,} values")
        elif isinstance(node, yaml.ScalarNode):
            self._sizes[node] = 1 + len(node.value) // 1000
        else:
            self._sizes[node] = 0
            parts = node.value if isinstance(node, yaml.SequenceNode) else chain.from_iterable(node.value)
            self._sizes[node] = 1 + sum(map(self._measure, parts))
        return self._sizes[node]

    def _give_up(self, node: yaml.Node, message: str) -> None:
        self.report(node, message)
        self.check()

    def _build(self, node: yaml.Node, depth: int) -> Any:
        if depth > DEEPEST:
            self._give_up(node, TOO_DEEP)
        kind, inside = node.tag.removeprefix(STANDARD), depth + 1
        if isinstance(node, yaml.SequenceNode) and kind == "seq":
            self._entries[node] = {index: (item, item) for index, item in enumerate(node.value)}
            return [self._build(item, inside) for item in node.value]
        if isinstance(node, yaml.MappingNode) and kind == "map":
            return self._mapping(node, inside)
        if isinstance(node, yaml.ScalarNode):
            if kind == PLAIN and re.fullmatch("[\u201c\u201e\u2018][^\u201c\u201d]*[\u201c\u201d\u2019]", node.value):
                self.warn(node, CURLY_QUOTES)
            for name, pattern, convert in _SCALARS:
                if kind in (PLAIN, name) and re.fullmatch(pattern, node.value):
                    try:
                        return convert(node.value)
                    except ValueError:
                        return self._refuse(node, "this is too large for a number: put it in quotes")
        tag = node.tag.replace(STANDARD, "!!")
        return self._refuse(node, f"the tag {tag} is not allowed here. Write plain data, or name code as steps.py:name")

    def _mapping(self, node: yaml.MappingNode, inside: int) -> dict[Any, Any]:
        data: dict[Any, Any] = {}
        entries: dict[Any, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[Any, yaml.Node] = {}
        for key_node, value_node in node.value:
            key, value = self._build(key_node, inside), self._build(value_node, inside)
            if isinstance(key, list | dict):
                self.report(key_node, "a key cannot be a list or a mapping. If this is text, put it in quotes")
            elif node.flow_style and value is None and not _COLON.match(self._text, key_node.end_mark.index):
                self.report(key_node, explain_lone_key(key))
            elif key in own:
                self.report(key_node, f"duplicate key {key!r}: it is also on line {own[key].start_mark.line + 1}")
            elif key == "<<" and key_node.tag == PLAIN:
                own[key] = key_node
                sources = zip(value, value_node.value, strict=True) if type(value) is list else [(value, value_node)]
                for source, source_node in sources:
                    if not isinstance(source, dict):
                        self.report(value_node, "`<<` takes an alias of a mapping, or a list of them")
                        continue
                    for name in source:
                        data.setdefault(name, source[name])
                        entries.setdefault(name, self._entries[source_node][name])
            else:
                own[key], data[key], entries[key] = key_node, value, (key_node, value_node)
        self._entries[node] = entries
        return data
