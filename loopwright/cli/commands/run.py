"""The commands that run a workflow file: `run`, `resume` and `fork`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from loopwright.cli import options
from loopwright.cli.commands.runs import existing_store
from loopwright.cli.commands.temporal import Server
from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.running import inputs
from loopwright.cli.running.invocation import Invocation
from loopwright.core.api.agent import source_of
from loopwright.core.base.errors import UsageError
from loopwright.core.journal.store import Store
from loopwright.store import open_store

_STRUCTURED = (int, float, list, dict)


def run(
    file: options.WorkflowFile,
    input: Annotated[str | None, Option("--input", metavar="TEXT", help="The input, as text.")] = None,
    input_json: Annotated[str | None, Option(metavar="JSON", help="The input, as JSON.")] = None,
    input_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="The input, from a JSON, YAML, CSV, text, image or PDF file; - is stdin."),
    ] = None,
    decimal: Annotated[str | None, Option(metavar="MARK", help="The CSV file's decimal mark, if in doubt.")] = None,
    output: options.RowsFile = None,
    state: options.State = None,
    model: options.ModelName = None,
    override_model: options.OverrideModel = None,
    store: options.StorePath = DEFAULT_STORE,
    no_store: Annotated[bool, Option("--no-store", help="Keep nothing. Faster, but the run cannot resume.")] = False,
    compact: Annotated[bool, Option("--compact", help="Keep only what resuming needs. The run cannot fork.")] = False,
    no_capture_content: Annotated[
        bool, Option("--no-capture-content", help="Store no prompts, and no inputs of steps.")
    ] = False,
    run_id: options.NewRunId = None,
    allow_import: options.AllowImport = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
    quiet: options.Quiet = False,
    temporal: options.Temporal = None,
    namespace: options.Namespace = None,
    task_queue: options.TaskQueue = None,
    payloads: options.Payloads = None,
) -> None:
    """Run a workflow file.

    The output goes to stdout, and all else to stderr. Exit codes: 0 completed, 1 failed, 2 bad usage or file,
    3 stopped by a guard, 4 paused, 130 cancelled.
    """
    if no_store and (compact or store != DEFAULT_STORE):
        raise UsageError("--no-store keeps nothing, so it cannot go with --store or --compact")
    if output and input_file and output.resolve() == input_file.resolve():
        raise UsageError(f"--output would replace the input, {input_file}. Give it another name")
    value, keys = inputs.input_from(input, input_json, input_file, decimal), inputs.state_from(state)
    local = {
        "store": store != DEFAULT_STORE,
        "no_store": no_store,
        "compact": compact,
        "override_model": override_model,
        "output": output,
    }
    server = Server.of(temporal, namespace, task_queue, payloads, **local)
    invocation = Invocation(
        None if no_store else store, None if server else model, allow_import or [], as_json, verbose, quiet
    )
    agent = invocation.writing_rows(invocation.load(file, keys, override_model), output, compact=compact)
    if input is not None and type(inputs.json_or_text(input)) in _STRUCTURED:
        advice = "--input gave text. For a number, a list or an object, run again with --input-json."
        if type(source_of(agent).input) in _STRUCTURED:  # the file's input is no text, and "3" * 2 would not fail
            invocation.terminal.say(f"warning: {advice}", "yellow")
        else:
            invocation.failure_hint = advice
    if server is not None:
        invocation.remote = server.flags
        invocation.follow(partial(server.stream, agent, "stream", value, state=keys, model=model, run_id=run_id))
    start = partial(agent.stream, value, state=keys, model=model, run_id=run_id)
    if no_store:
        invocation.follow(start)
    with open_store(store, compact=compact) as opened:
        invocation.follow(partial(start, store=opened, capture_content=False if no_capture_content else None))


def resume(
    targets: Annotated[
        list[str] | None,
        Argument(metavar="RUN_ID | --due [FILE]...", help="The run's id, or with --due the workflows."),
    ] = None,
    due: Annotated[bool, Option("--due", help="Wake each run that is due, has mail or crashed. For cron.")] = False,
    answer: Annotated[list[str] | None, Option(metavar="ID=VALUE", help="Answer a question. Repeatable.")] = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Redo the items that the run passed over.")] = False,
    output: options.RowsFile = None,
    file: options.OtherFile = None,
    model: options.ModelName = None,
    override_model: options.OverrideModel = None,
    store: options.StorePath = DEFAULT_STORE,
    allow_import: options.AllowImport = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
    quiet: options.Quiet = False,
    temporal: options.Temporal = None,
    namespace: options.Namespace = None,
    task_queue: options.TaskQueue = None,
    payloads: options.Payloads = None,
) -> None:
    """Go on with a run, repeating no finished step.

    --due makes one pass over the runs of these files, or of any file. It exits with 1 if one fails or is refused.
    """
    if due:
        from loopwright.cli.running.due import resume_due

        if any([answer, retry_failed, output, override_model, verbose, temporal, namespace, task_queue, payloads]):
            raise UsageError("--due takes only files, --store, --model, --allow-import, --json and --quiet")
        with existing_store(store) as opened:
            files = [*map(Path, targets or ()), *filter(None, [file])]
            resume_due(Invocation(store, model, allow_import or [], as_json, quiet=quiet), opened, files)
    if not targets or len(targets) > 1:
        raise UsageError("give one RUN_ID, as `loopwright runs` lists it, or --due to wake the runs that are due")
    [run_id] = targets
    texts = inputs.pairs("--answer", "ID=VALUE", answer)
    local = {"store": store != DEFAULT_STORE, "retry_failed": retry_failed, "override_model": override_model}
    server = Server.of(temporal, namespace, task_queue, payloads, output=output, **local)
    invocation = Invocation(store, None if server else model, allow_import or [], as_json, verbose, quiet)
    if server is not None:
        invocation.remote, remote = server.flags, server.store(run_id)
        agent, answers = invocation.load(_workflow_of(remote, run_id, file)), _answers(remote, run_id, texts)
        invocation.follow(partial(server.stream, agent, "stream_resume", run_id, answers=answers, model=model))
    with existing_store(store) as opened:
        details = opened.info(run_id).details
        override_model = override_model or details.get("override_model")
        agent = invocation.load(_workflow_of(opened, run_id, file), override_model=override_model)
        if output is None and "output_file" in details:
            output = Path(details["output_file"])
        agent = invocation.writing_rows(agent, output, compact=details["compact"])
        answers = _answers(opened, run_id, texts)
        invocation.follow(
            partial(agent.stream_resume, run_id, store=opened, answers=answers, retry_failed=retry_failed, model=model)
        )


def fork(
    source: options.RunId,
    at: Annotated[str, Option(metavar="PATH", help="The step or iteration to redo from, as `show` lists it.")],
    state: options.State = None,
    output: options.RowsFile = None,
    file: options.OtherFile = None,
    model: options.ModelName = None,
    override_model: options.OverrideModel = None,
    store: options.StorePath = DEFAULT_STORE,
    run_id: options.NewRunId = None,
    allow_import: options.AllowImport = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
    quiet: options.Quiet = False,
) -> None:
    """Start a new run from a step of an old one."""
    keys = inputs.state_from(state)
    invocation = Invocation(store, model, allow_import or [], as_json, verbose, quiet)
    with existing_store(store) as opened:
        override_model = override_model or opened.info(source).details.get("override_model")
        agent = invocation.load(_workflow_of(opened, source, file), override_model=override_model)
        agent = invocation.writing_rows(agent, output)
        invocation.follow(
            partial(agent.stream_fork, source, at=at, store=opened, state=keys, model=model, run_id=run_id)
        )


def _workflow_of(store: Store, run_id: str, chosen: Path | None) -> Path:
    remembered = (info := store.info(run_id)).details.get("file")
    if info.name == "eval":  # only then, since evaluating brings numpy
        from loopwright.evaluation.running import start_of

        if start_of(store, run_id):
            raise UsageError(f"{run_id} is an evaluation. To go on, repeat `loopwright eval` with --run-id {run_id}")
    if chosen is not None:
        return chosen
    if remembered is None:
        raise UsageError(f"run {run_id} was started from Python. Go on with it there, or name its workflow with --file")
    if not Path(remembered).exists():
        raise UsageError(f"run {run_id} came from {remembered}, which is gone. Give its new place with --file")
    return Path(remembered)


def _answers(store: Store, run_id: str, texts: dict[str, str]) -> dict[str, Any]:
    # From the journal, because a run that was killed while it waited has no list of pending questions.
    asked = (
        (store.decode(record.data) for record in store.records(run_id) if record.kind == "question") if texts else ()
    )
    kinds = {question["id"]: question["kind"] for question in asked}
    return {identity: inputs.answer_to(kinds.get(identity, "question"), text) for identity, text in texts.items()}
