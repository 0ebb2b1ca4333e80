"""Where a run keeps its own files, and the folder that tools work in."""

from __future__ import annotations

import os
from pathlib import Path

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.execution.inspection import store_of

OWN_FOLDER = ".loopwright"
_STORE_SUFFIXES = ("", "-wal", "-shm", "-journal", "-owners")


def store_path(ctx: Context) -> Path | None:
    """The run's store, if it is a file."""
    path = getattr(store_of(ctx), "path", None)
    return None if path is None else Path(os.path.realpath(path))


def store_files(ctx: Context) -> list[Path]:
    """Every file that the run's store may use. Merely opening and closing one drops this process's locks on it."""
    path = store_path(ctx)
    return [] if path is None else [Path(f"{path}{suffix}") for suffix in _STORE_SUFFIXES]


def own_folder(store: Path | None) -> Path:
    """The `.loopwright` folder that holds a store, or else the one next to it, or with no store the one here."""
    if store is None:
        return Path(OWN_FOLDER).absolute()
    return store.parent if store.parent.name == OWN_FOLDER else store.parent / OWN_FOLDER


def real_root(root: Path | str) -> Path:
    """`root` without symlinks, or raise `UsageError` if it is no folder."""
    if not os.path.isdir(root):
        raise UsageError(f"`root` is {root}, which is not a folder: create it, or name another")
    return Path(os.path.realpath(root))
