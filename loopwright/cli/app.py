"""The list of commands, and what all of them do with an error."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from loopwright.cli import agent, artifacts, authoring, bench, convert, remote, running, stored, views
from loopwright.cli.terminal import Terminal
from loopwright.core.errors import LoopwrightError, UsageError

_GRACE = 0.5
"""How long an interrupted sync step may hold up the exit."""

app = typer.Typer(
    help="Run workflows of functions and LLM agents.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    running.run,
    running.resume,
    running.fork,
    agent.agent,
    authoring.init,
    authoring.validate,
    authoring.graph,
    authoring.schema,
    convert.convert,
    remote.worker,
    stored.runs,
    stored.show,
    views.report,
    views.serve,
    stored.cancel,
    stored.prune,
    bench.bench,
):
    app.command()(command)
app.add_typer(artifacts.app, name="artifacts")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        Terminal().output(f"loopwright {version('loopwright')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command line, by default the process's own, and exit."""
    earlier, code = set(threading.enumerate()), 0
    try:
        app(arguments, prog_name="loopwright", windows_expand_args=False)
    except SystemExit as ending:
        code = int(ending.code or 0)
    except LoopwrightError as error:
        gap = "\n" if "\n" in str(error) else " "  # editors look for file:line:column at the start of a line
        Terminal().say(f"error:{gap}{error}", "red")
        code = 2 if isinstance(error, UsageError) else 1
    if _has_abandoned_work(set(threading.enumerate()) - earlier):
        atexit._run_exitfuncs()
        sys.stderr.flush()
        os._exit(code)
    raise SystemExit(code)


def _has_abandoned_work(threads: set[threading.Thread]) -> bool:
    """Whether a cancelled or timed-out sync step still runs. Python's own exit would wait for it, maybe for ever."""
    workers = [thread for thread in threads if thread.name == "AnyIO worker thread"]
    deadline = time.monotonic() + _GRACE
    for worker in workers:
        worker.join(max(deadline - time.monotonic(), 0))
    return any(worker.is_alive() for worker in workers)
