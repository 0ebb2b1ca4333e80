"""Lazy imports, which keep start-up fast."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping


def lazy_exports(package: str, homes: Mapping[str, str]) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Make a package's `__getattr__` and `__dir__`. `homes` maps each lazy name to the module to import for it."""

    def get(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = importlib.import_module(homes[name])
        return home if home.__name__ == f"{package}.{name}" else getattr(home, name)

    return get, lambda: sorted({*vars(sys.modules[package]), *homes})


def import_llm_parts() -> None:
    """Load the classes that work with language models, for a lookup by name that could otherwise miss them."""
    importlib.import_module("loopwright.conditions.judge")
    importlib.import_module("loopwright.llm")
