"""The API's routes for sessions."""

from fastapi import APIRouter, HTTPException, Response

from loopwright.server.shapes import Shape, as_json
from loopwright.store.sessions import SessionKeeping


class Said(Shape):
    """A message that has text."""

    role: str
    text: str


class Session(Shape):
    """`agent` has the conversation, and `run_id` is the run of its latest message."""

    name: str
    agent: str | None
    run_id: str
    updated: float
    messages: list[Said]


def session_routes(store: SessionKeeping) -> APIRouter:
    """The routes under `/api/sessions`. A name may hold slashes."""
    router = APIRouter()

    @router.get("", response_model=list[str])
    def list_sessions() -> Response:
        """The name of every session, newest first."""
        return as_json(store.sessions())

    @router.get("/{name:path}", response_model=Session)
    def read_session(name: str) -> Response:
        """What has been said in a session."""
        if (session := store.session(name)).run_id is None:
            raise _unknown(name)
        said = [{"role": message.role, "text": message.text} for message in session.messages if message.text]
        return as_json({field: getattr(session, field) for field in Session.model_fields} | {"messages": said})

    @router.delete("/{name:path}", status_code=204)
    def delete_session(name: str) -> None:
        """Delete a session with its runs."""
        if not store.delete_session(name):
            raise _unknown(name)

    return router


def _unknown(name: str) -> HTTPException:
    return HTTPException(404, f"the store has no session {name!r}: GET /api/sessions lists them")
