"""What runs in a worker process."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import signal
import socket
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from loopwright.core.definitions.fields import maybe_await
from loopwright.core.processes.channel import Channel
from loopwright.core.processes.context import Caller, WorkerContext
from loopwright.core.processes.pickling import Packer, Parcel
from loopwright.core.runtime import engine

_channel: Channel


class Surroundings(NamedTuple):
    """What a process inherits when it starts. A worker outlasts changes to these, so each call brings them."""

    directory: str
    path: list[str]
    environment: dict[str, str]

    @classmethod
    def here(cls) -> Surroundings:
        return cls(os.getcwd(), list(sys.path), dict(os.environ))

    def adopt(self) -> None:
        os.chdir(self.directory)
        if sys.path != self.path:
            sys.path[:] = self.path
            importlib.invalidate_caches()
        for name in os.environ.keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update(self.environment.items() - os.environ.items())


def start(channel: socket.socket, lifeline: Connection) -> None:
    """Arrange that this process, and all that it starts, ends when the far end of `lifeline` is closed."""
    global _channel
    _channel = Channel(channel)
    if sys.platform != "win32":
        os.setsid()  # Ctrl-C is left to the parent. A mere group would be stopped for touching the terminal
    _kill_group_on_close(lifeline.fileno())  # native code may never let the thread below run
    _take_forks_along()
    threading.Thread(target=_end_with, args=(lifeline,), name="loopwright lifeline", daemon=True).start()


def _kill_group_on_close(watched: int) -> None:
    """Have the kernel, if it can, end this process's group once the far end of a pipe is closed."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(watched, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(watched, fcntl.F_SETFL, fcntl.fcntl(watched, fcntl.F_GETFL) | os.O_ASYNC)


def _take_forks_along() -> None:
    """A fork that outlived this process would hold open the pipe by which loky learns of its death."""
    if sys.platform == "linux":
        watched, *held = os.pipe()
        _kill_group_on_close(watched)
        os.register_at_fork(after_in_child=lambda: os.close(held.pop()) if held else None)


def _end_with(lifeline: Connection) -> None:
    with contextlib.suppress(OSError, EOFError):
        lifeline.recv_bytes()
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def serve_call() -> None:
    """Read one call from the channel, make it, and send how it ended."""
    packer = Packer(is_worker=True)
    caller = Caller(_channel, packer)
    call = _channel.receive()
    try:
        ending = "returned", _make_call(caller, packer, *call)
    except BaseException as error:
        ending = "raised", packer.pack_error(error)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    caller.hang_up(*ending)


def _make_call(
    caller: Caller, packer: Packer, surroundings: Surroundings, span: Any, function: Parcel, input: Parcel
) -> Any:
    surroundings.adopt()
    with contextlib.ExitStack() as stack:
        if span is not None:
            from loopwright.core.processes import spans

            stack.enter_context(spans.traced_by(caller, span))
        step, value, ctx = packer.unpack(function), packer.unpack(input), WorkerContext(caller)
        caller.ask("begin")
        output = step(value, ctx)
        if inspect.isawaitable(pending := output):
            output = engine.run_blocking(lambda: maybe_await(pending))
    writes = [(key, how, packer.pack(value, f"state[{key!r}]")) for key, how, value in ctx._writes()]
    return packer.pack(output, "the step's output", "Return plain data, such as a list in place of a generator"), writes
