"""The bubblewrap command line that confines a program."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from loopwright.core.base.errors import UsageError
from loopwright.tools.shared.places import OWN_FOLDER, own_folder

SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# The rest of /etc stays out, as it can hold credentials.
_SETTINGS = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "mime.types", "fonts", "os-release"),
    *("passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "services", "protocols"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "pki/ca-trust", "pki/tls/certs"),
)
# Resolved once, before any command can redirect a link on the way.
_PYTHON = {path: path.resolve() for path in map(Path, (sys.prefix, sys.base_prefix, sys.base_exec_prefix))}

Mounts = dict[Path, list[str]]
"""For each place in the sandbox, the option that fills it."""


def unavailable(why: str) -> UsageError:
    """The refusal to run commands without a sandbox."""
    return UsageError(
        f"the shell has no sandbox: {why}. It needs Linux, the `bubblewrap` package and permission to create user "
        "namespaces. To run commands with all of your own access instead, set `sandbox: false`"
    )


def confined(
    root: Path, readable: Sequence[Path], writable: Sequence[Path], store: Sequence[Path], *, network: bool
) -> list[str]:
    """What to put before a program's arguments. The files of the `store` are hidden wherever they are."""
    if (bwrap := shutil.which("bwrap")) is None:
        raise unavailable("bwrap is not on the PATH")
    mounts = _visible(readable, [*writable, root])
    root, own = root.resolve(), own_folder(store[0] if store else None).resolve()
    if _holder(mounts, own) == "--bind":
        own.mkdir(exist_ok=True)  # or a command could make it a link, which artifacts would be saved through
    hidden = [
        folder
        for folder in sorted({own, (root / OWN_FOLDER).resolve()})
        if folder.is_dir() and _holder(mounts, folder) and not root.is_relative_to(folder)
    ]
    for file in store:
        if file.parent not in hidden:
            _hide(mounts, file)
    mounts |= {folder: ["--tmpfs"] for folder in hidden}
    for path in list(mounts):
        _pin(mounts, path)
    arguments = [bwrap, "--unshare-all", *["--share-net"] * network, "--cap-drop", "ALL", "--die-with-parent"]
    for path in sorted(mounts, key=lambda path: path.parts):  # a folder comes before what is inside it
        arguments += [*mounts[path], str(path)]
    for path in (Path("/"), *hidden):
        arguments += ["--remount-ro", str(path)]
    return [*arguments, "--chdir", str(root), "--"]


def _visible(readable: Sequence[Path], writable: Sequence[Path]) -> Mounts:
    """Each path is mounted at its real place only, so that what is hidden there has no second name."""
    for path in (*readable, *writable):
        _require_fixed(path, writable)
    system = filter(Path.exists, [*map(Path, _PROGRAMS), *(Path("/etc", name) for name in _SETTINGS)])
    mounts: Mounts = {Path("/proc"): ["--proc"], Path("/dev"): ["--dev"], Path("/tmp"): ["--tmpfs"]}
    mounts |= {path: ["--ro-bind", str(path)] for path in system}
    reals = _PYTHON | {path: path.resolve() for path in (*readable, *writable)}
    mounts |= {real: ["--bind" if path in writable else "--ro-bind", str(real)] for path, real in reals.items()}
    for path, real in (reals | {link: link.resolve() for link in _links_to_python()}).items():
        if path not in mounts and _holder(mounts, path) is None:
            mounts[path] = ["--symlink", str(real)]
    return mounts


def _require_fixed(path: Path, writable: Sequence[Path]) -> None:
    if not path.exists():
        raise UsageError(f"the shell is to be given {path}, which does not exist: create it, or drop it")
    for link in filter(Path.is_symlink, (path, *path.parents)):
        if any(link.parent.resolve().is_relative_to(folder.resolve()) for folder in writable):
            raise UsageError(f"{link} is a link that a command could point anywhere: give the shell its target")


def _holder(mounts: Mounts, path: Path) -> str | None:
    """The option through which the host's `path` shows in the sandbox, if it does."""
    option = next((mounts[folder][0] for folder in path.parents if folder in mounts), None)
    return option if option in ("--bind", "--ro-bind", "--symlink") else None


def _hide(mounts: Mounts, path: Path) -> None:
    holder = _holder(mounts, path)
    if holder == "--bind" and not path.exists():
        with suppress(FileExistsError):
            path.touch(exist_ok=False)  # SQLite ignores an empty journal, but would obey one that a command wrote
    if holder is not None and path.exists():
        mounts[path] = ["--ro-bind", os.devnull]


def _pin(mounts: Mounts, path: Path) -> None:
    """Make mounts of the writable folders above a mount. Else renaming one would expose it to the next command."""
    if _holder(mounts, path) == "--bind":
        for folder in path.parents:
            if folder in mounts:
                break
            mounts[folder] = ["--bind", str(folder)]


def _links_to_python() -> Iterator[Path]:
    path = Path(sys.executable)
    while path.is_symlink():
        yield path
        path = Path(os.path.normpath(path.parent / path.readlink()))
