"""Finding a stored class among those that are already loaded."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable
from typing import Any

from loopwright.core.base.errors import StoreError, UsageError
from loopwright.core.base.lazy import import_providers
from loopwright.core.journal.store import own_modules

_SCRIPTS = ("__main__", "__mp_main__")
_OWN = "loopwright"


def name_of(cls: type) -> str:
    """The name that a class is stored under. Loopwright's own leave their module out, so that they are free to move."""
    return f"{_OWN if is_own(cls) else cls.__module__}:{cls.__qualname__}"


def is_own(cls: type) -> bool:
    """Whether Loopwright defines the class, so that an upgrade may change it under a stored run."""
    return str(cls.__module__).partition(".")[0] == _OWN


class Classes:
    """Looks classes up by stored name. It imports nothing that a name says, and runs no module's `__getattr__`."""

    def __init__(self, preferred: Iterable[type]) -> None:
        self._preferred = tuple(preferred)
        self._searched: dict[str, list[type]] = {}
        for cls in self._preferred:
            if not isinstance(cls, type):
                raise UsageError(f"types must hold classes, not {cls!r}.")

    def find(self, name: str, fault: Callable[[Any], str | None] = lambda cls: None) -> Any:
        """The one class called `name` in which `fault` finds nothing wrong."""
        candidates = self._candidates(name)
        fitting = [cls for cls in candidates if not fault(cls)]
        if len(fitting) == 1:
            return fitting[0]
        self._searched.pop(name, None)
        if fitting:
            raise StoreError(
                f"The stored class {name} is ambiguous: {len(fitting)} loaded classes fit it. "
                "Define it once, at the top of a module, or pass the right one in SqliteStore(types=[...])."
            )
        if candidates:
            raise StoreError(
                f"The class {name} has changed since it was stored: {fault(candidates[0])}. "
                "Restore its old definition, or start a new run."
            )
        raise StoreError(
            f"The stored class {name} is not loaded, and a store imports nothing. "
            "Import its module first, or pass the class in SqliteStore(types=[...])."
        )

    def forget(self) -> None:
        """Drop what earlier searches found."""
        self._searched = {name: found for name, found in self._searched.items() if name.startswith(f"{_OWN}:")}

    def _candidates(self, name: str) -> list[type]:
        if found := [cls for cls in self._preferred if name_of(cls) == name] or _in_module(name):
            return list(dict.fromkeys(found))
        if not (found := self._searched.get(name, [])):
            if len(self._search(name)) > 1:
                gc.collect()  # A class outlives its last use until a collection.
            found = self._searched[name] = self._search(name)
        return found

    def _search(self, name: str) -> list[type]:
        module, _, qualname = name.partition(":")
        if module == _OWN:
            import_providers("stored classes")
            return [cls for cls in _loaded(qualname) if is_own(cls)]
        loaded = [(cls, cls.__module__) for cls in _loaded(qualname)]
        return (
            [cls for cls, home in loaded if home == module]
            or [cls for cls in set(self._preferred) if cls.__qualname__ == qualname]
            # A file is `__main__` in the process that runs it, and has its own name in one that imports it.
            or [cls for cls, home in loaded if module in _SCRIPTS or home in _SCRIPTS]
        )


def _in_module(name: str) -> list[type]:
    module, _, qualname = name.partition(":")
    found: object = own_modules.get({}).get(module) or sys.modules.get(module)
    for part in qualname.split("."):
        try:
            found = object.__getattribute__(found, "__dict__").get(part)  # Does not wake a lazily loaded module.
        except AttributeError:
            return []
    return [found] if isinstance(found, type) and found.__qualname__ == qualname else []


def _loaded(qualname: str) -> list[type]:
    classes: list[type] = [object]
    seen = {id(object)}
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        for subclass in subclasses:
            if id(subclass) not in seen:
                seen.add(id(subclass))
                classes.append(subclass)
    named = [cls for cls in classes if cls.__qualname__ == qualname]
    # `dataclass(slots=True)` returns a copy of the class, and may keep the original alive.
    copied = {id(vars(cls).get("__dataclass_fields__", cls)) for cls in named if "__slots__" in vars(cls)}
    return [cls for cls in named if "__slots__" in vars(cls) or id(vars(cls).get("__dataclass_fields__")) not in copied]
