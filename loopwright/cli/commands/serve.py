"""The `serve` command."""

from __future__ import annotations

import contextlib
import os
import secrets
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option

from loopwright.cli import options
from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.output.terminal import Terminal
from loopwright.cli.session.otel import exporting
from loopwright.declarative import load
from loopwright.store import open_store


def serve(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="The only workflows that it will run.")],
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 picks a free port.")] = 8765,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name that clients reach it by. Repeatable.")
    ] = None,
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

    if model is not None:
        resolve_model(model)
    # Taken out of the environment, so that programs that tools start do not inherit it.
    terminal, token = Terminal(), os.environ.pop("LOOPWRIGHT_TOKEN", None) or secrets.token_urlsafe(24)
    workflows = [load(file, allow_import=allow_import or []) for file in files]
    with serving.listen(host, port) as listener, open_store(store) as opened, exporting(terminal):
        app = create_app(workflows, store=opened, token=token, model=model, hosts=[host, *(allow_host or [])])
        if host not in LOOPBACK:
            terminal.say("Other machines can reach this server, and its traffic is not encrypted.", "yellow")
        name = f"[{host}]" if ":" in host else host
        terminal.output(f"http://{name}:{listener.getsockname()[1]}/#token={quote(token, safe='')}")
        with contextlib.suppress(KeyboardInterrupt):
            serving.Server(app).run([listener])
