"""The `report` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from typer import Option

from loopwright import debugger
from loopwright.cli import options
from loopwright.cli.commands.runs import existing_store
from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.output.terminal import Terminal
from loopwright.core.base.errors import UsageError


def report(
    run_id: options.RunId,
    output: options.Output = None,
    case: Annotated[int | None, Option(metavar="N", help="Report on this case of an evaluation.")] = None,
    store: options.StorePath = DEFAULT_STORE,
    at: Annotated[
        list[str] | None,
        Option("--at", metavar="PATH", help="Hold this step whole, and open at the first. Repeatable."),
    ] = None,
) -> None:
    """Write a run's report as one HTML file that works offline, by default RUN_ID.html."""
    with existing_store(store) as opened:
        file = (output or Path(f"{quote(run_id, safe='')}{'' if case is None else f'-{case}'}.html")).expanduser()
        if file.exists() and (own := options.store_file(store)) and file.samefile(own):
            raise UsageError(f"{file} is the store itself: give another --output")
        Terminal().output(str(debugger.report(run_id, store=opened, case=case, at=at or ()).save(file)))
