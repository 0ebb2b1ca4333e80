"""One pass over the runs that are due, as `resume --due` makes it."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import typer

from loopwright.cli.output import summary
from loopwright.cli.output.terminal import one_line, table
from loopwright.cli.running.invocation import EXIT_CODES, Invocation
from loopwright.cli.running.otel import exporting
from loopwright.cli.running.stream import unless_interrupted
from loopwright.core.api import waking
from loopwright.core.api.agent import BaseAgent
from loopwright.core.base.errors import UsageError
from loopwright.core.base.results import Result
from loopwright.core.journal.store import RunInfo
from loopwright.core.values.conversion import JsonConverter
from loopwright.declarative.loading import check
from loopwright.evaluation.running import start_of
from loopwright.store import BaseStore

Matched = tuple[list[tuple[RunInfo, BaseAgent]], list[Result]]
"""The runs to wake, each with its workflow, and the results of those that have none."""


def resume_due(invocation: Invocation, store: BaseStore, files: Sequence[Path]) -> NoReturn:
    """Wake the due runs of `files`, or with none those of any file. Report each, and exit."""
    terminal = invocation.terminal
    due, results = _of_files(invocation, store, files) if files else _of_any_file(invocation, store)
    with exporting(terminal):
        woken = unless_interrupted(lambda: waking.wake_runs(due, store, model=invocation.model), terminal)
    if woken is None:
        terminal.say("Interrupted. The runs that had not ended are still due.", "yellow")
        raise typer.Exit(EXIT_CODES["cancelled"])
    results += woken
    bad = {each.run_id for each in results if each.status == "failed" or invocation.lacks_rows(each)}
    if invocation.as_json:
        terminal.output(JsonConverter(gaps=[], last_reader=True).json([summary.whole(each) for each in results]))
    elif shown := [each for each in results if each.run_id in bad or each.errors or not invocation.quiet]:
        terminal.output(table([(each.run_id, each.status, one_line(each.message, 2000)) for each in shown]))
    raise typer.Exit(EXIT_CODES["failed"] if bad else 0)


def _load(invocation: Invocation, file: Path, override_model: str | None = None) -> BaseAgent:
    """Without its warnings, which cron would mail every minute."""
    loaded = check(file, invocation.allow_import, None, run_code=True, to_run=True, override_model=override_model)
    return invocation.noting_row_files(loaded.agent)


def _of_files(invocation: Invocation, store: BaseStore, files: Sequence[Path]) -> Matched:
    agents = [_load(invocation, file) for file in {file.resolve(): file for file in files}.values()]
    due = store.due({agent.name for agent in agents}, time.time())
    return [(run, agent) for run in due if (agent := waking.agent_of(run, agents)) is not None], []


def _of_any_file(invocation: Invocation, store: BaseStore) -> Matched:
    by_source: defaultdict[tuple[str, str | None], list[RunInfo]] = defaultdict(list)
    for run in store.due({info.name for info in store.runs() if "file" in info.details}, time.time()):
        if "file" in run.details and start_of(store, run.run_id) is None:  # only `eval` resumes an evaluation
            by_source[run.details["file"], run.details.get("override_model")].append(run)
    due, refused = [], []
    for (file, override_model), runs in by_source.items():
        try:
            if not Path(file).exists():
                raise UsageError(f"it came from {file}, which is gone. Resume it by its id, with --file")
            agent = _load(invocation, Path(file), override_model)
            due += [(run, agent) for run in runs]
        except UsageError as error:
            refused += [waking.refusal(run, error) for run in runs]
    return due, refused
