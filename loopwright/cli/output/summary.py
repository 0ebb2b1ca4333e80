"""Saying how a run ended, and what can be done about it."""

from __future__ import annotations

import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.output.terminal import Terminal, counted, duration, one_line
from loopwright.core.base.results import Result
from loopwright.core.base.usage import Usage
from loopwright.core.values.conversion import to_text
from loopwright.store.locations import without_password

_STYLES = {"completed": "green", "failed": "red"}
_ERRORS_SHOWN = 5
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
        terminal.say(question(pending.id, pending.path, pending.question, pending.input))
    if store is None:
        if result.status == "paused":
            terminal.say("With --no-store, questions can only be answered on a terminal. Run it again without that.")
        return
    flags = [*remote, *(word for module in allow_import for word in ("--allow-import", module))]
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


def question(identity: str, path: str, text: str, input: Any) -> str:
    """A pending question, with all of its input, since that is what a person approves."""
    shown = "" if input is None else to_text(input, None)
    lines = [text, *([] if shown in text else [f"Input: {shown}"])]
    return "\n    ".join([f"  {identity} at {path}", *"\n".join(lines).split("\n")])


def sample_answer(identity: str, kind: str) -> str:
    """What to write after `--answer`."""
    return f"{identity}={'ANSWER' if kind == 'question' else 'yes'}"


def resume_command(run_id: str, store: str, *flags: str) -> str:
    """A command line that resumes the run from this folder, quoted for the shell."""
    options = [*(() if store == DEFAULT_STORE else ("--store", without_password(store))), *flags]
    words = [*_program(), "resume", *([*options, "--", run_id] if run_id.startswith("-") else [run_id, *options])]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _program() -> list[str]:
    """How to start this same installation, which need not be the one on PATH."""
    started = Path(sys.argv[0])
    if started.stem != "loopwright":
        return [sys.executable, "-m", "loopwright"]
    on_path = shutil.which("loopwright")
    return ["loopwright" if on_path and Path(on_path).resolve().parent == started.resolve().parent else sys.argv[0]]
