"""Importing the libraries that only some toolsets need."""

from __future__ import annotations

import importlib

from loopwright.core.base import extras
from loopwright.core.runtime import engine


async def require(module: str, extra: str) -> None:
    """Import an optional library without holding up the event loop, or say how to install it."""
    extras.require(extra, module.partition(".")[0])
    await engine.in_thread(importlib.import_module, module)
