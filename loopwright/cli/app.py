"""The list of commands, and what all of them do with an error."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Annotated, NoReturn

import typer

from loopwright.cli.output.terminal import Terminal
from loopwright.core.base.errors import LoopwrightError, UsageError

_GRACE = 0.5
"""How long an interrupted sync step may hold up the exit."""

_COMMANDS = {
    "run": ("run", "resume", "fork"),
    "chat": ("chat", "sessions"),
    "evaluation": ("eval", "tune"),
    "agent": ("agent",),
    "author": ("init", "validate", "graph", "schema"),
    "convert": ("convert",),
    "temporal": ("worker",),
    "runs": ("runs", "show", "cancel", "prune", "copy"),
    "inbox": ("signal", "answer"),
    "report": ("report",),
    "serve": ("serve",),
    "bench": ("bench",),
    "artifacts": ("artifacts",),
}
"""By module. Each is a function of that name, or else the module's own `app`."""


def _app(first_word: str) -> typer.Typer:
    """The command that `first_word` names, so that no other is imported, or else all of them."""
    app = typer.Typer(
        help="Run workflows of functions and LLM agents.",
        callback=_options,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    homes = {name: home for home, names in _COMMANDS.items() for name in names}
    for name in [first_word] if first_word in homes else homes:
        module = importlib.import_module(f"loopwright.cli.commands.{homes[name]}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command()(getattr(module, name))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        Terminal().output(f"loopwright {version('loopwright')}")
        raise typer.Exit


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
        with _uncollected() if arguments is None else contextlib.nullcontext():
            app = _app("".join((sys.argv[1:] if arguments is None else arguments)[:1]))
        app(arguments, prog_name="loopwright", windows_expand_args=False)
    except SystemExit as ending:
        code = int(ending.code or 0)
    except LoopwrightError as error:
        gap = "\n" if "\n" in str(error) else " "  # editors look for file:line:column at the start of a line
        Terminal().say(f"error:{gap}{error}", "red")
        code = 2 if isinstance(error, UsageError) else 1
    if _has_abandoned_work(set(threading.enumerate()) - earlier):
        atexit._run_exitfuncs()  # noqa: SLF001 (os._exit skips them, and Python has no public way to run them)
        sys.stderr.flush()
        os._exit(code)
    raise SystemExit(code)


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Spare the garbage collector what is made so far. Modules last until the process ends."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _has_abandoned_work(threads: set[threading.Thread]) -> bool:
    """Whether a cancelled or timed-out sync step still runs. Python's own exit would wait for it, maybe for ever."""
    workers = [thread for thread in threads if thread.name == "AnyIO worker thread"]
    deadline = time.monotonic() + _GRACE
    for worker in workers:
        worker.join(max(deadline - time.monotonic(), 0))
    return any(worker.is_alive() for worker in workers)
