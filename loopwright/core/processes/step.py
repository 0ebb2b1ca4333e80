"""One call of a function in a worker process, as the run sees it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from loopwright.core.api.context import Context
from loopwright.core.processes.host import Host
from loopwright.core.processes.pickling import Packer
from loopwright.core.processes.pool import Pool, Worker, shared_pool
from loopwright.core.processes.worker import Surroundings
from loopwright.core.runtime import engine

Step = Callable[[Any, Context], Any]
_FUNCTION_CURE = (
    "A lambda, a nested function or one in __main__ is copied with the variables that it uses: move it to a module "
    "that can be imported, or open any client, file or lock inside it"
)


async def in_process(step: Step, input: Any, ctx: Context) -> Any:
    """What `step(input, ctx)` gives in a worker. Being cancelled ends that worker, and waits until it is gone."""
    pool, call_soon = shared_pool(), engine.call_soon_from_any_thread()
    begun, ended = engine.Event(), engine.Event()

    def announce(*events: engine.Event) -> None:
        with contextlib.suppress(RuntimeError):  # the event loop has closed
            for event in events:
                call_soon(event.set)

    call = _Call(pool, step, input, ctx, lambda: announce(begun))
    work = pool.submit(functools.partial(copy_context().run, call.make))
    work.add_done_callback(lambda _: announce(begun, ended))
    # The wait for a worker and for its imports is not the step's own time. Each timeout would only bring a new one.
    timer = ctx._scope.timers[-1] if ctx._plan.agent.timeout is not None else None
    try:
        with contextlib.ExitStack() as stack:
            if timer is not None:
                timer.hold()
                stack.callback(timer.release)
            await begun.wait()
        await ended.wait()
    except BaseException as error:
        if not work.cancel():
            call.interrupt()
            if engine.is_cancellation(error):
                with engine.CancelScope(shield=True):
                    await ended.wait()
        raise
    work.result()
    return call.output


class _Call:
    def __init__(self, pool: Pool, step: Step, input: Any, ctx: Context, on_begin: Callable[[], object]) -> None:
        self._pool, self._step, self._input = pool, step, input
        self._packer = Packer(is_worker=False)
        self._host = Host(ctx, self._packer, on_begin)
        self._worker: Worker | None = None
        self._is_interrupted = False
        self._mutex = threading.Lock()
        self.output: Any = None

    def interrupt(self) -> None:
        with self._mutex:
            self._is_interrupted = True
            if self._worker is not None:
                self._worker.kill()

    def make(self) -> None:
        """Blocks until the call has ended, and any worker that it lost is gone."""
        packer, spans = self._packer, self._host.spans
        function = packer.pack(self._step, "the step's function", _FUNCTION_CURE)
        request = (
            Surroundings.here(),
            spans and spans.describe(),
            function,
            packer.pack(self._input, "the step's input"),
        )
        try:
            while (ending := self._try_a_worker(request)) is None:
                if self._is_interrupted:
                    return
        finally:
            if spans is not None:
                spans.end_all()
        kind, content = ending
        if kind == "raised":
            raise packer.unpack_error(*content)
        self.output = packer.unpack(content[0])
        self._host.apply(content[1])

    def _try_a_worker(self, request: tuple[Any, ...]) -> tuple[str, Any] | None:
        """How the call ended. None if it was interrupted, or if the worker had died while it was idle."""
        worker, ending = self._pool.take(self._packer.modules), None
        try:
            with self._mutex:
                self._worker = None if self._is_interrupted else worker
            if self._worker is not None:
                with contextlib.suppress(EOFError):
                    ending = self._converse(worker, request)
        finally:
            with self._mutex:
                was_used, self._worker = self._worker is not None, None
                is_sound = not was_used or (ending is not None and not self._is_interrupted)
            self._pool.give_back(worker) if is_sound else worker.close()
        if ending is None and not self._is_interrupted and (self._host.has_begun or not worker.has_served):
            raise worker.lost()
        return ending

    def _converse(self, worker: Worker, request: tuple[Any, ...]) -> tuple[str, Any]:
        worker.expect_call()
        worker.channel.send(*request)
        while True:
            kind, content = worker.channel.receive()
            if kind != "asks":
                return kind, content
            worker.channel.send(*self._host.answer(*content))
