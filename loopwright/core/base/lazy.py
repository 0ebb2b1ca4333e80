"""Lazy imports, which keep start-up fast."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from types import ModuleType

PROVIDERS: dict[str, list[str]] = {}
"""The modules of higher layers that a lookup by name may need. The top-level package fills it in."""


def lazy_exports(package: str, homes: Mapping[str, str]) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Make a package's `__getattr__` and `__dir__`. `homes` maps each lazy name to the module to import for it."""

    def get(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = importlib.import_module(homes[name])
        return home if home.__name__ == f"{package}.{name}" else getattr(home, name)

    return get, lambda: sorted({*vars(sys.modules[package]), *homes})


def import_providers(of: str) -> list[ModuleType]:
    """Import the modules that `PROVIDERS` lists for `of`."""
    return [importlib.import_module(module) for module in PROVIDERS.get(of, ())]
