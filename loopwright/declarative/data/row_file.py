"""A run's output file, with a row for each item's result.

The file follows the run and is never its memory. A resumed run gives every result again, and only what the file
lacks is written, so no kill between the two can lose a row or repeat one.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loopwright.core.api.agent import BaseAgent, children_of, repeats
from loopwright.core.base.errors import UsageError
from loopwright.core.journal.shape_check import path_in_definition
from loopwright.core.values.conversion import JsonConverter, UnconvertibleValue
from loopwright.core.values.tables import distinct
from loopwright.declarative.data.row_formats import FORMATS, INDEX, Row
from loopwright.workflows.branch import BranchAgent
from loopwright.workflows.loop import LoopAgent
from loopwright.workflows.map import MapAgent


def sources_of_rows(agent: BaseAgent, parent: str = "", in_repeater: bool = False) -> dict[str, BaseAgent]:
    """By path, the last map or loop with `over` that is inside no other, and those that may run in its place."""
    path = path_in_definition(agent, parent, in_repeater)
    spares = agent.fallback, getattr(agent.needs_approval, "on_denied", None)
    stand_ins = [each for each in spares if isinstance(each, BaseAgent)]
    found: dict[str, BaseAgent] = {}
    if isinstance(agent, MapAgent) or (isinstance(agent, LoopAgent) and agent.over is not None):
        found[path] = agent
    elif not repeats(agent):
        children = [child for child in children_of(agent) if not any(child is other for other in stand_ins)]
        for child in children:
            beneath = sources_of_rows(child, path)
            found = found | beneath if isinstance(agent, BranchAgent) else beneath or found
    for stand_in in stand_ins if found else ():
        found |= sources_of_rows(stand_in, path, repeats(agent))
    return found


def names_of(sources: dict[str, BaseAgent]) -> str:
    """For a message."""
    return " or ".join(dict.fromkeys(each.name for each in sources.values())) or "a map"


def check_file(path: Path) -> None:
    """Raise `UsageError` unless rows can be written to `path`, over nothing but earlier rows."""
    if path.suffix.lower() not in FORMATS:
        raise UsageError(f"--output takes a file whose name ends in {' or '.join(FORMATS)}, not {path.name}")
    if path.is_dir() or not os.access(path.parent, os.W_OK | os.X_OK) or not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: --output takes a file in a folder that exists and is writable")
    start = FORMATS[path.suffix.lower()]().start.encode()
    with contextlib.suppress(OSError), path.open("rb") as file:
        if not start.startswith(file.read(len(start))):
            raise UsageError(f"{path} exists, and --output did not write it. Remove it, or give another name")


class RowFile:
    """The `ItemListener` of a run with an output file."""

    def __init__(self, workflow: BaseAgent, path: str, is_new: bool) -> None:
        self._path = Path(path)
        self._sources = sources_of_rows(workflow)
        self._is_whole = False
        """Whether the last source to begin has also ended."""
        self._rows: dict[int, list[Row]] = {}
        self._lines: dict[int, list[str]] = {}
        """The file's lines, by item. Those of an item with no `_rows` are an earlier stretch's."""
        if is_new:  # an older run's rows must not pass for this one's. `begin` reports a file that cannot be written
            with contextlib.suppress(OSError):
                self._path.write_bytes(b"")

    def hears(self, path: str) -> bool:
        return path in self._sources

    @property
    def lack(self) -> str | None:
        if self._is_whole:
            return None
        return f"{self._path} is incomplete: the run took a way on which {names_of(self._sources)} did not finish."

    def begin(self, agent: object) -> None:
        self._is_whole, self._has_batches = False, bool(getattr(agent, "batch_size", None))
        with self._writing():
            check_file(self._path)
            self._format, self._rows, self._lines = FORMATS[self._path.suffix.lower()](), {}, {}
            self._path.touch()
            for index, line in self._format.read(self._path.read_bytes().decode(errors="replace")):
                self._lines.setdefault(index, []).append(line)
            self._save()

    def add(self, index: int, output: Any) -> None:
        with self._writing():
            data = JsonConverter().data(output)
            is_batch = isinstance(data, list) and self._has_batches
            rows = self._rows[index] = [_row(index, each) for each in (data if is_batch else [data])]
            if added := self._format.widen(rows):
                self._lines = {at: self._format.padded(kept, added) for at, kept in self._lines.items()}
            earlier, lines = self._lines.get(index), [self._format.line(row) for row in rows]
            self._lines[index] = lines
            if earlier not in (None, lines):  # the work was done again, so the rest is in doubt too
                self._lines = {at: self._lines[at] for at in self._rows}
                self._save()
            elif added:
                self._save()
            elif earlier is None:
                with self._path.open("ab") as file:
                    file.write(_encoded("".join(lines)))

    def end(self) -> None:
        with self._writing():
            self._format, items = type(self._format)(), sorted(self._rows.items())
            self._format.widen(row for _, rows in items for row in rows)
            self._lines = {index: [self._format.line(row) for row in rows] for index, rows in items}
            self._save()
        self._is_whole = True
        if caution := self._format.caution(row for _, rows in items for row in rows):
            logging.getLogger("loopwright").warning("%s: %s", self._path.name, caution)

    def _save(self) -> None:
        """Make the file hold just the rows, durably. It is replaced only if it must be, since it may have readers."""
        content = _encoded("".join([self._format.header(), *itertools.chain.from_iterable(self._lines.values())]))
        self._path.touch()
        is_same, draft = self._path.read_bytes() == content, self._path.with_name(f".{self._path.name}.tmp")
        with self._path.open("ab") if is_same else draft.open("wb") as file:
            file.write(b"" if is_same else content)
            file.flush()
            os.fsync(file.fileno())
        if not is_same:
            shutil.copymode(self._path, draft)
            draft.replace(self._path)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnconvertibleValue) as error:
            cause = getattr(error, "strerror", None) or error
            raise UsageError(
                f"cannot write {self._path}: {cause}. Mend that, or resume with another --output"
            ) from None


def _row(index: int, data: Any) -> Row:
    fields = data if isinstance(data, dict) else {"output": data}
    return dict(zip(distinct([INDEX, *fields]), [index, *fields.values()], strict=True))


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
