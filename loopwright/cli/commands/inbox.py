"""The commands that write to a run's inbox, and need no workflow: `signal` and `answer`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from loopwright.cli import options
from loopwright.cli.commands.runs import existing_store
from loopwright.cli.commands.temporal import Server
from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.output import summary
from loopwright.cli.output.terminal import Terminal
from loopwright.cli.running import inputs
from loopwright.core.journal.store import RunInfo
from loopwright.store.codec import plain


def signal(
    run_id: options.RunId,
    name: Annotated[str, Argument(metavar="NAME", help="The `signal` that a wait names.")],
    value: Annotated[str | None, Argument(metavar="[VALUE]", help="JSON, or else text. By default null.")] = None,
    key: Annotated[str | None, Option("--key", metavar="KEY", help="Signals with one key are delivered once.")] = None,
    store: options.StorePath = DEFAULT_STORE,
    temporal: options.Temporal = None,
    namespace: options.Namespace = None,
    payloads: options.Payloads = None,
) -> None:
    """Send a run a signal, which is kept until a wait takes it."""
    terminal, given = Terminal(), None if value is None else inputs.json_or_text(value)
    if (server := Server.of(temporal, namespace, None, payloads, store=store != DEFAULT_STORE)) is not None:
        return server.signal(run_id, name, given, key)
    with existing_store(store) as opened:
        info = opened.info(run_id)
        if not opened.signal(run_id, name, given, key):
            return terminal.say(f"Not sent again: run {run_id} has had a signal with the key {key!r}.")
    awaited = sorted({wait["signal"] for wait in info.details.get("waits", ())} - {None})
    if awaited and name not in awaited:
        terminal.say(f"warning: for now it waits for {', '.join(map(repr, awaited[:5]))}, not {name!r}", "yellow")
    terminal.say(f"Sent {name!r} to run {run_id}.{_what_next(info, store)}")


def answer(
    run_id: options.RunId,
    id: Annotated[str, Argument(metavar="ID", help="The question's id, as `loopwright show` lists it.")],
    value: Annotated[str, Argument(metavar="VALUE", help="As for `resume --answer`.")],
    store: options.StorePath = DEFAULT_STORE,
) -> None:
    """Answer a run's question, in whichever process it is, without resuming it."""
    with existing_store(store) as opened:
        info, asked = opened.info(run_id), [plain.read(record.data) for record in opened.questions(run_id)]
        kind = next((question["kind"] for question in asked if question["id"] == id), "question")
        opened.answer(run_id, id, inputs.answer_to(kind, value))
    Terminal().say(f"Sent the answer to run {run_id}.{_what_next(info, store)}")


def _what_next(info: RunInfo, store: str) -> str:
    if info.status == "running":
        return ""
    if info.status in ("paused", "crashed"):
        return f" Unless a server wakes it, go on with:\n  {summary.command('resume', store, [], '--due')}"
    command = summary.resume_command(info.run_id, store)
    return f" Its status is {info.status}, so nothing wakes it. Resume with:\n  {command}"
