"""Running a program so that neither it nor its children outlive the call, and keeping the ends of its output."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from loopwright.core.runtime import engine

# Only this process holds the other end of the script's input. When it dies, however it dies, `read` returns.
_SUPERVISOR = """\
exec 3<&0 4>&2 </dev/null 2>/dev/null
{ read -r _ <&3; kill -s KILL 0; } >/dev/null 4>&- &
(exec "$@" 2>&4 3<&- 4>&-)
status=$?
kill $! && wait $!
exit $status
"""


class CommandResult(NamedTuple):
    """How a command ended. `output` is its standard output and error together, cut in the middle if too long."""

    exit_code: int
    output: str


class Output:
    """The start and the end of a stream, `limit` bytes in all, with the values of `secrets` masked."""

    def __init__(self, limit: int, secrets: Mapping[str, str]) -> None:
        self._limit = limit
        longest_first = sorted(secrets.items(), key=lambda secret: -len(secret[1]))
        self._masks = [(os.fsencode(value), f"[{name}]".encode()) for name, value in longest_first if value]
        self._margin = max((len(value) for value, _ in self._masks), default=0)
        self._head = self._tail = self._held = b""
        self._total = 0

    def drain(self, stream: IO[bytes]) -> None:
        """Read `stream` to its end."""
        with stream:
            while chunk := stream.read(65536):
                # The last bytes are held back, since they may be the start of a secret.
                data = self._masked(self._held + chunk)
                cut = max(0, len(data) - self._margin)
                self._held = data[cut:]
                self._keep(data[:cut])

    def text(self) -> str:
        """What has been read."""
        lost = self._total - len(self._head) - len(self._tail)
        gap = f"\n[Cut: {lost:,} bytes of output are left out here.]\n".encode() if lost else b""
        return (self._head + gap + self._tail + self._held).decode(errors="replace").replace("\0", "\ufffd")

    def _masked(self, data: bytes) -> bytes:
        for value, mask in self._masks:
            data = data.replace(value, mask)
        return data

    def _keep(self, data: bytes) -> None:
        self._total += len(data)
        room = self._limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[self._limit // 2 - self._limit :]


async def run_program(
    arguments: Sequence[str], folder: Path, environment: Mapping[str, str], output: Output, timeout: float | None
) -> CommandResult:
    """Run a program with no input. At `timeout`, end it and raise `TimeoutError` with its output so far."""
    process = _start(arguments, folder, environment)
    reader = threading.Thread(target=output.drain, args=(process.stdout,), daemon=True)
    try:
        reader.start()
        with engine.CancelScope() as deadline:
            if timeout is not None:
                engine.cancel_in(deadline, timeout)
            await engine.in_thread(process.wait)
    finally:
        _kill(process)
        with engine.CancelScope(shield=True):
            await engine.in_thread(_reap, process, reader)
    if deadline.cancelled_caught:
        raise TimeoutError(f"the command was ended at its timeout of {timeout:g} s. Output so far:\n{output.text()}")
    return CommandResult(process.returncode, output.text())


def _start(arguments: Sequence[str], folder: Path, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            arguments if sys.platform == "win32" else ["/bin/sh", "-c", _SUPERVISOR, "sh", *arguments],
            bufsize=0,
            stdin=subprocess.DEVNULL if sys.platform == "win32" else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env=environment,
            start_new_session=True,  # a group of its own to kill, and no terminal to type into
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise ValueError("that is too long to pass to a program. Put it in a file, and run the file") from None
        raise


def _kill(process: subprocess.Popen[bytes]) -> None:
    strays = []
    if process.returncode is None:
        import psutil

        with contextlib.suppress(psutil.Error):
            strays = psutil.Process(process.pid).children(recursive=True)  # some may have left the group
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    for stray in strays:
        with contextlib.suppress(psutil.Error):
            stray.kill()


def _reap(process: subprocess.Popen[bytes], reader: threading.Thread) -> None:
    if process.stdin is not None:
        process.stdin.close()
    process.wait()
    reader.join(2)  # without a sandbox, a daemon that got away may hold the pipe for ever
