"""Saying how a run ended, and what can be done about it."""

from __future__ import annotations

import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.output.terminal import Terminal, counted, duration, one_line
from loopwright.core.base.results import Result, moment_text
from loopwright.core.base.usage import Usage
from loopwright.core.values.conversion import to_text
from loopwright.store.locations import without_password

_STYLES = {"completed": "green", "failed": "red"}
_ERRORS_SHOWN = 5
_WAITS_SHOWN = 10
_NEXT_STEPS = {"failed": "Mend the cause, then resume", "stopped": "Raise the limit in {}, then resume"}


def whole(result: Result) -> dict[str, Any]:
    """What `--json` prints."""
    return {field.name: getattr(result, field.name) for field in dataclasses.fields(result)} | {"turns": result.turns}


def summarize(
    terminal: Terminal,
    result: Result,
    file: Path | None,
    store: str | None,
    allow_import: Sequence[str],
    remote: Sequence[str] = (),
    waits: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Say why the run ended, what it spent and passed over, and how to go on with it."""
    terminal.say(_headline(result), _STYLES.get(result.status, "yellow"))
    facts = [
        counted(result.iterations, "iteration") * bool(result.loops),
        duration(result.elapsed),
        spent(result.usage),
    ]
    terminal.say(f"Run {result.run_id}: {', '.join(filter(None, facts))}", "dim")
    for error in result.errors[:_ERRORS_SHOWN]:
        terminal.say(f"  passed over {error.path}: {one_line(error.message, 200)}", "yellow")
    if len(result.errors) > _ERRORS_SHOWN:
        terminal.say(f"  and {len(result.errors) - _ERRORS_SHOWN:,} more, which --json lists", "yellow")
    for pending in result.pending:
        terminal.say(
            question(pending.id, pending.path, pending.question, pending.input, pending.expires_at, pending.refused)
        )
    for line in wait_lines(waits):
        terminal.say(line)
    if store is None:
        if result.status == "paused":
            terminal.say("With --no-store, questions can only be answered on a terminal. Run it again without that.")
        return
    flags = [*remote, *(word for module in allow_import for word in ("--allow-import", module))]
    if (waits or result.wake_at) and not remote:
        terminal.say("\n".join(ways_to_wake(result.run_id, store, waits, *flags)))
        if not result.pending:
            return
    if result.status != "completed":
        answers = [word for p in result.pending[:1] for word in ("--answer", sample_answer(p.id, p.kind))]
        lead = "Resume" if result.stop_reason == "denied" else _NEXT_STEPS.get(result.status, "Resume")
        lead = lead.format(file or "the workflow")
        terminal.say(f"{lead} with:\n  {resume_command(result.run_id, store, *flags, *answers)}")
    elif result.errors and not remote:
        terminal.say(f"Redo the failures with:\n  {resume_command(result.run_id, store, *flags, '--retry-failed')}")


def _headline(result: Result) -> str:
    status = result.status.capitalize()
    if result.message.startswith(status):
        return result.message
    return f"{status} ({result.stop_reason}): {result.message}" if result.stop_reason else f"{status}: {result.message}"


def spent(usage: Usage) -> str:
    """Calls, tokens and dollars, or nothing if no model or tool was called."""
    facts = []
    if usage.model_calls:
        about = "about " * bool(usage.estimated_calls)
        price = "cost unknown" if usage.usd is None else f"{about}${usage.usd:.4f}"
        facts += [counted(usage.model_calls, "model call"), about + counted(usage.tokens, "token"), price]
    if usage.tool_calls:
        facts.append(counted(usage.tool_calls, "tool call"))
    return ", ".join(facts)


def question(identity: str, path: str, text: str, input: Any, expires_at: datetime | None, refused: str | None) -> str:
    """A pending question, with all of its input, since that is what a person approves."""
    shown = "" if input is None else to_text(input, None)
    lines = [text, *([] if shown in text else [f"Input: {shown}"]), *caveats(expires_at, refused)]
    return "\n    ".join([f"  {identity} at {path}", *"\n".join(lines).split("\n")])


def caveats(expires_at: datetime | None, refused: str | None) -> list[str]:
    """When a question expires, and why its last answer was not taken."""
    facts = {"Expires": expires_at and moment_text(expires_at.timestamp()), "Refused": refused}
    return [f"{name}: {fact}" for name, fact in facts.items() if fact]


def wait_lines(waits: Sequence[Mapping[str, Any]]) -> list[str]:
    """The first of the waits that a paused run's details list."""
    lines = []
    for wait in waits[:_WAITS_SHOWN]:
        signal, deadline = wait["signal"], wait["deadline"]
        ends = filter(None, [signal and f"the signal {signal!r}", deadline and moment_text(deadline)])
        lines += [f"  {' or '.join(ends)}, at {wait['path']}", *(f"    {s}" for s in caveats(None, wait["refused"]))]
    return lines + [f"  and {len(waits) - _WAITS_SHOWN:,} more"] * (len(waits) > _WAITS_SHOWN)


def ways_to_wake(run_id: str, store: str, waits: Sequence[Mapping[str, Any]], *flags: str) -> list[str]:
    """The commands that move on a run that waits for a signal or a time."""
    name = next((wait["signal"] for wait in waits if wait["signal"]), None)
    sending = (
        [] if name is None else ["Send the signal with:", f"  {command('signal', store, [run_id, name, 'VALUE'])}"]
    )
    return [
        *sending,
        "Once it is due, a server wakes it, or else:",
        f"  {command('resume', store, [], '--due', *flags)}",
    ]


def sample_answer(identity: str, kind: str) -> str:
    """What to write after `--answer`."""
    return f"{identity}={'ANSWER' if kind == 'question' else 'yes'}"


def resume_command(run_id: str, store: str, *flags: str) -> str:
    """A command line that resumes the run."""
    return command("resume", store, [run_id], *flags)


def command(name: str, store: str, arguments: Sequence[str], *flags: str) -> str:
    """A command line that works from this folder, quoted for the shell."""
    options = [*(() if store == DEFAULT_STORE else ("--store", without_password(store))), *flags]
    is_like_option = any(word.startswith("-") for word in arguments)
    words = [*_program(), name, *([*options, "--", *arguments] if is_like_option else [*arguments, *options])]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _program() -> list[str]:
    """How to start this same installation, which need not be the one on PATH."""
    started = Path(sys.argv[0])
    if started.stem != "loopwright":
        return [sys.executable, "-m", "loopwright"]
    on_path = shutil.which("loopwright")
    return ["loopwright" if on_path and Path(on_path).resolve().parent == started.resolve().parent else sys.argv[0]]
