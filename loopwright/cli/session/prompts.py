"""Asking a run's questions at the terminal, one at a time, while the rest of the run goes on."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from loopwright.cli.output.live import Display
from loopwright.cli.output.terminal import Terminal
from loopwright.cli.session.inputs import YES_OR_NO, json_or_text
from loopwright.core.api.streaming import RunStream
from loopwright.core.base.errors import InvalidAnswer
from loopwright.core.base.results import Pending
from loopwright.core.definitions.fields import maybe_await
from loopwright.core.runtime import engine
from loopwright.core.values.conversion import to_text

_PROMPTS = {
    "question": "Answer (Ctrl-D for later): ",
    "approval": "[y]es, [n]o, [e]dit the input, or [l]ater: ",
    "guard": "[y]es, [n]o, or [l]ater: ",
    "outcome": "[y]es, [n]o, [e]nter its output, or [l]ater: ",
}


class _Later(Exception):
    """The person leaves the question pending."""


class Asker:
    """`add` the questions as they come, while `ask_each` runs in a task of its own."""

    def __init__(self, run: RunStream, display: Display, terminal: Terminal) -> None:
        self._run = run
        self._display = display
        self._terminal = terminal
        self._queue: asyncio.Queue[Pending] = asyncio.Queue()

    def add(self, pending: Pending) -> None:
        self._queue.put_nowait(pending)

    async def ask_each(self) -> None:
        while True:
            pending = await self._queue.get()
            if self._run.is_waiting(pending.id):
                with self._display.held():
                    await self._ask(pending)

    async def _ask(self, pending: Pending) -> None:
        self._terminal.say(f"{pending.path}: {pending.question}", "bold")
        if pending.input is not None and (shown := to_text(pending.input)) not in pending.question:
            self._terminal.say(f"Input: {shown}")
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
            text = await self._read(_PROMPTS[pending.kind])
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
                    return {"output": json_or_text(await self._read("Output: "))}
                edited = await self._read("New input: ")
                return edited if isinstance(pending.input, str) else _edit(edited)

    async def _read(self, prompt: str) -> str:
        self._terminal.say(prompt, "cyan", end="")
        line = None
        try:
            line = await engine.in_thread(self._terminal.read_line)
        finally:
            if line is None:
                self._terminal.say("")
        if line is None:
            raise _Later
        return line


def _edit(text: str) -> Any:
    if isinstance(value := json_or_text(text), bool):
        raise InvalidAnswer("true and false are answers, and cannot be an edited input")
    return value
