"""The routes that read a run's steps for the page."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response

from loopwright.core.journal.store import Store
from loopwright.debugger.steps import PAGE, UnknownStep, describe_step
from loopwright.server.shapes import as_json


def step_routes(store: Store) -> APIRouter:
    """The routes under `/api/steps`. Under `/api/runs`, an id's slashes would make them ambiguous."""
    router = APIRouter()

    @router.get("/{run_id:path}", response_model=dict[str, Any])
    def read_step(
        run_id: str,
        at: str = "",
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=0, le=10_000)] = PAGE,
        whole: bool = False,
    ) -> Response:
        """The step at the path `at`, by default the whole run, with a page of its children. `whole` cuts no value."""
        try:
            return as_json(describe_step(store, run_id, at, offset=offset, limit=limit, whole=whole))
        except UnknownStep as error:
            raise HTTPException(404, str(error)) from None

    return router
