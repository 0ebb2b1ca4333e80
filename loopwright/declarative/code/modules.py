"""Running the Python files in a workflow's folder."""

from __future__ import annotations

import builtins
import collections
import importlib.util
import sys
import threading
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from loopwright.core.base import private_modules

PACKAGE = "loopwright_workflow"
"""Every folder's files go by this package name, so stored classes are found again wherever the folder is."""

_importing = threading.RLock()
_unpickled: collections.deque[FolderModules] = collections.deque(maxlen=32)
"""Keeps a worker process from running a folder's files again for each call."""


class FolderModules:
    """One load's own copies of a folder's modules.

    They import each other through a private `__import__`, so `sys.path` is untouched, no installed module is shadowed
    and two folders may use the same file names. They are compiled from source, as a bytecode cache can miss an edit.
    """

    def __init__(self, folder: Path, key: str | None = None) -> None:
        self.folder = folder
        self.loaded: dict[str, ModuleType] = {}
        self._builtins = {**vars(builtins), "__import__": self._import}
        self._key = key or uuid.uuid4().hex
        self._sources: dict[Path, bytes] = {}
        private_modules.in_use[self._key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """With the sources, so that a worker process runs what was loaded even if a file has been edited since."""
        return _same_load, (self.folder, self._key, dict(self._sources))

    def named(self, name: str, file: str | None) -> ModuleType:
        """The module with this `__name__` and `__file__`."""
        return self.module(name.split(".")[1:], Path(file) if file else None)

    def remember(self, sources: Mapping[Path, bytes]) -> None:
        """Use these in place of what the files now hold."""
        self._sources = {**sources, **self._sources}

    def module(self, parts: Sequence[str], file: Path | None = None) -> ModuleType:
        """The module at `parts` beneath the folder, run on first use."""
        name = ".".join((PACKAGE, *parts))
        with _importing:
            parent = self.module(parts[:-1]) if parts else None
            if name not in self.loaded:
                self._run(name, file or self._find(parts))
                if parent is not None:
                    vars(parent).setdefault(parts[-1], self.loaded[name])
            return self.loaded[name]

    def _find(self, parts: Sequence[str]) -> Path:
        if path := self._path_of(parts):
            return path
        raise ModuleNotFoundError(f"No module named {'.'.join(parts)!r} in {self.folder}", name=".".join(parts))

    def _path_of(self, parts: Sequence[str]) -> Path | None:
        base = self.folder.joinpath(*parts)
        files = (base / "__init__.py", base.with_name(f"{base.name}.py")) if parts else ()
        return next((file for file in files if file.is_file()), base if base.is_dir() else None)

    def _run(self, name: str, path: Path) -> None:
        home = path if path.is_dir() else path.parent if path.name == "__init__.py" else None
        module = ModuleType(name)
        vars(module).update(__builtins__=self._builtins, __package__=name if home else name.rpartition(".")[0])
        if home:
            module.__path__ = [str(home)]
        self.loaded[name] = module
        sys.modules.update(self.loaded)  # dataclasses, pydantic and pickle look a class's module up there
        if path in self._sources or path.is_file():
            module.__file__ = str(path)
            try:
                source = self._sources[path] = self._sources.get(path) or path.read_bytes()
                exec(compile(source, path, "exec", dont_inherit=True), vars(module))
            except BaseException:
                del self.loaded[name]
                self._sources.pop(path, None)
                sys.modules.pop(name, None)
                raise

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        importer, parts = globals or {}, name.split(".") if name else []
        here = (importer.get("__package__") or PACKAGE).split(".")[1:]
        if level > len(here) + 1:
            raise ImportError("a relative import cannot leave the workflow's folder")
        base = here[: len(here) + 1 - level] if level else self._home_of(parts[0], here, importer.get("__file__"))
        if base is None and parts[0] == self.folder.name and not _is_elsewhere(parts[0], self.folder):
            base, parts = [], parts[1:]  # the folder by its own name, as a package
            if not fromlist:
                self.module(parts)
                return self.module([])
        if base is None:
            return builtins.__import__(name, globals, locals, fromlist or (), level)
        module = self.module([*base, *parts])
        for member in fromlist or ():
            if hasattr(module, "__path__") and not hasattr(module, member) and self._path_of([*base, *parts, member]):
                setattr(module, member, self.module([*base, *parts, member]))
        return module if fromlist else self.module([*base, *parts[:1]])

    def _home_of(self, name: str, here: list[str], importer: str | None) -> list[str] | None:
        """Where in the folder `import name` leads: beside the importer, as for a script, or to the top. Else None."""
        if name in sys.stdlib_module_names:
            return None
        in_package = self.folder.joinpath(*here, "__init__.py").is_file()
        for base in ([],) if in_package or not here else (here, []):
            path = self._path_of([*base, name])
            if path and str(path) != importer and (path.is_file() or not _is_installed(name)):
                return list(base)
        return None


def _same_load(folder: Path, key: str, sources: Mapping[Path, bytes]) -> FolderModules:
    modules = private_modules.in_use.get(key)
    if not isinstance(modules, FolderModules):
        _unpickled.append(modules := FolderModules(folder, key))
    modules.remember(sources)
    return modules


def _is_elsewhere(name: str, folder: Path) -> bool:
    """Whether `name` is a module other than `folder`."""
    if name in sys.stdlib_module_names or name in sys.modules:
        return True
    spec = importlib.util.find_spec(name)
    return spec is not None and folder not in [Path(p).resolve() for p in spec.submodule_search_locations or ()]


def _is_installed(name: str) -> bool:
    """Whether `name` is more than a bare directory on `sys.path`."""
    if module := sys.modules.get(name):
        return getattr(module, "__file__", None) is not None
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None
