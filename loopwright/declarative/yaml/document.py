"""A YAML 1.2 file as plain data, which remembers where everything in it stands."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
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
_START = yaml.Mark("", 0, 0, 0, None, 0)
_COLON = re.compile(r"\s*:")


@dataclass(frozen=True)
class Place:
    """A value together with where it was written.

    `key` is the node of the key that leads here, and `name` the setting that the value belongs to.
    """

    document: Document
    key: yaml.Node
    node: yaml.Node
    value: Any
    name: str = ""
    inside: dict[Any, Place] = field(default_factory=dict, repr=False)

    @property
    def folder(self) -> Path:
        """Where a relative path that is written here starts."""
        return self.document.folder

    @property
    def written(self) -> str:
        """The value as the file spells it, with its quotes and its tag."""
        start, end = self.node.start_mark, self.node.end_mark
        return (start.buffer or "")[start.pointer : end.pointer]

    @property
    def rest_of_line(self) -> str:
        """The start of what follows the value on its last line."""
        end = self.node.end_mark
        return (end.buffer or "")[end.pointer : end.pointer + 200].partition("\n")[0]

    def entries(self) -> dict[Any, Place]:
        """The places inside a mapping or a list."""
        return {
            key: entry if entry.name or not self.name else replace(entry, name=self.name)
            for key, entry in self.inside.items()
        }

    def holding(self, entries: dict[Any, Place]) -> Place:
        """A mapping of `entries`, at this place."""
        return replace(self, value={key: entry.value for key, entry in entries.items()}, inside=entries)

    def report(self, message: str) -> None:
        """Note a mistake in the value."""
        is_scalar = not isinstance(self.value, dict)
        self.document.report(self.node, f"{self.name}: {message}" if self.name and is_scalar else message)

    def report_key(self, message: str) -> None:
        """Note a mistake in the key."""
        self.document.report(self.key, message)

    def warn(self, message: str) -> None:
        """Note what may be a mistake."""
        self.document.warn(self.node, message)


class Document:
    """`top` is the file's content. Note mistakes with `report`, and raise them together with `check`."""

    def __init__(self, path: Path, most_bytes: int | None = MOST_BYTES, *, text: str | None = None) -> None:
        self.path = path
        self._text = read_text(path, most_bytes) if text is None else text
        self.folder = path.resolve().parent
        self._mistakes: dict[tuple[int, int, str], None] = {}
        self._warnings: dict[tuple[int, int, str], None] = {}
        self._unreadable: set[yaml.Node] = set()
        self._sizes: dict[yaml.Node, int] = {}
        self._repeated = 0
        self.aliased: set[yaml.Node] = set()
        try:
            roots = [root for root in yaml.compose_all(self._text, Composer) if (root.tag, root.value) != (PLAIN, "")]
            self.is_empty = not roots
            root = roots[0] if roots else yaml.ScalarNode(PLAIN, "", _START, _START)
            for extra in roots[1:2]:
                self.report(extra, "a second document starts here, and a file holds a single document: drop the `---`")
            self._measure(root)
            self.top = self._place(root, root, 1)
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

    def report(self, node: yaml.Node, message: str) -> None:
        """Note a mistake at `node`, unless it follows from the node's being unreadable."""
        if node not in self._unreadable:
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

    def _place(self, key: yaml.Node, node: yaml.Node, depth: int) -> Place:
        if depth > DEEPEST:
            self._give_up(node, TOO_DEEP)
        kind = node.tag.removeprefix(STANDARD)
        if isinstance(node, yaml.SequenceNode) and kind == "seq":
            items = [self._place(item, item, depth + 1) for item in node.value]
            return Place(self, key, node, [item.value for item in items], inside=dict(enumerate(items)))
        if isinstance(node, yaml.MappingNode) and kind == "map":
            return Place(self, key, node, None).holding(self._entries(node, depth + 1))
        return Place(self, key, node, self._scalar(node, kind))

    def _scalar(self, node: yaml.Node, kind: str) -> Any:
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

    def _entries(self, node: yaml.MappingNode, depth: int) -> dict[Any, Place]:
        entries: dict[Any, Place] = {}
        own: dict[Any, yaml.Node] = {}
        for key_node, value_node in node.value:
            key, entry = self._place(key_node, key_node, depth).value, self._place(key_node, value_node, depth)
            if isinstance(key, list | dict):
                self.report(key_node, "a key cannot be a list or a mapping. If this is text, put it in quotes")
            elif node.flow_style and entry.value is None and not _COLON.match(self._text, key_node.end_mark.index):
                self.report(key_node, explain_lone_key(key))
            elif key in own:
                self.report(key_node, f"duplicate key {key!r}: it is also on line {own[key].start_mark.line + 1}")
            elif key == "<<" and key_node.tag == PLAIN:
                own[key] = key_node
                for source in entry.inside.values() if type(entry.value) is list else [entry]:
                    if isinstance(source.value, dict):
                        entries |= {name: each for name, each in source.inside.items() if name not in entries}
                    else:
                        self.report(value_node, "`<<` takes an alias of a mapping, or a list of them")
            else:
                own[key], entries[key] = key_node, entry
        return entries
