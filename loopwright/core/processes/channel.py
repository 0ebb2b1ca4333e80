"""The messages between a run and a worker."""

from __future__ import annotations

import contextlib
import pickle
import socket
from typing import Any


class Channel:
    """One end of a pair of sockets. Users' values are `Parcel`s in a message, so reading one runs no code of theirs."""

    def __init__(self, end: socket.socket) -> None:
        end.settimeout(None)  # whatever default the application has set
        self._end = end
        self._reader = end.makefile("rb")

    def send(self, *message: Any) -> None:
        """Raises `EOFError` if the channel is cut."""
        try:
            self._end.sendall(pickle.dumps(message, pickle.HIGHEST_PROTOCOL), getattr(socket, "MSG_NOSIGNAL", 0))
        except OSError:
            raise EOFError from None

    def receive(self) -> Any:
        """Raises `EOFError` if the channel is cut."""
        try:
            return pickle.load(self._reader)
        except (OSError, pickle.UnpicklingError):
            raise EOFError from None

    def cut(self) -> None:
        """Interrupt any thread that is sending or receiving."""
        with contextlib.suppress(OSError):
            self._end.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reader.close()
        self._end.close()
