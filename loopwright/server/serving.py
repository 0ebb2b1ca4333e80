"""Running the app on uvicorn."""

from __future__ import annotations

import socket
from collections.abc import Callable
from types import FrameType

import anyio
import uvicorn
from fastapi import FastAPI

from loopwright.core.base.errors import UsageError
from loopwright.core.runtime import engine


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
        self._wake: Callable[[], object] = lambda: None

    def stop(self) -> None:
        """Begin to shut down. Any thread may call it."""
        self.should_exit = True
        self._wake()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        self.stop()

    async def main_loop(self) -> None:
        # uvicorn's own looks at `should_exit` ten times a second, which is much of an idle server's work.
        stopping, call_soon = anyio.Event(), engine.call_soon_from_any_thread()
        self._wake = lambda: call_soon(stopping.set)
        while not await self.on_tick(0):
            with anyio.move_on_after(1):
                await stopping.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._waker.close()
        await super().shutdown(sockets)
