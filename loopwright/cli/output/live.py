"""What stderr shows while a run goes on."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from loopwright.cli.output.progress import Bars, Milestones
from loopwright.cli.output.terminal import Terminal, duration, one_line
from loopwright.core.base import events
from loopwright.core.values.conversion import to_text

_VERBOSE = (
    events.AgentStarted,
    events.AgentFinished,
    events.AgentFailed,
    events.Retrying,
    events.TextDelta,
    events.ThinkingDelta,
    events.ToolCallUpdate,
)
_MOST_TOOL_LINES = 200
"""Of tool calls in a log that did not ask for them all."""
_TOOL_STYLES = {"awaiting_approval": "yellow", "running": "cyan", "done": "green", "failed": "red"}


class Display:
    """Turns events into bars on a terminal, or into lines elsewhere and when `verbose`."""

    def __init__(self, terminal: Terminal, *, verbose: bool, quiet: bool) -> None:
        self.wanted: list[type[events.Event]] = (
            [] if quiet else [events.RunStarted, events.Progress, events.ToolCallUpdate]
        )
        self.wanted += _VERBOSE if verbose else ()
        self._terminal = terminal
        self._verbose = verbose
        self._tool_lines_left = math.inf if verbose or terminal.is_live else _MOST_TOOL_LINES
        self._bars = Bars(terminal.console) if terminal.is_live and not verbose and not quiet else None
        self._milestones = Milestones()
        self._held: list[tuple[str, str, str]] | None = None
        self._speaker: tuple[str, str] | None = None
        """The path and kind of the streamed text that has the current line."""
        self._others: dict[tuple[str, str], list[str]] = {}
        """Text that other branches streamed meanwhile."""
        self._tool_states: dict[tuple[str, int], str] = {}

    def show(self, event: events.Event) -> None:
        match event:
            case events.Progress() if self._bars:
                self._bars.update(event)
            case events.Event(replayed=True):
                pass
            case events.Progress():
                if text := self._milestones.line(event):
                    self.line(text)
            case events.RunStarted(path, run_id) if self._bars:
                self._bars.title = f"{path} (run {run_id})"
                self._bars.start()
            case events.RunStarted(path, run_id):
                self.line(f"Running {path} (run {run_id})", "dim")
            case events.AgentStarted(path, kind):
                self.line(f"{path}: started ({kind})", "dim")
            case events.AgentFinished(path, output, seconds):
                self.line(f"{path}: finished in {duration(seconds)}: {one_line(to_text(output, None))}")
            case events.AgentFailed(path, error):
                self.line(f"{path}: failed: {one_line(error, 300)}", "red")
            case events.Retrying(path, attempt, delay, error):
                self.line(
                    f"{path}: retrying in {duration(delay)} (attempt {attempt}): {one_line(error, 300)}", "yellow"
                )
            case events.TextDelta(path, text):
                self._stream((path, "says"), text)
            case events.ThinkingDelta(path, text):
                self._stream((path, "thinks"), text)
            case events.ToolCallUpdate(state=state) if self._tool_lines_left and (
                self._verbose or state != "arguments"
            ):
                self._tool_call(event)

    def line(self, text: str, style: str = "") -> None:
        """Write a whole line."""
        self._end_streams()
        self._write(text, style, "\n")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep the screen still, as while a person types."""
        self.close()
        self._held = []
        try:
            yield
        finally:
            held, self._held = self._held, None
            for piece in held:
                self._write(*piece)
            if self._bars:
                self._bars.start()

    def close(self) -> None:
        """Leave the cursor at the start of an empty line."""
        self._end_streams()
        if self._bars:
            self._bars.stop()

    def _write(self, text: str, style: str, end: str) -> None:
        if self._held is None:
            self._terminal.say(text, style, end)
        else:
            self._held.append((text, style, end))

    def _stream(self, speaker: tuple[str, str], text: str) -> None:
        if self._speaker not in (None, speaker):
            if self._speaker[0] != speaker[0]:
                self._others.setdefault(speaker, []).append(text)
                return
            self._end_streams()
        if self._speaker is None:
            self._speaker = speaker
            self._write(f"{speaker[0]} {speaker[1]}: ", "cyan", "")
        self._write(text, "dim italic" if speaker[1] == "thinks" else "", "")

    def _end_streams(self) -> None:
        if self._speaker is not None:
            self._speaker = None
            self._write("", "", "\n")
        others, self._others = self._others, {}
        for speaker, pieces in others.items():
            self._stream(speaker, "".join(pieces))
            self._end_streams()

    def _tool_call(self, event: events.ToolCallUpdate) -> None:
        call = event.path, event.index
        if self._tool_states.get(call) != event.state:  # arguments arrive in many pieces
            detail = "..." if event.state == "arguments" else one_line(event.text)
            state = "denied" if event.denied else event.state.replace("_", " ")
            text = f"{event.path}: tool {one_line(event.name)} #{event.index + 1} {state}: {detail}"
            self.line(text.removesuffix(": "), _TOOL_STYLES.get(event.state, "dim"))
            self._tool_lines_left -= 1
            if not self._tool_lines_left:
                self.line("Further tool calls are shown only with -v.", "dim")
        self._tool_states[call] = event.state
        if event.state in ("done", "failed"):
            del self._tool_states[call]
