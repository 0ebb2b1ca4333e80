"""Listing and searching a workspace, within limits on time and output. Whatever was left out is said."""

from __future__ import annotations

import fnmatch
import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from loopwright.core.runtime import engine
from loopwright.tools.files.contents import MAX_BYTES, Snapshot, with_newlines
from loopwright.tools.files.workspace import Workspace, shown
from loopwright.tools.shared.text import PAGE

MAX_LINES = 200
_EXCERPT = 200
_BULK = frozenset({".git", ".hg", ".venv", ".tox", ".mypy_cache", ".ruff_cache", "__pycache__", "node_modules"})


class Scan:
    """One listing or search, which ends early after `seconds` or once it is `cancelled`."""

    def __init__(self, workspace: Workspace, seconds: float, cancelled: Callable[[], bool]) -> None:
        self._workspace = workspace
        self._deadline = engine.now() + seconds
        self._cancelled = cancelled
        self._ran_out = False
        self._skipped: dict[str, list[Path]] = {}

    def listing(self, folder: Path, glob: str | None) -> str:
        """A folder's entries, or with `glob` those at any depth that match."""
        entries = self._entries(folder) if glob is None else self._walk(folder, glob)
        return self._report((_described(*entry) for entry in entries), "No files.")

    def search(self, start: Path, text: str, glob: str | None, ignore_case: bool) -> str:
        """The lines that hold `text`, in one file or all beneath a folder."""
        files: Iterable[Path] = [start]
        if not (self._workspace.root / start).is_file():
            files = (path for path, status in self._walk(start, glob) if self._is_searchable(path, status))
        fold: Callable[[str], str] = str.lower if ignore_case else str
        lines = (line for path in files for line in self._matches(path, fold(text), fold))
        return self._report(lines, "No matches. The text is matched literally, not as a regular expression.")

    def _is_searchable(self, path: Path, status: os.stat_result) -> bool:
        if stat.S_ISLNK(status.st_mode):
            self._skip("links", path)
        return stat.S_ISREG(status.st_mode)

    def _matches(self, path: Path, text: str, fold: Callable[[str], str]) -> Iterator[str]:
        try:
            with self._workspace.open(path) as file:
                snapshot = Snapshot(file)
        except OSError:
            return self._skip("unreadable", path)
        if not snapshot.is_whole:
            return self._skip(f"over {MAX_BYTES >> 20} MB", path)
        if snapshot.encoding is None:
            return self._skip("binary", path)
        if text in fold(snapshot.text):
            for number, line in enumerate(with_newlines(snapshot.text).split("\n"), 1):
                if (at := fold(line).find(text)) >= 0:
                    yield f"{shown(path)}:{number}: {_excerpt(line, at)}"

    def _walk(self, start: Path, glob: str | None) -> Iterator[tuple[Path, os.stat_result]]:
        folders = deque([start])
        while folders and self._has_time():
            folder = folders.popleft()
            try:
                entries = self._entries(folder)
            except OSError:
                if folder == start:
                    raise
                self._skip("unreadable", folder)
                continue
            for path, status in entries:
                if not self._has_time():
                    return
                if stat.S_ISDIR(status.st_mode) and path.name in _BULK:
                    self._skip("generated, so give one as `path` to look inside", path)
                elif stat.S_ISDIR(status.st_mode):
                    folders.append(path)
                if glob is None or _fits(path, start, glob):
                    yield path, status

    def _entries(self, folder: Path) -> list[tuple[Path, os.stat_result]]:
        entries = []
        for entry in self._workspace.entries(folder):
            if not self._has_time():
                break
            entries.append(entry)
        return sorted(entries, key=lambda entry: entry[0].name)

    def _has_time(self) -> bool:
        self._ran_out = self._cancelled() or engine.now() > self._deadline
        return not self._ran_out

    def _skip(self, why: str, path: Path) -> None:
        self._skipped.setdefault(why, []).append(path)

    def _report(self, found: Iterable[str], nothing: str) -> str:
        lines: list[str] = []
        room = PAGE
        for line in found:
            room -= len(line) + 1
            if len(lines) == MAX_LINES or room < 0:
                lines.append("[There are more. Narrow it down with `path` or `glob`.]")
                break
            lines.append(line)
        if self._ran_out:
            lines.append("[Time ran out, so this is incomplete. Narrow it down with `path`.]")
        notes = [
            f"[Skipped {len(paths):,} ({why}): {', '.join(map(shown, paths[:3])):.300}{', ...' * (len(paths) > 3)}]"
            for why, paths in self._skipped.items()
        ]
        return "\n".join([*(lines or [nothing]), *notes])


def _fits(path: Path, start: Path, glob: str) -> bool:
    names = path.name, path.relative_to(start).as_posix(), path.as_posix()
    return any(fnmatch.fnmatchcase(name, form) for name in names for form in (glob, glob.replace("**/", "")))


def _described(path: Path, status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return f"{shown(path)}/"
    return f"{shown(path)} ({'link' if stat.S_ISLNK(status.st_mode) else f'{status.st_size:,} bytes'})"


def _excerpt(line: str, at: int) -> str:
    start = 0 if len(line) <= _EXCERPT else max(0, at - _EXCERPT // 4)
    return "..." * (start > 0) + line[start : start + _EXCERPT] + "..." * (len(line) > start + _EXCERPT)
