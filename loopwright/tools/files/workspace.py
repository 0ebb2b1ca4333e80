"""Reading and writing inside one folder, and never outside it."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from loopwright.tools.shared.places import OWN_FOLDER

_HAS_HANDLES = os.open in os.supports_dir_fd
# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_PLAIN = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_FOLDER = os.O_RDONLY | getattr(os, "O_DIRECTORY", 0) | _PLAIN


def shown(path: Path) -> str:
    """A path as a model is told it: on one line, and in valid Unicode."""
    text = path.as_posix()
    return text if text.isprintable() else repr(text)


class Workspace:
    """The files under `root`, except Loopwright's own. `locate` gives the relative paths that the other methods take.

    Those methods follow no symlink, so a command that swaps one in after `locate` cannot lead them outside.
    """

    def __init__(self, root: Path, private: Sequence[Path]) -> None:
        self.root = root
        self._private = private
        self._private_names = {os.fspath(path).casefold() for path in private}

    def locate(self, path: str) -> Path:
        """Where `path` really leads, from the root."""
        real = Path(os.path.realpath(self.root / path))
        if not real.is_relative_to(self.root):
            raise PermissionError(f"{path} is outside the workspace. Use a path inside it, such as notes/plan.txt")
        relative = real.relative_to(self.root)
        if self._is_private(relative):
            raise PermissionError(f"{path} belongs to Loopwright itself. Leave it alone")
        return relative

    def entries(self, folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
        """What is in a folder, in no order."""
        with self._inside(folder) as (handle, base), os.scandir(base if handle is None else handle) as listing:
            for entry in listing:
                if not self._is_private(path := folder / entry.name):
                    with contextlib.suppress(FileNotFoundError):
                        yield path, entry.stat(follow_symlinks=False)

    def open(self, path: Path) -> BinaryIO:
        """A regular file, open for reading."""
        with self._inside(path.parent) as (handle, base):
            status = os.stat(base / path.name, dir_fd=handle, follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                raise IsADirectoryError(f"{shown(path)} is a folder. Use list_files, or name a file")
            if not stat.S_ISREG(status.st_mode):
                raise OSError(f"{shown(path)} is not a regular file. Leave it alone")
            if status.st_nlink > 1 and any(_is_same(status, private) for private in self._private):
                raise PermissionError(f"{shown(path)} belongs to Loopwright itself. Leave it alone")
            return os.fdopen(os.open(base / path.name, os.O_RDONLY | _PLAIN, dir_fd=handle), "rb")

    def replace(self, path: Path, data: bytes, before: os.stat_result | None) -> None:
        """Give a file new contents, all at once, keeping the owner and permissions that it had `before`."""
        if before is not None and not (before.st_mode & 0o222 and os.access(self.root / path, os.W_OK)):
            raise PermissionError(f"{shown(path)} is read-only. Leave it alone, or ask for it to be made writable")
        with self._inside(path.parent, create=True) as (handle, base):
            draft = base / f".{uuid.uuid4().hex}.tmp"
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _PLAIN
            try:
                with os.fdopen(os.open(draft, flags, 0o666 if before is None else 0o600, dir_fd=handle), "wb") as file:
                    file.write(data)
                    file.flush()
                    if before is not None:
                        _keep_access(file.fileno(), before)
                    os.fsync(file.fileno())
                os.replace(draft, base / path.name, src_dir_fd=handle, dst_dir_fd=handle)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.unlink(draft, dir_fd=handle)
                raise
            if handle is not None:
                with contextlib.suppress(OSError):  # some file systems cannot sync a folder
                    os.fsync(handle)

    def _is_private(self, path: Path) -> bool:
        # Case is ignored, since many file systems ignore it.
        is_store = os.fspath(self.root / path).casefold() in self._private_names
        return is_store or any(part.casefold() == OWN_FOLDER for part in path.parts)

    @contextlib.contextmanager
    def _inside(self, folder: Path, *, create: bool = False) -> Iterator[tuple[int | None, Path]]:
        """A `dir_fd` and the path to put before a name, which together reach into `folder`."""
        if not _HAS_HANDLES:
            if create:
                (self.root / folder).mkdir(parents=True, exist_ok=True)
            yield None, self.root / folder
            return
        handle = os.open(self.root, _FOLDER)
        try:
            for name in folder.parts:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, dir_fd=handle)
                outer, handle = handle, os.open(name, _FOLDER, dir_fd=handle)
                os.close(outer)
            yield handle, Path()
        finally:
            os.close(handle)


def _is_same(status: os.stat_result, path: Path) -> bool:
    try:
        return os.path.samestat(status, path.stat())
    except FileNotFoundError:
        return False


def _keep_access(descriptor: int, before: os.stat_result) -> None:
    if sys.platform == "win32":
        return
    for owner in (before.st_uid, -1):  # only the superuser may give a file away, but others may keep its group
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, before.st_gid)
            break
    os.fchmod(descriptor, stat.S_IMODE(before.st_mode))
