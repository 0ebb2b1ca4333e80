"""The commands that look after stored runs: `runs`, `show`, `cancel`, `prune` and `copy`."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from loopwright.cli import options
from loopwright.cli.commands.temporal import Server
from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.output import summary
from loopwright.cli.output.step import step_text
from loopwright.cli.output.terminal import Terminal, counted, duration, harmless, one_line, table
from loopwright.core.base.errors import RunConflict, UnknownRun, UsageError
from loopwright.core.base.usage import Usage
from loopwright.core.definitions.fields import parse_seconds
from loopwright.core.execution.questions import summarize_question
from loopwright.core.journal.store import RunInfo
from loopwright.core.values.conversion import to_json
from loopwright.store import BaseStore, RunQuery, open_store
from loopwright.store.locations import without_password
from loopwright.store.sessions import log_id

_STEPS_SHOWN = 20
_LONGEST = 2000
_CANCEL_WAIT = 5.0


def existing_store(store: str) -> BaseStore:
    """The store at a path or URL, which is never created here."""
    if (file := options.store_file(store)) is not None and not file.exists():
        raise UsageError(f"there is no store at {store}. Go to the folder where the run started, or give --store")
    return open_store(store, create=False)


def runs(
    store: options.StorePath = DEFAULT_STORE,
    as_json: options.AsJson = False,
    search: Annotated[str, Option(metavar="WORDS", help="In the id, name, session, input, output or message.")] = "",
    status: Annotated[list[str] | None, Option("--status", metavar="STATUS", help="Only these. Repeatable.")] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Only this workflow's runs.")] = None,
    waiting: Annotated[bool, Option("--waiting", help="Only those with a question for a person.")] = False,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="At most this many.")] = None,
    offset: Annotated[int, Option(metavar="N", min=0, help="Leave out this many of the newest.")] = 0,
) -> None:
    """List the stored runs, newest first."""
    terminal, found, query = Terminal(), [], RunQuery(search, tuple(status or ()), name, waiting, limit, offset)
    if store != DEFAULT_STORE or Path(store).exists():
        with existing_store(store) as opened:
            found = opened.search_runs(query)
    if as_json:
        terminal.output(to_json([_facts(info) for info in found]))
    elif not found:
        terminal.say(f"There are no {'such ' * (query != RunQuery(limit=limit))}runs in {without_password(store)}.")
    else:
        rows = [
            (
                info.run_id,
                one_line(info.name, 30),
                info.status,
                _when(info.updated),
                one_line(_message(info), 100 if info.status == "paused" else 60),
            )
            for info in found
        ]
        terminal.output(table([("RUN", "WORKFLOW", "STATUS", "UPDATED", "MESSAGE"), *rows]))


def show(
    run_id: options.RunId,
    all_steps: Annotated[bool, Option("--all", help=f"List every step, not only the last {_STEPS_SHOWN}.")] = False,
    store: options.StorePath = DEFAULT_STORE,
    as_json: options.AsJson = False,
    temporal: options.Temporal = None,
    namespace: options.Namespace = None,
    payloads: options.Payloads = None,
    at: Annotated[
        str | None, Option("--at", metavar="PATH", help="Describe this step, with its whole values. / is the run.")
    ] = None,
) -> None:
    """Describe a run, what it waits for and its steps, or with --at one step."""
    from loopwright.debugger.reader import RunReader
    from loopwright.debugger.sparkline import loop_rows
    from loopwright.debugger.steps import PAGE, describe_step, latest_steps
    from loopwright.debugger.tree import root_step

    server = Server.of(temporal, namespace, None, payloads, store=store != DEFAULT_STORE)
    with existing_store(store) if server is None else contextlib.nullcontext(server.store(run_id)) as opened:
        if at is not None:
            step = describe_step(opened, run_id, at, limit=None if all_steps else PAGE, whole=True, media=as_json)
            return Terminal().output(to_json(step) if as_json else step_text(step))
        root = root_step(RunReader(opened, run_id))
        info, main_loop = root.reader.info, [] if as_json else loop_rows(root)
        steps, count = latest_steps(root, None if all_steps else _STEPS_SHOWN)
        if isinstance(opened, BaseStore) and not info.details.get("pending"):  # only a pause lists them
            info.details["pending"] = [summarize_question(each) for each in opened.pending(run_id)]
    if as_json:
        return Terminal().output(to_json({**_facts(info), "step_count": count, "steps": steps}))
    sections = [table([*_overview(info), *main_loop])]
    if max(len(info.details.get("output", "")), len(_message(info))) > _LONGEST or info.status == "failed":
        place = root.entries[-1].path if info.status == "failed" else root.path
        flags = [*(server.flags if server else ()), f"--at={place}"]
        lead = "For the step that failed" if info.status == "failed" else "For all of it"
        sections.append(f"{lead}:\n  {summary.command('show', store, [run_id], *flags)}")
    if waiting := _waiting(info, store, server.flags if server else ()):
        sections.append("\n".join(["Waiting for:", *waiting]))
    if steps:
        title = "Steps:" if count == len(steps) else f"The last {len(steps)} of {count:,} steps (--all lists them all):"
        rows = [
            (
                f"  {s['path']}",
                s["outcome"].replace("_", " "),
                s.get("detail") or duration(s["seconds"]) * bool(s["seconds"]),
            )
            for s in steps
        ]
        sections.append(f"{title}\n{table(rows)}")
    Terminal().output(harmless("\n\n".join(sections)))


def cancel(
    run_id: options.RunId,
    store: options.StorePath = DEFAULT_STORE,
    temporal: options.Temporal = None,
    namespace: options.Namespace = None,
    payloads: options.Payloads = None,
) -> None:
    """Cancel a run, in whichever process it is. It can be resumed."""
    if (server := Server.of(temporal, namespace, None, payloads, store=store != DEFAULT_STORE)) is not None:
        return server.cancel(run_id)
    with existing_store(store) as opened:
        if not opened.cancel(run_id):
            raise UsageError(f"run {run_id} has already ended: its status is {opened.info(run_id).status}")
        deadline = time.monotonic() + _CANCEL_WAIT
        while (status := opened.info(run_id).status) == "running" and time.monotonic() < deadline:
            time.sleep(0.05)
    if status == "running":
        Terminal().say(f"Asked run {run_id} to cancel. It is still busy in a step.")
    else:
        Terminal().say(f"Cancelled run {run_id}." if status == "cancelled" else f"Run {run_id} ended first: {status}.")


def prune(
    older_than: Annotated[str, Option(metavar="AGE", help="Since their last update, such as 12h, 7d or 0s.")] = "30d",
    status: Annotated[
        list[str] | None,
        Option("--status", metavar="STATUS", help="Which runs to delete. Repeatable. By default the completed ones."),
    ] = None,
    store: options.StorePath = DEFAULT_STORE,
) -> None:
    """Delete old runs and cache entries."""
    try:
        seconds = parse_seconds(older_than)
    except ValueError:
        seconds = None
    if not isinstance(seconds, float) or not math.isfinite(seconds):
        raise UsageError(f"--older-than takes a number and a unit (s, min, h or d), such as 7d, not {older_than!r}")
    statuses = status or ["completed"]
    with existing_store(store) as opened:
        deleted = opened.prune(older_than=seconds, statuses=statuses)
    Terminal().say(f"Deleted {counted(len(deleted), 'run')} ({' or '.join(statuses)}, older than {older_than}).")


def copy(
    to: Annotated[str, Option(metavar="STORE", help="The SQLite file or postgresql:// URL to copy them to.")],
    run_ids: Annotated[list[str] | None, Argument(metavar="[RUN_ID]...", help="By default every run.")] = None,
    store: options.StorePath = DEFAULT_STORE,
) -> None:
    """Copy runs to another store, with their mail, media and sessions. They can be resumed there.

    A run that is running, or whose id the other store has, is left out, and the exit code is then 1.
    """
    terminal, copied, kept = Terminal(), 0, 0
    with existing_store(store) as source:
        wanted = [source.info(run_id) for run_id in dict.fromkeys(run_ids)] if run_ids else source.runs()[::-1]
        named = {info.details["follows"][0] for info in wanted if "follows" in info.details}
        sessions = [name for name in source.sessions()[::-1] if name in named or not run_ids]
        with open_store(to) as target:
            for name in sessions:
                try:
                    target.import_run(source.export_run(log_id(name)))
                    kept += 1
                except (RunConflict, UnknownRun):
                    terminal.say(f"Not copied: the session {name!r} is in use, or the other store has it.", "red")
            for info in wanted:
                try:
                    target.import_run(source.export_run(info.run_id))
                    copied += 1
                except (RunConflict, UnknownRun) as refusal:
                    terminal.say(f"Not copied: {refusal}", "red")
    also = f" and {kept:,} of {counted(len(sessions), 'session')}" * bool(sessions)
    terminal.say(f"Copied {copied:,} of {counted(len(wanted), 'run')}{also} to {without_password(to)}.")
    if copied < len(wanted) or kept < len(sessions):
        raise Exit(1)


def _waiting(info: RunInfo, store: str, remote: Sequence[str]) -> list[str]:
    """A run's questions and waits, and the commands that end them."""
    pending, pause = info.details.get("pending", ()), info.details if info.status == "paused" else {}
    lines, waits = [], pause.get("waits", ())
    for p in pending:
        expiry = datetime.fromisoformat(p["expires_at"]) if "expires_at" in p else None
        lines.append(
            summary.question(p["id"], p["path"], p["question"], _shown_input(p["input"]), expiry, p.get("refused"))
        )
    lines += summary.wait_lines(waits)
    if (waits or pause.get("wake_at")) and not remote:
        lines += summary.ways_to_wake(info.run_id, store, waits)
    if pending:
        answer = summary.sample_answer(pending[0]["id"], pending[0]["kind"])
        command = summary.resume_command(info.run_id, store, *remote, "--answer", answer)
        if info.status == "running" and not remote:  # its owner would refuse a resume
            command = summary.command("answer", store, [info.run_id, *answer.split("=")])
        lines += ["Answer with:", f"  {command}"]
    return lines


def _facts(info: RunInfo) -> dict[str, Any]:
    times = {name: datetime.fromtimestamp(getattr(info, name), UTC) for name in ("created", "updated")}
    return {"run_id": info.run_id, "name": info.name, "status": info.status, **times, **info.details}


def _message(info: RunInfo) -> str:
    if info.status == "crashed":  # its process had no chance to leave one
        return "Its process ended before the run did. It can be resumed."
    if info.status == "cancelled":  # one that was paused still has the message of its wait
        return "Cancelled."
    return str(info.details.get("message") or "")


def _shown_input(preview: str) -> str | None:
    return None if preview == "None" else preview


def _when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M:%S}"


def _overview(info: RunInfo) -> list[tuple[str, str]]:
    details = info.details
    reason = details.get("stop_reason")
    facts = {
        "Run": info.run_id,
        "Workflow": info.name,
        "File": details.get("file"),
        "Forked from": " at ".join(details.get("forked_from", ())),
        "Status": f"{info.status} ({reason})" if reason and _message(info) else info.status,
        "Message": one_line(_message(info), _LONGEST),
        "Started": _when(info.created),
        "Updated": _when(info.updated),
        "Running time": details.get("elapsed") and duration(details["elapsed"]),
        "Iterations": details.get("iterations") and f"{details['iterations']:,}",
        "Passed over": details.get("errors") and counted(details["errors"], "failure"),
        "Model": details.get("model"),
        "Usage": summary.spent(Usage(**details.get("usage", {}))),
        "Output": one_line(_shown_input(details.get("output", "")) or "", _LONGEST),
    }
    return [(name, str(value)) for name, value in facts.items() if value]
