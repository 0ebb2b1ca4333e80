"""Running the app on uvicorn."""

from __future__ import annotations

import socket

import uvicorn
from fastapi import FastAPI

from loopwright.core.base.errors import UsageError


def listen(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 picks a free one."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"cannot listen on {host}:{port} ({error.strerror}). Give another --port or --host") from None


class Server(uvicorn.Server):
    """Interrupts the runs before it waits for connections to close, since an event stream lasts as long as its run."""

    def __init__(self, app: FastAPI) -> None:
        super().__init__(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5))
        self._waker = app.state.waker

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._waker.close()
        await super().shutdown(sockets)
