"""The commands that help to write a workflow: `init`, `validate`, `graph` and `schema`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from loopwright.cli import options
from loopwright.cli.output import diagrams
from loopwright.cli.output.terminal import Terminal, counted
from loopwright.cli.session import inputs
from loopwright.core.base.errors import UsageError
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
) -> None:
    """Report every mistake in a workflow, without running it. Exits with 2 if there is one."""
    terminal = Terminal()
    terminal.reserve_stdout()
    keys = inputs.state_from(state)
    _, warnings = check(
        file, allow_import or [], keys, run_code=not no_code, to_run=False, override_model=override_model
    )
    for warning in warnings:
        terminal.say(warning, "yellow")
    remarks = f", with {counted(len(warnings), 'warning')}" * bool(warnings) + ". Its code was not run" * no_code
    terminal.output(f"{file} is valid{remarks}.")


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
