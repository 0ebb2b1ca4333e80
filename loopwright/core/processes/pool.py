"""The worker processes that all the runs of this process share."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.util
import os
import re
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from weakref import WeakSet

import loky
from loky.backend import get_context

from loopwright.core.base.errors import LoopwrightError, UsageError
from loopwright.core.processes import worker
from loopwright.core.processes.channel import Channel

_IDLE_SECONDS = 300


class WorkerLost(LoopwrightError):
    """The process that ran a step died."""


class Worker:
    """One process, in a loky executor of its own, since an executor fails all its jobs when any one process ends.

    Values go through a channel and not through loky's queues, which hang if a process dies part-way through a message.
    """

    def __init__(self) -> None:
        (ours, theirs), (watched, self._lifeline) = socket.socketpair(), multiprocessing.Pipe(duplex=False)
        self.channel = Channel(ours)
        self.has_served = False
        self._far_ends = theirs, watched
        """Kept open for the process that loky starts in place of one that was idle or leaked memory."""
        self._modules: dict[str, ModuleSpec] = {}
        self._executor = loky.ProcessPoolExecutor(
            1, timeout=_IDLE_SECONDS, context=get_context("loky"), initializer=worker.start, initargs=self._far_ends
        )
        self._death: BaseException | None = None
        _alive.add(self)

    def note_modules(self, modules: Mapping[str, ModuleSpec]) -> bool:
        """Whether it may import these modules: none has been reloaded here since it did."""
        return all(self._modules.setdefault(name, spec) is spec for name, spec in modules.items())

    def expect_call(self) -> None:
        """Have the process read a call from the channel, which is cut if it dies."""
        try:
            self._executor.submit(worker.serve_call).add_done_callback(self._note_end)
        except loky.BrokenProcessPool:
            self.channel.cut()

    def _note_end(self, job: Future[None]) -> None:
        if (error := job.exception()) is not None:
            self._death = error
            self.channel.cut()

    def lost(self) -> WorkerLost:
        code = re.search(r"exit codes of the workers are \{(.+?)\}", str(self._death))
        return WorkerLost(
            f"its worker process died{f' with {code[1]}' if code else ''}. The usual causes are a lack of memory, a "
            "crash in native code and os._exit: see the standard error, or lower LOOPWRIGHT_PROCESSES to save memory"
        )

    def kill(self) -> None:
        """End the process and those that it started, from any thread and without waiting."""
        self.channel.cut()
        self._lifeline.close()

    def close(self, *, kill: bool = True) -> None:
        """End the process, and wait until it is gone."""
        self._executor.shutdown(kill_workers=kill)
        for end in (self.channel, self._lifeline, *self._far_ends):
            end.close()


class Pool:
    """A thread looks after each call that runs. The other calls queue, whichever event loop they come from."""

    def __init__(self) -> None:
        if multiprocessing.current_process().daemon:
            raise UsageError(
                "process=True needs worker processes, and a daemonic process (such as one of multiprocessing.Pool's) "
                "may start none. Drop `process`, or start this process with daemon=False"
            )
        self._threads = ThreadPoolExecutor(_size(), "loopwright process")
        self._idle: list[Worker] = []
        # A process that multiprocessing started waits for its children before loky's own exit hook can end them.
        multiprocessing.util.Finalize(None, self._dismiss, exitpriority=20)

    def _dismiss(self) -> None:
        while self._idle:
            self._idle.pop().close(kill=False)

    def submit(self, work: Callable[[], None]) -> Future[None]:
        return self._threads.submit(work)

    def take(self, modules: Mapping[str, ModuleSpec]) -> Worker:
        """The worker that was used last, whose imports are the likeliest to serve again, or else a new one."""
        while True:
            try:
                taken = self._idle.pop()
            except IndexError:
                taken = Worker()
            if taken.note_modules(modules):
                return taken
            taken.close()

    def give_back(self, used: Worker) -> None:
        used.has_served = True
        self._idle.append(used)


def _size() -> int:
    if not (setting := os.environ.get("LOOPWRIGHT_PROCESSES", "").strip()):
        return int(loky.cpu_count())
    with contextlib.suppress(ValueError):
        if int(setting) > 0:
            return int(setting)
    raise UsageError(f"LOOPWRIGHT_PROCESSES is {setting!r}. Set it to a whole number from 1 up, or unset it")


_pool: Pool | None = None
_making = threading.Lock()
_alive: WeakSet[Worker] = WeakSet()


def shared_pool() -> Pool:
    """This process's pool."""
    global _pool
    with _making:
        _pool = _pool or Pool()
        return _pool


def _leave_to_parent() -> None:
    """A fork has none of the pool's threads, and its copy of a lifeline would keep a worker from ending."""
    global _pool, _making
    _pool, _making = None, threading.Lock()
    for each in _alive:
        each._lifeline.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
