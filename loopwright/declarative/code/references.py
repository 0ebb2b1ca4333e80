"""From `steps.py:name` to the object, without reaching any code that the file has no right to."""

from __future__ import annotations

import importlib.util
import os
import re
import symtable
import traceback
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from loopwright.core.base.errors import hint
from loopwright.declarative.code.modules import FolderModules


class References:
    """Resolves names to the Python files inside `folder`, and to the installed modules in `allowed`."""

    def __init__(self, folder: Path, allowed: Iterable[str]) -> None:
        self.modules = FolderModules(folder)
        self._folder = folder
        self._allowed = tuple(allowed)
        self._failures: dict[str, str] = {}
        self.named: set[Path] = set()
        self._module = cache(self.module)

    def module(self, where: str, beside: Path | None = None, name: str = "") -> ModuleType:
        """The file or installed module `where`. A file's path starts at `beside`, by default the folder."""
        if not where.endswith(".py"):
            self._require_allowed(where, name)
            return self._imported(where, lambda: importlib.import_module(where))
        path = self.file(where, beside)
        parts = path.relative_to(self._folder).with_suffix("").parts
        is_package = len(parts) > 1 and parts[-1] == "__init__"
        return self._imported(where, lambda: self.modules.module(parts[:-1] if is_package else parts, path))

    def resolve(self, reference: str, beside: Path | None = None) -> Any:
        """The object that `reference` names. A bad one raises `ValueError`."""
        where, _, name = reference.rpartition(":")
        found: Any = self._module(where, beside, name)
        for part in name.split("."):
            if part.startswith("__") or not hasattr(found, part):
                raise ValueError(f"{where} has no {name!r}.{hint(part, _own_names(found))}")
            found = getattr(found, part)
            if isinstance(found, ModuleType):
                raise ValueError(f"{part} in {where} is a module: name what {where} itself defines")
        return found

    def inspect(self, where: str, beside: Path, name: str = "") -> None:
        """Raise `ValueError` if it shows, without running anything, that `where` is out of reach or lacks `name`."""
        if not where.endswith(".py"):
            return self._require_allowed(where, name)
        try:
            source = self.file(where, beside).read_bytes()
            symbols = symtable.symtable(importlib.util.decode_source(source), where, "exec").get_identifiers()
        except (OSError, SyntaxError, UnicodeError, RecursionError, MemoryError) as error:
            raise ValueError(f"{where} is not valid Python: {error}") from None
        is_dynamic = re.search(rb"import \*|\bglobal(s\(| )|def __getattr__", source)
        if name and (first := name.partition(".")[0]) not in symbols and not is_dynamic:
            raise ValueError(f"{where} has no {name!r}.{hint(first, symbols)}")

    def mention(self, word: str) -> bool:
        """Whether any of the folder's Python files that were named or run has `word` in it."""
        return word in self._code and bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", self._code))

    @cached_property
    def _code(self) -> str:
        """Read once, when the whole workflow has been built."""
        run = [Path(file) for module in self.modules.loaded.values() if (file := vars(module).get("__file__"))]
        sources = (file for file in {*self.named, *run} if file.suffix == ".py" and os.access(file, os.R_OK))
        return "\n".join(file.read_text("utf-8", "replace") for file in sources)

    def file(self, where: str, beside: Path | None = None) -> Path:
        """The file at `where`, which must be inside the folder."""
        beside = beside or self._folder
        try:
            path = (beside / where.replace("\\", "/")).resolve()
            inside = path.is_relative_to(self._folder)
            exists = inside and path.is_file()
        except (OSError, RuntimeError, ValueError) as error:
            raise ValueError(f"cannot read {where}: {error}") from None
        if not inside:
            other = ", or install it and use --allow-import" * where.endswith(".py")
            raise ValueError(f"{where} is outside the workflow's folder. Move it inside{other}")
        if not exists:
            siblings = path.parent.iterdir() if path != self._folder and path.parent.is_dir() else ()
            nearby = (Path(os.path.relpath(f, beside)).as_posix() for f in siblings if f.suffix == path.suffix)
            raise ValueError(f"there is no {where} in {beside}.{hint(where, nearby)}")
        self.named.add(path)
        return path

    def _require_allowed(self, module: str, name: str) -> None:
        if any(module == allowed or module.startswith(f"{allowed}.") for allowed in self._allowed):
            return
        if os.path.isfile(self._folder / (file := f"{module.replace('.', '/')}.py")):
            meant = f"{file}:{name}" if name else file
            raise ValueError(f"{module} names an installed module, not a file. Did you mean '{meant}'?")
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
