"""`{use: name}` and `{include: file}`."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

import yaml

from loopwright.core.base.errors import UsageError, hint
from loopwright.declarative.code.references import References
from loopwright.declarative.data.text import read_text
from loopwright.declarative.diagnostics.warnings import doubt_spelling
from loopwright.declarative.yaml.document import MOST_BYTES, Document, Place

DEFAULTS = ("input", "state", "capture_content", "model")
"""The keys at the top of a file that belong to the run, not to the agent."""
FILE_KEYS = ("$schema", "imports", "definitions")


class Files:
    """The documents of one workflow, each with its own `definitions`."""

    def __init__(self, references: References) -> None:
        self.documents: list[Document] = []
        self.imports: list[Place] = []
        """The entries of `imports` that have yet to be run."""
        self._references = references
        self._tops: dict[Path, Place] = {}
        self._definitions: dict[Document, dict[str, Place]] = {}
        self._used: set[yaml.Node] = set()

    def add(self, document: Document) -> Place:
        """The content of `document`, without the keys that are about the file."""
        self.documents.append(document)
        top = document.top
        doubt_spelling(top)
        self._definitions[document] = {}
        if isinstance(top.value, dict):
            entries = top.entries()
            _, imports, definitions = (entries.pop(key, None) for key in FILE_KEYS)
            if imports and imports.value is not None:
                self.imports += imports.entries().values() if isinstance(imports.value, list) else [imports]
            if definitions and isinstance(definitions.value, dict):
                self._definitions[document] = {str(name): each for name, each in definitions.entries().items()}
            elif definitions and definitions.value is not None:
                definitions.report("`definitions` is a mapping from names to what they stand for")
            top = top.holding(entries)
        self._tops[document.path.resolve()] = top
        return top

    def unused(self) -> list[tuple[str, Place]]:
        """The definitions that nothing has used."""
        used = self._used.union(*(document.aliased for document in self.documents))
        every = (entry for named in self._definitions.values() for entry in named.items())
        return [(name, place) for name, place in every if place.node not in used]

    def follow(self, place: Place, *, as_text: bool) -> Place | None:
        """What `place` stands for, if it has a `use` or an `include`. Its other keys override what that gives."""
        if not isinstance(place.value, dict):
            return None
        word = next((word for word in ("use", "include") if isinstance(place.value.get(word), str)), None)
        if word is None:
            return None
        entries = place.entries()
        link = entries.pop(word)
        try:
            target = self._defined(link) if word == "use" else self._included(link, as_text)
            if entries and not isinstance(target.value, dict):
                raise ValueError(f"{link.value} is not a mapping, so it takes no other keys")
        except (ValueError, UsageError) as error:
            replace(link, name=word).report(str(error))
            raise Broken from None
        if entries:
            target = target.holding(self._whole(target).entries() | entries)
        return replace(target, key=place.key, name=place.name)

    def _whole(self, place: Place) -> Place:
        """`place` with its own link followed, so that an outer one's keys cannot displace that link."""
        return place if (target := self.follow(place, as_text=False)) is None else self._whole(target)

    def _defined(self, link: Place) -> Place:
        known = self._definitions[link.document]
        if link.value not in known:
            advice = hint(link.value, known) or " Add it under `definitions` at the top of this file."
            raise ValueError(f"there is no definition {link.value!r}.{advice}")
        self._used.add(known[link.value].node)
        return known[link.value]

    def _included(self, link: Place, as_text: bool) -> Place:
        path = self._references.file(link.value, link.folder)
        if as_text:
            return replace(link, value=read_text(path, MOST_BYTES))
        if path not in self._tops:
            first = self.documents[0].path
            self.add(Document(first.parent / os.path.relpath(path, first.resolve().parent)))
        top = self._tops[path]
        if not isinstance(top.value, dict) or "type" not in top.value:
            return top
        # As for a loaded agent nested in Python, the run's defaults stay behind. An `llm` keeps its model.
        left = DEFAULTS[:-1] if str(top.value["type"]).lower().startswith("llm") else DEFAULTS
        return top.holding({key: entry for key, entry in top.entries().items() if key not in left})


class Broken(Exception):
    """A value cannot be built, and the reason has been noted."""
