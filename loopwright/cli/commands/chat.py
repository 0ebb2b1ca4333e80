"""The commands `chat` and `sessions`."""

from __future__ import annotations

import re
import sys
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Annotated

from typer import Exit, Option

from loopwright.cli import options
from loopwright.cli.commands.runs import existing_store
from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.output import summary
from loopwright.cli.output.live import Display
from loopwright.cli.output.terminal import Terminal, counted, harmless
from loopwright.cli.running import inputs
from loopwright.cli.running.invocation import EXIT_CODES, Invocation
from loopwright.cli.running.otel import exporting
from loopwright.cli.running.stream import Start, follow
from loopwright.core.api.sessions import require_session_taker
from loopwright.core.base import events
from loopwright.core.base.errors import RunFailed, UsageError, hint
from loopwright.core.values.conversion import to_text
from loopwright.store import open_store


class _Replies(Display):
    """Shows tool calls, and on a terminal each reply as it comes, under its agent's name."""

    def __init__(self, terminal: Terminal) -> None:
        super().__init__(terminal, verbose=False, quiet=True)
        self.wanted = [events.ToolCallUpdate, *([events.TextDelta] if terminal.can_ask else [])]
        self.streamed = ""

    def show(self, event: events.Event) -> None:
        if isinstance(event, events.TextDelta):
            self.streamed += event.text
            names = [part for part in event.path.split("/")[:-1] if not re.match(r"\d+$|@", part)]
            event = events.TextDelta(names[-1], event.text)
        super().show(event)


def chat(
    file: options.WorkflowFile,
    session: Annotated[
        str | None, Option(metavar="NAME", help="The session to go on with. By default a new one.")
    ] = None,
    state: options.State = None,
    model: options.ModelName = None,
    override_model: options.OverrideModel = None,
    store: options.StorePath = DEFAULT_STORE,
    allow_import: options.AllowImport = None,
) -> None:
    """Talk to a workflow, a message to a line, until Ctrl-D.

    Replies go to stdout. The exit code is as for `run`, and is that of the last message that did not complete.
    """
    is_on_screen = sys.stdout.isatty()
    invocation, keys = Invocation(store, model, allow_import or []), inputs.state_from(state)
    terminal, name = invocation.terminal, uuid.uuid4().hex[:8] if session is None else session
    require_session_taker(agent := invocation.load(file, None, override_model))
    with open_store(store) as opened, exporting(terminal):
        earlier, code = opened.session(name), 0

        def starts() -> Iterator[Start]:
            if earlier.pending and earlier.run_id and terminal.can_ask:
                yield partial(agent.stream_resume, earlier.run_id)
            given = keys
            for message in filter(str.strip, _messages(terminal)):
                yield partial(agent.stream, message, session=name, state=given)
                given = {}

        so_far = f", with {counted(len(earlier.messages), 'message')} so far" * bool(earlier.messages)
        terminal.say(f"Session {name}{so_far}. To go on with it later, add --session {name}.", "dim")
        for start in starts():
            display = _Replies(terminal)
            try:
                result = follow(partial(start, store=opened, model=model), terminal, display)
            except RunFailed as failure:
                result = failure.result
            if result.status != "completed":
                summary.summarize(terminal, result, file, store, invocation.allow_import)
                code = EXIT_CODES[result.status]
            elif (text := to_text(result.output, None)) and not (is_on_screen and display.streamed.endswith(text)):
                terminal.output(text)
            if result.status in ("paused", "cancelled"):
                break
    raise Exit(code)


def _messages(terminal: Terminal) -> Iterator[str]:
    if not terminal.can_ask:
        yield from (line.rstrip("\r\n") for line in sys.stdin or ())
        return
    while True:
        terminal.say("> ", "bold", end="")
        if (line := terminal.read_line()) is None:
            return terminal.say("")
        yield line


def sessions(
    delete: Annotated[str | None, Option(metavar="NAME", help="Delete this session, with its runs.")] = None,
    store: options.StorePath = DEFAULT_STORE,
) -> None:
    """List the stored sessions, newest first."""
    terminal = Terminal()
    with existing_store(store) as opened:
        if delete is None:
            for name in opened.sessions():
                terminal.output(harmless(name))
        elif opened.delete_session(delete):
            terminal.say(f"Deleted the session {delete}, with its runs.")
        else:
            raise UsageError(f"there is no session {delete!r}.{hint(delete, opened.sessions())}")
