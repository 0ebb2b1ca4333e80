"""Modules that `import` cannot find by name, such as those in a workflow's folder."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import Protocol
from weakref import WeakValueDictionary


class PrivateModules(Protocol):
    """Some modules of one origin. Unpickled in another process, it runs them there on first use."""

    @property
    def loaded(self) -> Mapping[str, ModuleType]:
        """Those that have run, by name."""

    def named(self, name: str, file: str | None) -> ModuleType:
        """The module with this `__name__` and `__file__`."""


in_use: WeakValueDictionary[str, PrivateModules] = WeakValueDictionary()
"""By a key that stays the same across processes."""
