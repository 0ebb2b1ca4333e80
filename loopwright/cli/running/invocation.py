"""One use of a command that runs an agent, from loading it to the exit code."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import typer

from loopwright.cli.output import summary
from loopwright.cli.output.live import Display
from loopwright.cli.output.terminal import Terminal
from loopwright.cli.running.otel import exporting
from loopwright.cli.running.stream import Start, follow
from loopwright.core.api.agent import BaseAgent, source_of, with_source
from loopwright.core.base.errors import InvalidAnswer, LoopwrightError, RunFailed, UnstorableValue, UsageError
from loopwright.core.base.results import Result
from loopwright.core.base.tracebacks import own_traceback
from loopwright.core.values.conversion import JsonConverter, UnconvertibleValue
from loopwright.declarative import load
from loopwright.declarative.data.row_file import RowFile, check_file, names_of, sources_of_rows
from loopwright.store import open_store

EXIT_CODES = {"completed": 0, "failed": 1, "stopped": 3, "paused": 4, "cancelled": 130}


@dataclass
class Invocation:
    """The options that all such commands share. Creating one reserves stdout for the output."""

    store: str | None
    model: str | None = None
    allow_import: Sequence[str] = ()
    as_json: bool = False
    verbose: bool = False
    quiet: bool = False
    terminal: Terminal = field(default_factory=Terminal)
    file: Path | None = field(default=None, init=False)
    failure_hint: str | None = field(default=None, init=False)
    remote: Sequence[str] = ()
    """The options that lead to the run's Temporal server, if it has one."""
    _row_files: dict[str, RowFile] = field(default_factory=dict, init=False)
    """The output files that its runs have opened, by path."""

    def __post_init__(self) -> None:
        if self.model is not None:
            from loopwright.models.resolve import resolve_model

            resolve_model(self.model)  # a mistyped name is refused before any step runs
        self.terminal.reserve_stdout()

    def load(self, file: Path, state_keys: Iterable[str] | None = None, override_model: str | None = None) -> BaseAgent:
        """The workflow in `file`. A new run names the keys of the state that it gives."""
        self.file = file
        return load(file, allow_import=self.allow_import, state_keys=state_keys, override_model=override_model)

    def writing_rows(self, agent: BaseAgent, output: Path | None, *, compact: bool = False) -> BaseAgent:
        """The workflow, with `output` as its run's output file."""
        if output is None:
            return agent
        if compact:
            raise UsageError("--output rebuilds its file from the run's history, which --compact does not keep")
        check_file(output)
        if not (sources := sources_of_rows(agent)):
            raise UsageError(
                "--output writes the results of a map, or of a loop with `over`, and this workflow has none outside a "
                "loop. To save the run's own output, end the command with > FILE"
            )
        if not self.quiet:
            self.terminal.say(f"Writing the results of {names_of(sources)} to {output}", "dim")
        return self.noting_row_files(with_source(agent, source_of(agent)._replace(output_file=str(output.resolve()))))

    def noting_row_files(self, agent: BaseAgent) -> BaseAgent:
        """The workflow, with its runs' output files noted for `lacks_rows`."""

        def open_output(workflow: BaseAgent, path: str, is_new: bool) -> RowFile:
            self._row_files[path] = RowFile(workflow, path, is_new)
            return self._row_files[path]

        return with_source(agent, source_of(agent)._replace(open_output=open_output))

    def lacks_rows(self, result: Result) -> bool:
        """Whether a run completed and left its output file incomplete, as its message then says."""
        return any(file.lack is not None and file.lack in result.message for file in self._row_files.values())

    def follow(self, start: Start) -> NoReturn:
        """Show a run as it goes, report its result, and exit. `start` is a `stream` method with its arguments."""
        with exporting(self.terminal):
            try:
                result = follow(start, self.terminal, Display(self.terminal, verbose=self.verbose, quiet=self.quiet))
            except RunFailed as failure:
                is_explained = isinstance(failure.__cause__, UsageError) and not self.verbose
                if not is_explained and (frames := own_traceback(failure.__cause__, self.allow_import)):
                    self.terminal.say(frames)
                elif self.remote and not isinstance(failure.__cause__, LoopwrightError):
                    self.terminal.say("\n".join(getattr(failure.__cause__, "__notes__", ())))
                result = failure.result
                self._report(result)
                if isinstance(failure.__cause__, UnstorableValue) and not self.remote:
                    self.terminal.say("To run without saving, add --no-store.")
                elif self.failure_hint:
                    self.terminal.say(self.failure_hint)
            except InvalidAnswer as refusal:
                if refusal.result is not None:
                    self._report(refusal.result)
                raise
            else:
                if not self._report(result) and result.status == "completed":
                    raise typer.Exit(EXIT_CODES["failed"])
        raise typer.Exit(EXIT_CODES[result.status])

    def _waits(self, result: Result) -> list[dict[str, Any]]:
        if result.status != "paused" or self.store is None or self.remote:
            return []
        with open_store(self.store, create=False) as store:
            return list(store.info(result.run_id).details.get("waits", ()))

    def _report(self, result: Result) -> bool:
        """Print the result, and return whether its output could be written whole."""
        gaps: list[UnconvertibleValue] = []
        converter = JsonConverter(gaps=gaps, last_reader=True)
        is_printed = self.as_json or (result.output is not None and result.status not in ("failed", "paused"))
        output = converter.data(result.output) if is_printed else None
        is_whole = not gaps
        if self.as_json:
            self.terminal.output(converter.json(summary.whole(result)))
        elif is_printed:
            self.terminal.output(converter.text(output))
        if result.status != "completed" or result.errors or self.lacks_rows(result) or not self.quiet:
            summary.summarize(
                self.terminal, result, self.file, self.store, self.allow_import, self.remote, self._waits(result)
            )
        for stand_in, gap in {gap.stand_in: gap for gap in gaps}.items():
            self.terminal.say(f"What was printed has {stand_in} in place of data, since {gap}.", "red")
        return is_whole and not self.lacks_rows(result)
