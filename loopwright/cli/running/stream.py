"""Streaming a run to the terminal until it ends or is interrupted."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from loopwright.cli.output.live import Display
from loopwright.cli.output.terminal import Terminal
from loopwright.cli.running.prompts import Asker
from loopwright.core.api.streaming import RunStream
from loopwright.core.base import events
from loopwright.core.base.errors import LoopwrightError
from loopwright.core.base.results import Result
from loopwright.core.execution.run import logger
from loopwright.core.runtime import engine

T = TypeVar("T")
Start = Callable[..., contextlib.AbstractAsyncContextManager[RunStream]]
"""Starts a run, given `only` and `wait`."""


def follow(start: Start, terminal: Terminal, display: Display) -> Result:
    """Run to the end. A failure raises `RunFailed`."""
    return _run(lambda: _watch(start, display, terminal), display)


def unless_interrupted(work: Callable[[], Awaitable[T]], terminal: Terminal) -> T | None:
    """What `work` gives, or None if Ctrl-C or SIGTERM cancels it. Only warnings are shown."""
    display = Display(terminal, verbose=False, quiet=True)

    async def watch() -> T | None:
        with engine.CancelScope() as scope, _cancelled_by_signals(scope.cancel, display, terminal):
            return await work()
        return None

    return _run(watch, display)


def _run(work: Callable[[], Awaitable[T]], display: Display) -> T:
    try:
        with contextlib.closing(display), _warnings_on(display):
            return engine.run_blocking(work)
    except (SystemExit, BaseExceptionGroup) as error:
        if isinstance(error, BaseExceptionGroup) and not error.subgroup(SystemExit):
            raise
        # Its exit code, often 0, would pass for the run's.
        raise LoopwrightError(
            "the workflow's code called sys.exit(), so the run did not finish. Return or raise instead"
        ) from None


async def _watch(start: Start, display: Display, terminal: Terminal) -> Result:
    only = [*display.wanted, *([events.Question] if terminal.can_ask else [])]
    async with start(only=only, wait=terminal.can_ask) as run:
        asker = Asker(run, display, terminal)
        with _cancelled_by_signals(run.cancel, display, terminal):
            async with engine.alongside(asker.ask_each):
                async for event in run:
                    if isinstance(event, events.Question):
                        asker.add(event.pending)
                    else:
                        display.show(event)
    return run.result


@contextlib.contextmanager
def _cancelled_by_signals(cancel: Callable[[], None], display: Display, terminal: Terminal) -> Iterator[None]:
    """Ctrl-C or SIGTERM cancels the run. A second one quits at once, for a step that holds the event loop."""
    loop, signalled = asyncio.get_running_loop(), False
    notice = threading.Timer(0.5, display.line, ["Waiting for a step to let go. Ctrl-C again quits at once.", "yellow"])
    notice.daemon = True

    def handle(number: int, frame: Any) -> None:
        nonlocal signalled
        if signalled:
            show_cursor = "\x1b[?25h" * terminal.is_live
            os.write(2, f"{show_cursor}\nQuit without waiting. `loopwright runs` lists what can resume.\n".encode())
            os._exit(130)
        signalled = True
        loop.call_soon_threadsafe(cancel)
        notice.start()

    with contextlib.ExitStack() as stack:
        stack.callback(notice.cancel)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield


class _Warnings(logging.Handler):
    def __init__(self, display: Display) -> None:
        super().__init__(logging.WARNING)
        self._display = display

    def emit(self, record: logging.LogRecord) -> None:
        if not str(record.msg).startswith("run %s stopped"):  # the summary says that
            self._display.line(f"warning: {record.getMessage()}", "yellow")


@contextlib.contextmanager
def _warnings_on(display: Display) -> Iterator[None]:
    handler, propagated = _Warnings(display), logger.propagate
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagated
