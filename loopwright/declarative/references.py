"""From `steps.py:name` to the object, without reaching any code that the file has no right to."""

from __future__ import annotations

import importlib
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from loopwright.core.errors import hint
from loopwright.declarative.modules import FolderModules


class References:
    """Resolves names to the Python files inside `folder`, and to the installed modules in `allowed`."""

    def __init__(self, folder: Path, allowed: Iterable[str]) -> None:
        self.modules = FolderModules(folder)
        self._folder = folder
        self._allowed = tuple(allowed)
        self._failures: dict[str, str] = {}

    def resolve(self, reference: str) -> Any:
        """The object that `reference` names. A bad one raises `ValueError`."""
        where, _, name = reference.rpartition(":")
        found: Any = self._file(where) if where.endswith(".py") else self._installed(where, name)
        for part in name.split("."):
            if part.startswith("__") or not hasattr(found, part):
                raise ValueError(f"{where} has no {name!r}.{hint(part, _own_names(found))}")
            found = getattr(found, part)
            if isinstance(found, ModuleType):
                raise ValueError(f"{part} in {where} is a module: name what {where} itself defines")
        return found

    def _file(self, where: str) -> ModuleType:
        try:
            path = (self._folder / where.replace("\\", "/")).resolve()
            inside = path.is_relative_to(self._folder)
            exists = inside and path.is_file()
        except (OSError, RuntimeError) as error:
            raise ValueError(f"cannot read {where}: {error}") from None
        if not inside:
            raise ValueError(
                f"{where} is outside the workflow's folder. Move it inside, or install it and use --allow-import"
            )
        if not exists:
            nearby = (file.relative_to(self._folder).as_posix() for file in path.parent.glob("*.py"))
            raise ValueError(f"there is no {where} in {self._folder}.{hint(where, nearby)}")
        parts = path.relative_to(self._folder).with_suffix("").parts
        is_package = len(parts) > 1 and parts[-1] == "__init__"
        return self._imported(where, lambda: self.modules.module(parts[:-1] if is_package else parts, path))

    def _installed(self, module: str, name: str) -> ModuleType:
        if any(module == allowed or module.startswith(f"{allowed}.") for allowed in self._allowed):
            return self._imported(module, lambda: importlib.import_module(module))
        if (self._folder / (file := f"{module.replace('.', '/')}.py")).is_file():
            raise ValueError(f"{module} names an installed module, not a file. Did you mean '{file}:{name}'?")
        raise ValueError(
            f"the installed module {module} is not allowed. If you trust this file, pass --allow-import {module} "
            f"(in Python, allow_import=[{module!r}])"
        )

    def _imported(self, where: str, run: Callable[[], ModuleType]) -> ModuleType:
        if where not in self._failures:
            try:
                return run()
            except (Exception, SystemExit) as error:
                self._failures[where] = f"importing {where} failed{self._place_of(error)}: {_described(error)}"
        raise ValueError(self._failures[where])

    def _place_of(self, error: BaseException) -> str:
        """The last line in the folder that the error passed through."""
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            places.append((str(error.filename), error.lineno))
        own = [(Path(file), line) for file, line in places if Path(file).is_relative_to(self._folder)]
        own = [(file, line) for file, line in own if "site-packages" not in file.relative_to(self._folder).parts]
        return f" at {own[-1][0].relative_to(self._folder).as_posix()}:{own[-1][1]}" if own else ""


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"


def _own_names(holder: Any) -> list[str]:
    members = getattr(holder, "__dict__", {})
    return [name for name, value in members.items() if not name.startswith("_") and not isinstance(value, ModuleType)]
