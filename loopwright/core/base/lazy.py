"""Importing on first use, so that a program pays at its start only for the parts that it uses."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping


def lazy_exports(package: str, homes: Mapping[str, str]) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, for names that are, or live in, the modules that `homes` gives."""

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
