"""Checks for optional dependencies, with the command that installs them."""

from __future__ import annotations

import importlib.util
import shlex
import sys
from pathlib import Path

from loopwright.core.base.errors import UsageError


def require(extra: str, *packages: str) -> None:
    """Fail unless the packages that `extra` brings are installed. Nothing is imported."""
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise UsageError(f"the `{extra}` extra is not installed. Install it with: {install_command(extra)}")


def install_command(extra: str) -> str:
    """A command that adds `extra` to the running Python.

    It names the libraries themselves. Asked for `loopwright[extra]`, an installer may look for that name in an index.
    """
    from importlib import metadata

    try:
        declared = [line.partition(";") for line in metadata.requires("loopwright") or ()]
    except metadata.PackageNotFoundError:
        declared = []
    libraries = [name.strip() for name, _, marker in declared if f"'{extra}'" in marker.replace('"', "'")]
    checkout = Path(__file__).parents[3]
    return command_to_install(*libraries or [f"{checkout}[{extra}]"])


def command_to_install(*requirements: str) -> str:
    """A command that adds `requirements` to the running Python."""
    wanted = " ".join(map(_quoted, requirements))
    python = _quoted(sys.executable)
    if importlib.util.find_spec("pip") is None:  # uv makes its environments without pip
        return f"uv pip install --python {python} {wanted}"
    return f"{python} -m pip install {wanted}"


def _quoted(word: str) -> str:
    if sys.platform == "win32":
        return f'"{word}"' if set(word) & set(" <>&") else word
    return shlex.quote(word)
