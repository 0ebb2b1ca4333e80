"""Arguments and options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from loopwright.core.base.errors import UsageError

DEFAULT_STORE = str(Path(".loopwright", "runs.db"))


def store_file(store: str) -> Path | None:
    """The file that `--store` names, unless it names a database."""
    from loopwright.store.locations import is_url

    return None if is_url(store) else Path(store).expanduser().resolve()


def _location(store: str) -> str:
    """A path in its usual spelling. A URL stays as it is, since `Path` would drop one of its slashes."""
    return store if ":/" in store else str(Path(store))


def _model_name(name: str | None) -> str | None:
    """Checked here for the commands that never make the model."""
    if name is not None:
        from loopwright.models.resolve import PROVIDER_ADVICE, is_model_name

        if not is_model_name(name):
            raise UsageError(f"--override-model takes PROVIDER:NAME, with {PROVIDER_ADVICE}")
    return name


WorkflowFile = Annotated[Path, Argument(metavar="FILE", help="A YAML workflow, or Python with a root_agent.")]
RunId = Annotated[str, Argument(metavar="RUN_ID", help="The run's id, as `loopwright runs` lists it.")]
NewRunId = Annotated[str | None, Option("--run-id", metavar="ID", help="The new run's id. By default a random one.")]
StorePath = Annotated[
    str,
    Option(
        "--store", metavar="STORE", callback=_location, help="The SQLite file or postgresql:// URL that keeps runs."
    ),
]
StoreToCheck = Annotated[
    str | None, Option("--store", metavar="STORE", help="Also check that it can resume the unfinished runs there.")
]
OtherFile = Annotated[
    Path | None, Option("--file", metavar="FILE", help="The workflow file, if not the one that the run remembers.")
]
State = Annotated[
    list[str] | None,
    Option("--state", metavar="KEY=VALUE", help="Set a key of the state, to JSON or else to text. Repeatable."),
]
ModelName = Annotated[
    str | None, Option("--model", metavar="PROVIDER:NAME", help="The model of agents and judges that name none.")
]
OverrideModel = Annotated[
    str | None,
    Option("--override-model", metavar="PROVIDER:NAME", callback=_model_name, help="Use this in place of every model."),
]
AllowImport = Annotated[
    list[str] | None,
    Option("--allow-import", metavar="MODULE", help="Let the file name this installed module. Repeatable."),
]
Temporal = Annotated[
    str | None, Option("--temporal", metavar="HOST:PORT", help="Use this Temporal server, and not the local store.")
]
Namespace = Annotated[
    str | None, Option("--namespace", metavar="NAME", help="Temporal's namespace. By default TEMPORAL_NAMESPACE.")
]
TaskQueue = Annotated[
    str | None, Option("--task-queue", metavar="NAME", help="Temporal's task queue. By default loopwright-WORKFLOW.")
]
Payloads = Annotated[
    Path | None, Option("--payloads", metavar="FOLDER", help="A shared folder for values too large for Temporal.")
]
Output = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="The file to write.")]
RowsFile = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="Write each item's result to this .csv or .jsonl file, as it comes."),
]
Yes = Annotated[bool, Option("--yes", "-y", help="Go ahead without asking.")]
AsJson = Annotated[bool, Option("--json", help="Print everything as JSON.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show each step, retry, tool call and streamed reply.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress, and no summary of a completed run.")]
