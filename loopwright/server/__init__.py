"""An HTTP API and a page for starting, watching and steering runs."""

import importlib.util

from loopwright.core.errors import UsageError

if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
    raise UsageError("the server needs its extra: run `pip install 'loopwright[server]'`")

from loopwright.server.app import create_app

__all__ = ["create_app"]
