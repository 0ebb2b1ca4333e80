"""A YAML 1.2 file as plain data, which remembers where everything in it stands."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from loopwright.core.errors import UsageError

_STANDARD = "tag:yaml.org,2002:"
_PLAIN = "?"
"""The tag of a scalar with neither quotes nor a tag, whose spelling decides its type."""
_SCALARS: list[tuple[str, str, Callable[[str], Any]]] = [
    ("null", r"|~|null|Null|NULL", lambda text: None),
    ("bool", r"true|True|TRUE|false|False|FALSE", lambda text: text.lower() == "true"),
    ("int", r"[-+]?[0-9]+|[-+]?[0-9]{1,3}(_[0-9]{3})+", int),
    ("int", r"0o[0-7]+|0x[0-9a-fA-F]+", lambda text: int(text, 0)),
    ("float", r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", float),
    ("float", r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", lambda text: float(text.replace(".", ""))),
    ("str", r"(?s).*", str),
]
_MOST_REPEATED = 200_000
"""How many values aliases may stand for. A few nested aliases can stand for billions."""


def read_text(path: Path) -> str:
    """A text file, in UTF-8 or UTF-16 and with any kind of line ending."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None
    return decode(data, str(path))


def decode(data: bytes, name: str) -> str:
    """The text in `data`, which came from `name`."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:  # Without a mark, UTF-16 shows by the zero byte of its first character.
        encoding = {0: "utf-16-be", 1: "utf-16-le"}.get(data[:2].find(0), "utf-8-sig")
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}:{line}: this is neither UTF-8 nor UTF-16. Save it as UTF-8") from None


class _Composer(yaml.BaseLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return _PLAIN
        return _STANDARD + {yaml.ScalarNode: "str", yaml.SequenceNode: "seq", yaml.MappingNode: "map"}[kind]


class Document:
    """`data` is the file's content. Note mistakes with `report`, and raise them together with `check`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = read_text(path)
        self._mistakes: dict[tuple[int, int, str], None] = {}
        self._entries: dict[yaml.Node, dict[Any, tuple[yaml.Node, yaml.Node]]] = {}
        self._unreadable: set[yaml.Node] = set()
        self._seen: set[yaml.Node] = set()
        self._repeated = 0
        try:
            self.root: yaml.Node | None = yaml.compose(self._text, _Composer)
            self.data: Any = None if self.root is None else self._build(self.root, ())
            return
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            problem = ", ".join(filter(None, (error.context, error.problem)))
            self._note(mark.line if mark else 0, mark.column if mark else 0, f"this is not valid YAML: {problem}")
        except yaml.reader.ReaderError as error:
            before = self._text[: error.position].split("\n")
            self._note(len(before) - 1, len(before[-1]), "YAML allows no control character here: remove it")
        except RecursionError:
            self._note(0, 0, "the file is nested too deeply")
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

    def check(self) -> None:
        """Raise every mistake noted so far, in the file's order."""
        if self._mistakes:
            lines, reports = self._text.split("\n"), []
            for line, column, message in sorted(self._mistakes, key=lambda mistake: mistake[:2]):
                reports.append(f"{self.path}:{line + 1}:{column + 1}: {message}")
                if (shown := "".join(lines[line : line + 1]).rstrip()) and len(shown) <= 200:
                    reports += [f"    {shown}", f"    {' ' * column}^"]
            raise UsageError("\n".join(reports)) from None

    def _note(self, line: int, column: int, message: str) -> None:
        self._mistakes[line, column, message] = None

    def _refuse(self, node: yaml.Node, message: str) -> None:
        self.report(node, message)
        self._unreadable.add(node)

    def _build(self, node: yaml.Node, around: tuple[yaml.Node, ...]) -> Any:
        self._repeated += node in self._seen
        self._seen.add(node)
        if node in around or self._repeated > _MOST_REPEATED:
            self.report(node, "this holds an alias of itself" if node in around else "aliases repeat too much of this")
            self.check()
        kind, inside = node.tag.removeprefix(_STANDARD), (*around, node)
        if isinstance(node, yaml.SequenceNode) and kind == "seq":
            self._entries[node] = {index: (item, item) for index, item in enumerate(node.value)}
            return [self._build(item, inside) for item in node.value]
        if isinstance(node, yaml.MappingNode) and kind == "map":
            return self._mapping(node, inside)
        if isinstance(node, yaml.ScalarNode):
            for name, pattern, convert in _SCALARS:
                if kind in (_PLAIN, name) and re.fullmatch(pattern, node.value):
                    try:
                        return convert(node.value)
                    except ValueError:
                        return self._refuse(node, "this number is too long: put it in quotes")
        tag = node.tag.replace(_STANDARD, "!!")
        return self._refuse(node, f"the tag {tag} is not allowed here. Write plain data, or name code as steps.py:name")

    def _mapping(self, node: yaml.MappingNode, inside: tuple[yaml.Node, ...]) -> dict[Any, Any]:
        data: dict[Any, Any] = {}
        entries: dict[Any, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[Any, yaml.Node] = {}
        for key_node, value_node in node.value:
            key, value = self._build(key_node, inside), self._build(value_node, inside)
            if isinstance(key, list | dict):
                self.report(key_node, "a key cannot be a list or a mapping. If this is text, put it in quotes")
            elif key in own:
                self.report(key_node, f"duplicate key {key!r}: it is also on line {own[key].start_mark.line + 1}")
            elif key == "<<" and key_node.tag == _PLAIN:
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
