"""The server as an ASGI app."""

from __future__ import annotations

import contextlib
import re
from collections.abc import AsyncIterator, Collection, Iterable
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from loopwright.core.api.agent import BaseAgent
from loopwright.core.base import extras
from loopwright.core.base.errors import LoopwrightError, RunConflict, StoreError, UnknownRun, UsageError
from loopwright.core.base.model import ModelLike
from loopwright.debugger import page
from loopwright.server.artifacts import artifact_routes
from loopwright.server.conversations import conversation_routes
from loopwright.server.gate import Gate
from loopwright.server.protocols.host import Host
from loopwright.server.retrying import refuse_misplaced
from loopwright.server.routes import run_routes
from loopwright.server.runs import Runs
from loopwright.server.sessions import session_routes
from loopwright.server.shapes import Refusal, as_json
from loopwright.server.steps import step_routes
from loopwright.server.waker import Waker
from loopwright.server.workflows import Load, Workflows
from loopwright.store import BaseStore
from loopwright.store.sessions import SessionKeeping
from loopwright.tools.artifact_store import ArtifactConflict, ArtifactStore, UnknownArtifact

_STATIC = Path(__file__).with_name("static")
_STATUSES = {UnknownRun: 404, UnknownArtifact: 404, RunConflict: 409, ArtifactConflict: 409, StoreError: 500}


def create_app(
    workflows: Iterable[BaseAgent],
    *,
    store: BaseStore,
    token: str,
    model: ModelLike | None = None,
    deps: Any = None,
    hosts: Collection[str] = (),
    max_request_bytes: int = 2_000_000,
    mcp: bool = False,
    model_answers: Collection[str] = (),
    ag_ui: bool = False,
    max_upload_bytes: int = 30_000_000,
    reload: Load | None = None,
) -> FastAPI:
    """An app that runs `workflows` for whoever has `token`. It answers to the loopback names, and to `hosts`.

    `mcp` adds the route `/mcp`, whose callers may answer only the kinds of question in `model_answers`. `ag_ui` adds
    `/ag-ui/WORKFLOW`. `reload`, such as `load`, lets a client have a workflow's changed files read again.
    """
    if not re.fullmatch(r"[!-~]{16,}", token):
        raise UsageError("the token must be at least 16 printable ASCII characters, with no spaces")
    runs, charts = Runs(), page.chart_library()
    host = Host(Workflows(workflows, reload), runs, store, {"model": model, "deps": deps})
    waker = Waker(host.workflows, runs, store, model, deps)
    mcp_sessions = None

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with runs.open(), mcp_sessions.run() if mcp_sessions else contextlib.nullcontext(), waker.open():
            yield

    # FastAPI's own documentation pages load their scripts from a CDN.
    app = FastAPI(title="Loopwright", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.runs, app.state.waker = runs, waker
    app.add_middleware(Gate, token=token, hosts=hosts, max_bytes=max_request_bytes, max_upload_bytes=max_upload_bytes)
    app.add_exception_handler(LoopwrightError, _explain)
    app.add_exception_handler(RequestValidationError, _explain_fields)
    documented: dict[str, Any] = {
        "dependencies": [Depends(HTTPBearer(auto_error=False)), Depends(refuse_misplaced)],  # the gate checks tokens
        "responses": {"4XX": {"model": Refusal}},
    }
    routes = run_routes(host.workflows, runs, waker, store, model, deps)
    app.include_router(routes, prefix="/api", **documented)
    app.include_router(step_routes(store), prefix="/api/steps", **documented)
    if isinstance(store, SessionKeeping):
        app.include_router(session_routes(store), prefix="/api/sessions", **documented)
        app.include_router(conversation_routes(store), prefix="/api/conversations", **documented)
    artifacts = ArtifactStore.beside(getattr(store, "path", None))
    app.include_router(artifact_routes(artifacts), prefix="/api/artifacts", **documented)
    if mcp:
        extras.require("mcp", "mcp")
        from loopwright.server.protocols.mcp import mount_mcp

        mcp_sessions = mount_mcp(app, host, model_answers, max_request_bytes)
    if ag_ui:
        extras.require("server", "ag_ui")
        from loopwright.server.protocols.ag_ui import ag_ui_routes

        app.include_router(ag_ui_routes(host), prefix="/ag-ui")
    app.get("/", include_in_schema=False)(lambda: FileResponse(_STATIC / "index.html"))
    app.get("/static/plotly.js", include_in_schema=False)(lambda: FileResponse(charts))
    app.mount("/static/shared", StaticFiles(directory=page.STATIC))
    app.mount("/static", StaticFiles(directory=_STATIC))
    return app


async def _explain(request: Request, error: Exception) -> Response:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
    return as_json({"detail": str(error)}, status)


async def _explain_fields(request: Request, error: Exception) -> Response:
    """In a sentence like any other refusal. FastAPI's own reply repeats the input, which JSON may not hold."""
    assert isinstance(error, RequestValidationError)
    faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:10]]
    return as_json({"detail": "; ".join(faults)}, 400)
