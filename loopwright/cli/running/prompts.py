"""Asking a run's questions at the terminal, one at a time, while the rest of the run goes on."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

from loopwright.cli.output import summary
from loopwright.cli.output.live import Display
from loopwright.cli.output.terminal import Terminal
from loopwright.cli.running.inputs import YES_OR_NO, json_or_text
from loopwright.core.api.streaming import RunStream
from loopwright.core.base.errors import InvalidAnswer
from loopwright.core.base.results import Pending
from loopwright.core.definitions.fields import maybe_await
from loopwright.core.runtime import engine
from loopwright.core.values.conversion import to_text

_POLL = 0.1
_PROMPTS = {
    "question": "Answer (Ctrl-D for later): ",
    "approval": "[y]es, [n]o, [e]dit the input, or [l]ater: ",
    "guard": "[y]es, [n]o, or [l]ater: ",
    "outcome": "[y]es, [n]o, [e]nter its output, or [l]ater: ",
}


class _Later(Exception):
    """The person leaves the question pending."""


class _Gone(Exception):
    """The question no longer waits: it expired, was answered elsewhere, or its branch was cancelled."""


class Asker:
    """`add` the questions as they come, while `ask_each` runs in a task of its own."""

    def __init__(self, run: RunStream, display: Display, terminal: Terminal) -> None:
        self._run = run
        self._display = display
        self._terminal = terminal
        self._queue: asyncio.Queue[Pending] = asyncio.Queue()
        self._line: asyncio.Task[str | None] | None = None
        """The last read of the keyboard. It cannot be taken back, so it may outlast its question."""

    def add(self, pending: Pending) -> None:
        self._queue.put_nowait(pending)

    async def ask_each(self) -> None:
        try:
            while True:
                pending = await self._queue.get()
                if self._run.is_waiting(pending.id):
                    with self._display.held(), contextlib.suppress(_Gone):
                        await self._ask(pending)
        finally:
            if self._line is not None:
                self._line.cancel()

    async def _ask(self, pending: Pending) -> None:
        if self._line is not None and not self._line.done():
            with contextlib.suppress(_Later):  # a "y" that was meant for the last question must not approve this one
                await self._read("Press Enter for the next question: ", pending)
        self._terminal.say(f"{pending.path}: {pending.question}", "bold")
        if pending.input is not None and (shown := to_text(pending.input)) not in pending.question:
            self._terminal.say(f"Input: {shown}")
        for line in summary.caveats(pending.expires_at, pending.refused):
            self._terminal.say(line)
        while self._run.is_waiting(pending.id):
            try:
                give: Callable[[str, Any], Any] = self._run.answer  # a remote run's is async
                await maybe_await(give(pending.id, await self._answer(pending)))
                return
            except InvalidAnswer as refusal:
                self._terminal.say(str(refusal), "red")
            except _Later:
                return self._run.leave_pending(pending.id)

    async def _answer(self, pending: Pending) -> Any:
        while True:
            text = await self._read(_PROMPTS[pending.kind], pending)
            word = text.strip().lower()
            if pending.kind == "question":
                if word:
                    return text
            elif word in YES_OR_NO:
                return YES_OR_NO[word]
            elif word in ("l", "later"):
                raise _Later
            elif word in ("e", "edit", "enter") and pending.kind != "guard":
                # An edit has its own step, so that a mistyped "no" can never pass for one and run the step.
                if pending.kind == "outcome":
                    return {"output": json_or_text(await self._read("Output: ", pending))}
                edited = await self._read("New input: ", pending)
                return edited if isinstance(pending.input, str) else _edit(edited)

    async def _read(self, prompt: str, pending: Pending) -> str:
        self._terminal.say(prompt, "cyan", end="")
        if self._line is None or self._line.done():
            self._line = asyncio.create_task(engine.in_thread(self._terminal.read_line))
        line = None
        try:
            while not (await asyncio.wait([self._line], timeout=_POLL))[0]:
                if not self._run.is_waiting(pending.id):
                    self._terminal.say("(no longer asked) ", end="")
                    raise _Gone
            line = self._line.result()
        finally:
            if line is None:
                has_expired = pending.expires_at is not None and pending.expires_at.timestamp() <= time.time()
                self._terminal.say("The question expired." * has_expired, "yellow")
        if line is None:
            raise _Later
        return line


def _edit(text: str) -> Any:
    if isinstance(value := json_or_text(text), bool):
        raise InvalidAnswer("true and false are answers, and cannot be an edited input")
    return value
