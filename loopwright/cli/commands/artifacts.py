"""The commands that look after artifacts: `list`, `show`, `export`, `edit`, `restore` and `delete`."""

from __future__ import annotations

import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from loopwright.cli import options
from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.output.terminal import Terminal, counted, one_line, table
from loopwright.core.base.errors import LoopwrightError, UsageError
from loopwright.core.values.conversion import to_json
from loopwright.tools import Artifact, ArtifactInfo, ArtifactStore

app = typer.Typer(help="List, show, export, edit, restore and delete what agents saved.", no_args_is_help=True)

Id = Annotated[int, Argument(metavar="ID", help="The artifact's id, as `loopwright artifacts list` shows it.")]
Version = Annotated[int | None, Option("--version", metavar="N", help="An earlier version. By default the latest.")]
File = Annotated[
    Path | None, Option("--artifacts", metavar="FILE", help="The artifacts' file, if not the one beside the store.")
]


@app.command("list")
def list_artifacts(
    run: Annotated[str | None, Option("--run-id", metavar="ID", help="Only those that this run saved to.")] = None,
    kind: Annotated[str | None, Option("--type", metavar="TYPE", help="Only those of this type.")] = None,
    store: options.StorePath = DEFAULT_STORE,
    file: File = None,
    as_json: options.AsJson = False,
) -> None:
    """List the artifacts, newest first."""
    artifacts = _opened(store, file)
    found = artifacts.list(run_id=run, type=kind)  # type: ignore[arg-type]  # the store checks it
    if found or as_json:
        _print(found, as_json)
    else:
        Terminal().say(f"There are no {'such ' * bool(run or kind)}artifacts in {artifacts.path}.")


@app.command()
def show(
    id: Id,
    version: Version = None,
    history: Annotated[bool, Option("--history", help="List its versions instead.")] = False,
    store: options.StorePath = DEFAULT_STORE,
    file: File = None,
    as_json: options.AsJson = False,
) -> None:
    """Print an artifact."""
    artifacts, terminal = _opened(store, file), Terminal()
    if history:
        return _print(artifacts.history(id), as_json)
    artifact = artifacts.get(id, version)
    if not as_json:
        terminal.say(f"{artifact.title} ({artifact.type}, version {artifact.version})", "bold")
    terminal.output(to_json(_facts(artifact)) if as_json else artifact.content)


@app.command()
def export(
    id: Id,
    path: Annotated[
        Path, Argument(metavar="[PATH]", help="The file, or a folder for it. By default the working folder.")
    ] = Path(),
    version: Version = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    store: options.StorePath = DEFAULT_STORE,
    file: File = None,
) -> None:
    """Write an artifact's exact content to a file."""
    artifact = _opened(store, file).get(id, version)
    path = path / artifact.file_name if path.is_dir() else path
    try:
        with path.open("wb" if force else "xb") as target:
            target.write(artifact.content.encode())
    except FileExistsError:
        raise UsageError(f"{path} exists: name another file, or give --force") from None
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    Terminal().output(str(path))


@app.command()
def edit(
    id: Id,
    source: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Take the new content from this file, or - for stdin.")
    ] = None,
    title: Annotated[str | None, Option("--title", metavar="TEXT", help="A new title.")] = None,
    store: options.StorePath = DEFAULT_STORE,
    file: File = None,
) -> None:
    """Save a new version. Without --from or --title, open it in $VISUAL or $EDITOR."""
    artifacts = _opened(store, file)
    latest = artifacts.get(id)
    if source is not None:
        _save(artifacts, latest, _exact_text(source), title)
    elif title is not None:
        _save(artifacts, latest, latest.content, title)
    else:
        _edit_by_hand(artifacts, latest)


@app.command()
def restore(
    id: Id,
    version: Annotated[int, Argument(metavar="VERSION", help="The version, as `show --history` lists it.")],
    store: options.StorePath = DEFAULT_STORE,
    file: File = None,
) -> None:
    """Save an earlier version as the latest. The versions between are kept."""
    saved = _opened(store, file).restore(id, version)
    Terminal().say(f"Restored version {version} of artifact {id} as version {saved.version}.")


@app.command()
def delete(
    id: Id,
    yes: options.Yes = False,
    store: options.StorePath = DEFAULT_STORE,
    file: File = None,
) -> None:
    """Delete an artifact with all its versions."""
    artifacts, terminal = _opened(store, file), Terminal()
    latest = artifacts.get(id)
    what = f"artifact {id} ({one_line(latest.title, 60)}, {counted(latest.version, 'version')})"
    if not yes:
        if not terminal.can_ask:
            raise UsageError(f"deleting {what} cannot be undone: give --yes to go ahead")
        terminal.say(f"Delete {what}? [y/N] ", end="")
        if (terminal.read_line() or "").strip().lower() not in ("y", "yes"):
            raise LoopwrightError("nothing was deleted")
    artifacts.delete(id)
    terminal.say(f"Deleted {what}.")


def _opened(store: str, file: Path | None) -> ArtifactStore:
    if file is not None and not file.expanduser().exists():
        raise UsageError(f"there is no file {file}. Give --artifacts the `file` of the workflow's `artifacts` toolset")
    return ArtifactStore.beside(options.store_file(store)) if file is None else ArtifactStore(file)


def _edit_by_hand(artifacts: ArtifactStore, latest: Artifact) -> None:
    if not (editor := (os.environ.get("VISUAL") or os.environ.get("EDITOR") or "").strip()):
        raise UsageError("set $EDITOR to your editor, or give the new content with --from FILE")
    draft = Path(tempfile.mkdtemp(prefix="loopwright-"), latest.file_name)
    draft.write_bytes(latest.content.encode())
    try:
        code = subprocess.call([*(shlex.split(editor) if os.name == "posix" else [editor]), str(draft)])
    except (OSError, ValueError) as error:
        shutil.rmtree(draft.parent)
        raise UsageError(f"cannot start the editor {editor!r} ({error}): correct $EDITOR, or use --from") from None
    try:
        if code:
            raise LoopwrightError(f"the editor ended with code {code}, so nothing was saved")
        _save(artifacts, latest, _exact_text(draft), None)
    except LoopwrightError:
        Terminal().say(f"Your text is in {draft}.")
        raise
    shutil.rmtree(draft.parent)


def _exact_text(source: Path) -> str:
    """A file's text, with its own line ends."""
    try:
        return (sys.stdin.buffer.read() if str(source) == "-" else source.read_bytes()).decode()
    except OSError as error:
        raise UsageError(f"cannot read {source}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{source} is not UTF-8 text: save it as UTF-8") from None


def _save(artifacts: ArtifactStore, latest: Artifact, content: str, title: str | None) -> None:
    if content == latest.content and title in (None, latest.title):
        return Terminal().say("Nothing changed.")
    saved = artifacts.update(latest.id, content, title=title, base_version=latest.version)
    Terminal().say(f"Saved version {saved.version} of artifact {saved.id}.")


def _facts(info: ArtifactInfo) -> dict[str, Any]:
    return {**dataclasses.asdict(info), "saved": datetime.fromtimestamp(info.saved, UTC)}


def _print(found: Sequence[ArtifactInfo], as_json: bool) -> None:
    if as_json:
        return Terminal().output(to_json([_facts(info) for info in found]))
    Terminal().output(table([("ID", "VERSION", "TYPE", "TITLE", "SAVED", "RUN", "AGENT"), *map(_row, found)]))


def _row(info: ArtifactInfo) -> tuple[str, ...]:
    saved, title = f"{datetime.fromtimestamp(info.saved):%Y-%m-%d %H:%M:%S}", one_line(info.title, 50)
    return str(info.id), str(info.version), info.type, title, saved, info.run_id or "-", info.agent or "-"
