"""`Files`: reading, changing, listing and searching the files in one folder."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, BinaryIO, ClassVar

from pydantic import Field

from loopwright.core.api.context import Context
from loopwright.core.base import media
from loopwright.core.definitions.fields import Positive, Seconds
from loopwright.core.runtime import engine
from loopwright.llm.tools import Tool
from loopwright.tools.base import BuiltInToolset, LocalPath
from loopwright.tools.files.contents import Snapshot, digest_of, encoded, page
from loopwright.tools.files.scan import Scan
from loopwright.tools.files.seen import Seen
from loopwright.tools.files.workspace import Workspace, shown
from loopwright.tools.shared.places import real_root, store_files

_Text = Annotated[str, Field(min_length=1)]
_changing_a_file = threading.Lock()
"""Held from checking a file to replacing it, so that no agent in this process loses another's change."""


class Files(BuiltInToolset):
    """Lets a model read, write, edit, list and search the files under `root`, and no others."""

    _names: ClassVar[Sequence[str]] = ("read_file", "write_file", "edit_file", "list_files", "search_files")

    root: LocalPath = Field(default=".", kw_only=False, validate_default=True)
    timeout: Seconds | None = 30

    @contextlib.asynccontextmanager
    async def open(self, ctx: Context) -> AsyncIterator[Sequence[Tool]]:
        """The tools, for one execution of an agent."""
        # A scan gives up well before the timeout, so that what it found is not lost.
        scan_seconds = (self.timeout or 30) / 3
        files = _FileTools(Workspace(real_root(self.root), store_files(ctx)), Seen(ctx), scan_seconds)
        reading = self._reading(files.read_file), self._reading(files.list_files), self._reading(files.search_files)
        yield self._offered([*reading, self._changing(files.write_file), self._changing(files.edit_file)])


def _as_media(file: BinaryIO, where: Path) -> media.Media:
    file.seek(0)
    found = media.Media(file.read(media.MAX_BYTES + 1))
    found.name = where.name
    return found


class _FileTools:
    def __init__(self, workspace: Workspace, seen: Seen, scan_seconds: float) -> None:
        self._workspace = workspace
        self._seen = seen
        self._scan_seconds = scan_seconds
        self._queue = engine.Lock(fast_acquire=True)

    def read_file(self, ctx: Context, path: str, line: Positive = 1, column: Positive = 1) -> str | media.Content:
        """Read a text file, an image or a PDF. Long text comes a page at a time.

        Args:
            line: The line to start at.
            column: Where to start in a very long line.
        """
        with self._located(path) as where, self._workspace.open(where) as file:
            snapshot = Snapshot(file)
            text: str | media.Content
            if snapshot.is_media and snapshot.status.st_size <= media.MAX_BYTES:
                text = [_as_media(file, where)]
            elif snapshot.is_media:
                text = f"[{shown(where)} has {snapshot.status.st_size:,} bytes, over the limit of 20 MiB for media.]"
            elif snapshot.encoding is None:
                text = f"[{shown(where)} is a binary file of {snapshot.status.st_size:,} bytes.]"
            else:
                text = page(file, snapshot.encoding, line, column, lambda: ctx.cancelled)
                if not snapshot.encoding.name.startswith("utf"):
                    text = f"[This file is not Unicode, and is shown as {snapshot.encoding.name}.]\n{text}"
        self._seen.note(ctx, self._name(where), snapshot.digest, written=False)
        return text

    def list_files(self, ctx: Context, path: str = ".", glob: str | None = None) -> str:
        """List what is in a folder.

        Args:
            glob: A pattern such as *.py, to find matching files at any depth.
        """
        with self._located(path) as where:
            return Scan(self._workspace, self._scan_seconds, lambda: ctx.cancelled).listing(where, glob or None)

    def search_files(
        self, ctx: Context, text: _Text, path: str = ".", glob: str | None = None, ignore_case: bool = False
    ) -> str:
        """Find the lines that contain some text, in a file or in every file beneath a folder.

        Args:
            text: Literal text on one line, not a regular expression.
            glob: A pattern such as *.py, to search only matching files.
        """
        if "\n" in text or "\r" in text:
            raise ValueError("a search looks at one line at a time. Give text without a line break")
        with self._located(path) as where:
            scan = Scan(self._workspace, self._scan_seconds, lambda: ctx.cancelled)
            return scan.search(where, text, glob or None, ignore_case)

    async def write_file(self, ctx: Context, path: str, content: str) -> str:
        """Create a file and its folders, or replace the whole of a file that you have read."""
        if path.endswith("/"):
            raise IsADirectoryError(f"{path} names a folder. Write a file in it, which also creates the folder")
        return await self._change(ctx, path, lambda file: encoded(content) if file is None else file.rewritten(content))

    async def edit_file(self, ctx: Context, path: str, old: _Text, new: str) -> str:
        """Replace one passage in a file that you have read.

        Args:
            old: The exact text to replace. It must occur only once.
        """

        def edit(file: Snapshot | None) -> bytes:
            if file is None:
                raise FileNotFoundError
            return file.edited(old, new)

        return await self._change(ctx, path, edit)

    async def _change(self, ctx: Context, path: str, change: Callable[[Snapshot | None], bytes]) -> str:
        async with self._queue:
            with self._located(path) as where:
                known = self._seen.digests(ctx, self._name(where))
                # The thread is awaited even when cancelled, so no write lands after the run has ended.
                verb, data = await engine.in_thread(self._replace, where, known, change, abandon=False)
            self._seen.note(ctx, self._name(where), digest_of(data), written=True)
        return f"{verb} {shown(where)} ({len(data):,} bytes)."

    def _replace(self, where: Path, known: set[str], change: Callable[[Snapshot | None], bytes]) -> tuple[str, bytes]:
        with _changing_a_file:
            before = None
            with contextlib.suppress(FileNotFoundError), self._workspace.open(where) as file:
                before = Snapshot(file)
            if before is not None and before.digest not in known:
                problem = "has changed since you read it" if known else "exists, and you have not read it"
                raise ValueError(f"{shown(where)} {problem}. Call read_file, and then make your change")
            data = change(before)
            self._workspace.replace(where, data, None if before is None else before.status)
        return "Created" if before is None else "Changed", data

    def _name(self, where: Path) -> str:
        return str(self._workspace.root / where)

    @contextlib.contextmanager
    def _located(self, path: str) -> Iterator[Path]:
        """Where `path` leads, with the system's errors put in terms that a model can act on."""
        try:
            yield self._workspace.locate(path)
        except FileNotFoundError:
            raise FileNotFoundError(f"there is no {path}. Use list_files to see what exists") from None
        except NotADirectoryError:
            raise NotADirectoryError(f"{path} treats a file as a folder. Use list_files on the folder above") from None
