"""The list of commands, and what all of them do with an error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import typer

from loopwright.cli import bench, running, stored
from loopwright.cli.terminal import Terminal
from loopwright.core.errors import LoopwrightError, UsageError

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
    stored.runs,
    stored.show,
    stored.cancel,
    stored.prune,
    bench.bench,
):
    app.command()(command)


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


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command line, by default the process's own, and exit."""
    try:
        app(arguments, prog_name="loopwright", windows_expand_args=False)
    except LoopwrightError as error:
        Terminal().say(f"error: {error}", "red")
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
