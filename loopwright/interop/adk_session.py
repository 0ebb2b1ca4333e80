"""ADK's session, kept in the run's state so that records, checkpoints, retries and parallel branches all cover it."""

from __future__ import annotations

import dataclasses
import time
import uuid
from typing import Any

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, InMemorySessionService, Session
from google.genai import types

from loopwright.core.api.context import Context
from loopwright.core.values.conversion import as_content

_OURS = "temp:adk:"
_EVENTS, _ESCALATIONS = f"{_OURS}events:", f"{_OURS}escalations:"


@dataclasses.dataclass(frozen=True)
class Services:
    """What ADK's `Runner` and its `run_async` would be given."""

    app_name: str
    user_id: str = "user"
    run_config: Any = None
    artifact_service: Any = None
    memory_service: Any = None
    credential_service: Any = None


class Conversation:
    """The events of the nearest invocation around `ctx`. Its keys hold its path, since several may run at once."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        around = (key for key in ctx.state if key.startswith(_EVENTS) and f"{_EVENTS}{ctx.path}/".startswith(key))
        self._events = max(around, key=len)
        self._escalations = self._events.replace(_EVENTS, _ESCALATIONS, 1)

    @staticmethod
    async def open(ctx: Context, input: Any) -> None:
        """Start one at `ctx`, with `input` as the user's message."""
        parts = [
            types.Part(text=part)
            if isinstance(part, str)
            else types.Part.from_bytes(data=part.data, mime_type=part.media_type)
            for part in as_content("Begin." if input is None else input)
        ]
        id, now = await ctx.decide(lambda: (str(uuid.uuid4()), time.time()))
        message = types.Content(role="user", parts=parts)
        event = Event(id=id, invocation_id=f"e-{id}", timestamp=now, author="user", content=message)
        ctx.state.update({f"{_EVENTS}{ctx.path}/": [_dump(event)], f"{_ESCALATIONS}{ctx.path}/": []})

    def close(self) -> None:
        """Remove it, and ADK's other temporary keys, from the state."""
        state = self._ctx.state
        for key in [key for key in state if key.startswith("temp:") and not key.startswith(_OURS)]:
            del state[key]
        del state[self._events], state[self._escalations]

    @property
    def escalations(self) -> list[str]:
        """The author of each event that escalated."""
        return list(self._ctx.state[self._escalations])

    def load(self, services: Services) -> Session:
        """A session with the state and the events so far."""
        state = self._ctx.state
        self._lent = {key: state[key] for key in state if not key.startswith(_OURS)}
        events = [Event.model_validate_json(text) for text in state[self._events]]
        self._known = len(events)
        names = {"id": self._ctx.run_id, "app_name": services.app_name, "user_id": services.user_id}
        return Session(**names, state=dict(self._lent), events=events)

    def save(self, session: Session) -> None:
        """Keep what a step added to the session that `load` gave. The state itself notices changes made in place."""
        state = self._ctx.state
        for key in self._lent.keys() - session.state.keys():
            del state[key]
        for key, value in session.state.items():
            is_private = key.startswith("temp:_adk")  # notes from a tool to its own agent
            if not is_private and (key not in self._lent or value is not self._lent[key]):
                state[key] = value
        for event in session.events[self._known :]:
            state.append(self._events, _dump(event))
            if event.actions.escalate:
                state.append(self._escalations, event.author)


class OneSession(InMemorySessionService):  # type: ignore[misc]
    """Hands out one session and never a copy, so that every change is there to be saved."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    async def get_session(self, *, session_id: str, **options: Any) -> Session | None:
        is_ours = session_id == self._session.id
        return self._session if is_ours else await super().get_session(session_id=session_id, **options)

    async def append_event(self, session: Session, event: Event) -> Event:
        base = BaseSessionService if session.id == self._session.id else InMemorySessionService
        return await base.append_event(self, session, event)


def _dump(event: Event) -> str:
    return str(event.model_dump_json(exclude_none=True, fallback=repr))
