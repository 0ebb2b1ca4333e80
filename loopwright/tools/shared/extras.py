"""Importing the libraries that only some toolsets need."""

from __future__ import annotations

import importlib

from loopwright.core import engine
from loopwright.core.errors import UsageError


async def require(module: str, extra: str) -> None:
    """Import an optional library without holding up the event loop, or say how to install it."""
    try:
        await engine.in_thread(importlib.import_module, module)
    except ImportError as error:
        raise UsageError(f"the `{extra}` tools need a library ({error}): pip install 'loopwright[{extra}]'") from None
