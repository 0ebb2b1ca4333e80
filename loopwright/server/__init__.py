"""An HTTP API and a page for starting, watching and steering runs."""

from loopwright.core.base import extras

extras.require("server", "fastapi", "uvicorn")

from loopwright.server.app import create_app

__all__ = ["create_app"]
