"""A run's output file, with a row for each item's result.

The file follows the run and is never its memory. A resumed run gives every result again, and only what the file
lacks is written, so no kill between the two can lose a row or repeat one.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loopwright.core.api.agent import BaseAgent, children_of, repeats
from loopwright.core.base.errors import UsageError
from loopwright.core.values.conversion import JsonConverter, UnconvertibleValue
from loopwright.core.values.tables import distinct
from loopwright.declarative.data.row_formats import FORMATS, INDEX, Row
from loopwright.workflows.loop import LoopAgent
from loopwright.workflows.map import MapAgent


def source_of_rows(workflow: BaseAgent) -> BaseAgent:
    """The last map, or loop with `over`, that is inside no other loop or map."""
    if found := list(_outermost(workflow)):
        return found[-1]
    raise UsageError(
        "--output writes the results of a map, or of a loop with `over`, and this workflow has none outside a loop. "
        "To save the run's own output, end the command with > FILE"
    )


def _outermost(agent: BaseAgent) -> Iterator[BaseAgent]:
    if isinstance(agent, MapAgent) or (isinstance(agent, LoopAgent) and agent.over is not None):
        yield agent
    elif not repeats(agent):
        stand_ins = agent.fallback, getattr(agent.needs_approval, "on_denied", None)
        for child in children_of(agent):
            yield from () if any(child is other for other in stand_ins) else _outermost(child)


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
        self.agent: object = next(reversed(list(_outermost(workflow))), None)
        self._rows: dict[int, list[Row]] = {}
        self._earlier: dict[int, list[str]] = {}
        """The file's lines for the items that have yet to be given again."""
        if is_new:  # an older run's rows must not pass for this one's. `begin` reports a file that cannot be written
            with contextlib.suppress(OSError):
                self._path.write_bytes(b"")

    def begin(self) -> None:
        with self._writing():
            check_file(self._path)
            self._format, self._rows, self._earlier = FORMATS[self._path.suffix.lower()](), {}, {}
            self._path.touch()
            for index, line in self._format.read(self._path.read_bytes().decode(errors="replace")):
                self._earlier.setdefault(index, []).append(line)
            self._save()

    def add(self, index: int, output: Any) -> None:
        with self._writing():
            data = JsonConverter().data(output)
            is_batch = isinstance(data, list) and getattr(self.agent, "batch_size", None)
            rows = self._rows[index] = [_row(index, each) for each in (data if is_batch else [data])]
            added = self._format.widen(rows)
            lines, earlier = [self._format.line(row) for row in rows], self._earlier.pop(index, None)
            if earlier is not None and earlier != lines:  # the work was done again, so the rest is in doubt too
                self._earlier.clear()
                self._save()
            elif added:
                for kept in self._earlier.values():
                    kept[:] = [self._format.padded(line, added) for line in kept]
                self._save()
            elif earlier is None:
                with self._path.open("ab") as file:
                    file.write(_encoded("".join(lines)))

    def end(self) -> None:
        with self._writing():
            self._format, self._rows, self._earlier = type(self._format)(), dict(sorted(self._rows.items())), {}
            self._format.widen(row for rows in self._rows.values() for row in rows)
            self._save()

    def _save(self) -> None:
        """Make the file hold just the rows, durably. It is replaced only if it must be, since it may have readers."""
        earlier = (line for lines in self._earlier.values() for line in lines)
        lines = (self._format.line(row) for rows in self._rows.values() for row in rows)
        content = _encoded("".join([self._format.header(), *lines, *earlier]))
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
