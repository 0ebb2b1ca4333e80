"""The commands that help to write a workflow: `init`, `validate`, `graph` and `schema`."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from loopwright.cli import options
from loopwright.cli.commands.runs import existing_store
from loopwright.cli.output import diagrams
from loopwright.cli.output.terminal import Terminal, counted
from loopwright.cli.running import inputs
from loopwright.core.api import opening
from loopwright.core.api.agent import BaseAgent, source_of
from loopwright.core.base.errors import LoopwrightError, UnknownRun, UsageError
from loopwright.core.journal.store import RunInfo, Store
from loopwright.core.runtime import engine
from loopwright.declarative.code.references import References
from loopwright.declarative.loading import check
from loopwright.declarative.registry import own_registry
from loopwright.declarative.schema.json_schema import workflow_schema

NoCode = Annotated[bool, Option("--no-code", help="Import nothing, for a file that you do not trust yet.")]

_WORKFLOW = """\
# yaml-language-server: $schema=workflow.schema.json
# Find a square root: loopwright run workflow.yaml --state of=9
name: square_root
type: loop
input: 1.0                # the first guess
state: {of: 2}
body: steps.py:improve    # each output is the next input
until: {type: convergence, tolerance: 1e-9}
max_iterations: 100
"""
_STEPS = '''\
def improve(guess, ctx):
    """A step takes its input and, if it wants, the context."""
    return (guess + ctx.state["of"] / guess) / 2
'''


def init(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="By default the working folder.")] = Path(),
) -> None:
    """Write a starter workflow that runs as it is."""
    files = {"workflow.yaml": _WORKFLOW, "steps.py": _STEPS, "workflow.schema.json": _schema_text() + "\n"}
    try:
        if taken := [name for name in files if (folder / name).exists()]:
            raise UsageError(f"{folder / taken[0]} exists, so nothing was written. Name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise UsageError(f"cannot write in {folder}: {error.strerror}") from None
    Terminal().say(f"Wrote {', '.join(files)}. Try: loopwright run {folder / 'workflow.yaml'}")


def validate(
    file: options.WorkflowFile,
    no_code: NoCode = False,
    state: options.State = None,
    override_model: options.OverrideModel = None,
    allow_import: options.AllowImport = None,
    store: options.StoreToCheck = None,
) -> None:
    """Report every mistake in a workflow, without running it. Exits with 2 if there is one."""
    if no_code and store is not None:
        raise UsageError("--store replays runs through the workflow's code, so it cannot go with --no-code")
    terminal = Terminal()
    terminal.reserve_stdout()
    keys = inputs.state_from(state)
    agent, warnings = check(
        file, allow_import or [], keys, run_code=not no_code, to_run=False, override_model=override_model
    )
    for warning in warnings:
        terminal.say(warning, "yellow")
    remarks = f", with {counted(len(warnings), 'warning')}" * bool(warnings) + ". Its code was not run" * no_code
    terminal.output(f"{file} is valid{remarks}.")
    if store is not None:
        with existing_store(store) as opened:
            _check_runs(agent, opened, terminal)


def _check_runs(agent: BaseAgent, store: Store, terminal: Terminal) -> None:
    unfinished = [info for info in store.runs() if info.status != "completed"]
    own, refused = [info for info in unfinished if _is_run_of(agent, info)], 0
    for info in own:
        try:
            engine.run_blocking(partial(opening.check, store, agent, info.run_id))
        except UnknownRun:  # it was deleted meanwhile
            continue
        except LoopwrightError as error:
            refused += 1
            terminal.output(f"{info.run_id} ({info.status}): {error}.")
    others = f" Left out {counted(len(unfinished) - len(own), 'run')} of other workflows." * (own != unfinished)
    if refused:
        raise UsageError(f"it cannot resume {refused:,} of its {counted(len(own), 'unfinished run')}.{others}")
    terminal.output(f"It can resume its {counted(len(own), 'unfinished run')}.{others}")


def _is_run_of(agent: BaseAgent, info: RunInfo) -> bool:
    """By file or by name. A default name, such as `loop`, needs a file that is called the same."""
    file, theirs = source_of(agent).file or "", info.details.get("file")
    is_named = "name" in agent.model_fields_set
    return file == theirs or (info.name == agent.name and (is_named or Path(theirs or "").name == Path(file).name))


def graph(
    file: options.WorkflowFile,
    form: Annotated[Literal["tree", "mermaid"], Option("--format", help="How to draw it.")] = "tree",
    no_code: NoCode = False,
    override_model: options.OverrideModel = None,
    allow_import: options.AllowImport = None,
) -> None:
    """Print a workflow as a tree, or as a Mermaid flowchart."""
    terminal = Terminal()
    terminal.reserve_stdout()
    agent, _ = check(file, allow_import or [], None, run_code=not no_code, to_run=False, override_model=override_model)
    terminal.output(diagrams.tree(agent) if form == "tree" else diagrams.mermaid(agent))


def schema(
    imports: Annotated[
        list[str] | None,
        Option("--import", metavar="FILE|MODULE", help="Add the types that this code registers. Repeatable."),
    ] = None,
) -> None:
    """Print the JSON Schema of workflow files, for an editor's completion."""
    terminal = Terminal()
    terminal.reserve_stdout()
    with own_registry():
        for where in imports or ():
            path = Path(where).resolve()
            try:
                References(path.parent, [where]).module(path.name if where.endswith(".py") else where)
            except ValueError as error:
                raise UsageError(str(error)) from None
        terminal.output(_schema_text())


def _schema_text() -> str:
    return json.dumps(workflow_schema(), indent=1)
