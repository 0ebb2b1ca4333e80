"""A value together with where it was written."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from loopwright.declarative.yaml.document import Document


@dataclass(frozen=True)
class Place:
    """`key` is the node of the key that leads here, and `name` the setting that the value belongs to."""

    document: Document
    key: yaml.Node
    node: yaml.Node
    value: Any
    name: str = ""
    merged: dict[Any, Place] | None = field(default=None, repr=False)
    """The entries, where they come from several places."""

    @classmethod
    def top_of(cls, document: Document) -> Place:
        """The whole of a document."""
        root = document.root or yaml.ScalarNode("", "", yaml.Mark("", 0, 0, 0, None, 0))
        return cls(document, root, root, document.data)

    @property
    def folder(self) -> Path:
        """Where a relative path that is written here starts."""
        return self.document.folder

    @property
    def written(self) -> str:
        """The value as the file spells it, with its quotes and its tag."""
        start, end = self.node.start_mark, self.node.end_mark
        return (start.buffer or "")[start.pointer : end.pointer] if end else ""

    @property
    def rest_of_line(self) -> str:
        """The start of what follows the value on its last line."""
        end = self.node.end_mark
        return (end.buffer or "")[end.pointer : end.pointer + 200].partition("\n")[0]

    def entries(self) -> dict[Any, Place]:
        """The places inside a mapping or a list."""
        if self.merged is not None:
            return dict(self.merged)
        if not isinstance(self.value, list | dict):
            return {}
        # Data that was translated from another format has no nodes of its own.
        nodes, here = self.document.entries(self.node), (self.key, self.node)
        values = self.value.items() if isinstance(self.value, dict) else enumerate(self.value)
        return {key: Place(self.document, *nodes.get(key, here), value, self.name) for key, value in values}

    def holding(self, entries: dict[Any, Place]) -> Place:
        """A mapping of `entries`, at this place."""
        return replace(self, value={key: entry.value for key, entry in entries.items()}, merged=entries)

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
