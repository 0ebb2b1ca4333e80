"""The two streams: the output goes to stdout, and all else to stderr. Text is never read as markup or escapes."""

from __future__ import annotations

import contextlib
import io
import os
import re
import sys
from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from loopwright.core.base.errors import LoopwrightError, UsageError

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""What could move the cursor, recolour the screen or reorder a line, and what no encoding can write."""


def harmless(text: str) -> str:
    """`text` with its control characters spelt out, but for tabs and line ends."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 120) -> str:
    """The start of `text`, harmless and on one line."""
    line = harmless(" ".join(text[: limit * 4].split()))
    return line if len(line) <= limit and len(text) <= limit * 4 else f"{line[: limit - 3]}..."


def duration(seconds: float) -> str:
    """A length of time, in the units that suit it."""
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d {hours}h" if days else f"{hours}h {minutes}m" if hours else f"{minutes}m {seconds}s"


def counted(number: int, noun: str) -> str:
    """Such as `1 run` or `1,200 runs`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Rows in aligned columns."""
    cells = [[harmless(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = [[cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in cells]
    return "\n".join("  ".join(row).rstrip() for row in padded)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Nobody reads stderr any more, which is no reason to end the run."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Terminal:
    """Where a command writes."""

    def __init__(self) -> None:
        self.console = _Console(file=sys.stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self.is_live = self.console.file.isatty() and not self.console.is_dumb_terminal
        """Whether stderr can be redrawn."""
        self.can_ask = self.console.file.isatty() and sys.stdin is not None and sys.stdin.isatty()
        self._stdout = 1

    def reserve_stdout(self) -> None:
        """Send to stderr whatever else would write to stdout, such as a step or a program that it starts.

        This is never undone, because a step's abandoned thread or exit hook may print after the run.
        """
        if sys.__stdout__ is None:
            raise UsageError("stdout is closed, so the output would be lost. To drop it, redirect it instead")
        sys.stdout.flush()
        self._stdout = os.dup(1)
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    def say(self, text: str, style: str = "", end: str = "\n") -> None:
        """Write to stderr."""
        self.console.print(Text(harmless(text), style), end=end)

    def output(self, text: str) -> None:
        """Write to stdout, ending the line. A pipe or a file gets the text exactly, in UTF-8."""
        text = harmless(text) if os.isatty(self._stdout) else text
        data = (text if text.endswith("\n") else f"{text}\n").encode("utf-8", "backslashreplace")
        try:
            with contextlib.suppress(BrokenPipeError), open(self._stdout, "wb", closefd=False) as stream:
                stream.write(data)
        except OSError as error:
            raise LoopwrightError(f"cannot write the output: {error.strerror}") from None

    def read_line(self) -> str | None:
        """A line from the keyboard, or None at the end of input."""
        # Unbuffered, since a thread that holds the buffer's lock crashes the interpreter's exit.
        keyboard: io.RawIOBase = sys.stdin.buffer.raw  # type: ignore[union-attr]
        with contextlib.suppress(OSError):
            if (line := keyboard.readline()).endswith(b"\n"):
                return line.decode(sys.stdin.encoding, "replace").rstrip("\r\n")
        return None
