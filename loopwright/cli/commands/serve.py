"""The `serve` command."""

from __future__ import annotations

import contextlib
import os
import secrets
import signal
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import anyio
from typer import Argument, Option

from loopwright.cli import options
from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.output.terminal import Terminal
from loopwright.cli.running.otel import exporting
from loopwright.core.api.agent import BaseAgent
from loopwright.core.base import extras
from loopwright.core.base.errors import UsageError
from loopwright.core.journal.store import Store
from loopwright.declarative import load
from loopwright.store import open_store


def serve(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="The only workflows that it will run.")],
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 picks a free port.")] = 8765,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name that clients reach it by. Repeatable.")
    ] = None,
    mcp: Annotated[bool, Option("--mcp", help="Also offer each workflow as an MCP tool, at /mcp.")] = False,
    stdio: Annotated[bool, Option("--stdio", help="Speak MCP on stdin and stdout, and listen on no port.")] = False,
    model_answers: Annotated[
        list[str] | None,
        Option(
            metavar="KIND", help="Let an MCP client's model answer a question, approval, guard or outcome. Repeatable."
        ),
    ] = None,
    ag_ui: Annotated[bool, Option("--ag-ui", help="Also serve chat front ends, at /ag-ui/WORKFLOW.")] = False,
    model: options.ModelName = None,
    store: options.StorePath = DEFAULT_STORE,
    allow_import: options.AllowImport = None,
) -> None:
    """Serve a page and an API to start, watch, approve and stop runs.

    The token is $LOOPWRIGHT_TOKEN, or else a new one. The address that is printed includes it.
    """
    from loopwright.models.resolve import resolve_model
    from loopwright.server import create_app, serving
    from loopwright.server.gate import LOOPBACK

    if stdio and ag_ui:
        raise UsageError("--ag-ui needs HTTP: drop --stdio")
    if model_answers and not (mcp or stdio):
        raise UsageError("--model-answers is for MCP: add --mcp")
    if model is not None:
        resolve_model(model)
    # Taken out of the environment, so that programs that tools start do not inherit it.
    terminal, token = Terminal(), os.environ.pop("LOOPWRIGHT_TOKEN", None) or secrets.token_urlsafe(24)
    if stdio:
        wire = os.dup(1)
        terminal.reserve_stdout()  # before the files' modules are imported, since they may print
    read = partial(load, allow_import=allow_import or [])
    workflows = [read(file) for file in files]
    if stdio:
        with open_store(store) as opened, exporting(terminal):
            return _serve_stdio(workflows, opened, model, model_answers or [], wire)
    with serving.listen(host, port) as listener, open_store(store) as opened, exporting(terminal):
        protocols: dict[str, Any] = {"mcp": mcp, "model_answers": model_answers or [], "ag_ui": ag_ui}
        hosts = [host, *(allow_host or [])]
        app = create_app(workflows, store=opened, token=token, model=model, hosts=hosts, reload=read, **protocols)
        if host not in LOOPBACK:
            terminal.say("Other machines can reach this server, and its traffic is not encrypted.", "yellow")
        name = f"[{host}]" if ":" in host else host
        url = f"http://{name}:{listener.getsockname()[1]}"
        if mcp:
            terminal.say(f"MCP is at {url}/mcp. For a client that starts this command itself, add --stdio.")
        if ag_ui:
            terminal.say(f"AG-UI is at {url}/ag-ui/WORKFLOW.")
        terminal.output(f"{url}/#token={quote(token, safe='')}")
        with contextlib.suppress(KeyboardInterrupt):
            serving.Server(app).run([listener])


def _serve_stdio(
    workflows: list[BaseAgent], store: Store, model: str | None, model_answers: list[str], wire: int
) -> None:
    extras.require("mcp", "mcp")
    from loopwright.server.protocols.host import Host
    from loopwright.server.protocols.mcp import serve_stdio
    from loopwright.server.runs import Runs
    from loopwright.server.workflows import Workflows

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # else Ctrl-C would wait for the thread that reads stdin
    with open(wire, "w", encoding="utf-8", newline="\n") as stdout:
        anyio.run(serve_stdio, Host(Workflows(workflows), Runs(), store, {"model": model}), model_answers, stdout)
