"""The AG-UI route. A pause is an interrupt whose id names the run, so the server keeps nothing between requests."""

import contextlib
import json
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

import anyio
from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.sessions import takes_session
from loopwright.core.base.errors import LoopwrightError, UsageError
from loopwright.core.base.results import Pending
from loopwright.core.execution.tool_calls import read_arguments
from loopwright.core.runtime import engine
from loopwright.server.protocols.host import Attending, Host, Outcome, as_tool, encodable, open_questions, wording
from loopwright.server.protocols.transcript import NOTICE, Transcript, say

_KEEP_ALIVE = 15
_WAIT = "wait"
"""In place of a question's id, for a run that waits for a time or a signal."""
_YES_OR_NO = {"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]}
_EDITABLE = {**_YES_OR_NO, "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}}}


def ag_ui_routes(host: Host) -> APIRouter:
    """One route for each workflow."""
    router, encoder = APIRouter(), EventEncoder()

    @router.post("/{workflow:path}", include_in_schema=False)
    async def run_agent(workflow: str, body: ag.RunAgentInput) -> StreamingResponse:
        agent = host.workflows.named(workflow)

        async def frames() -> AsyncIterator[str]:
            yield encoder.encode(ag.RunStartedEvent(**_ids(body), protocol_version=ag.PROTOCOL_VERSION))
            try:
                async with await _attending(host, agent, body) as attended:
                    transcript = Transcript(attended.run.run_id, body.messages)
                    with contextlib.suppress(anyio.EndOfStream):
                        while True:
                            with anyio.move_on_after(_KEEP_ALIVE) as silence:
                                event = await attended.events.receive()
                            if silence.cancelled_caught:
                                yield ":\n\n"
                            elif frame := "".join(map(encoder.encode, transcript.translate(event))):
                                yield frame
                    yield "".join(map(encoder.encode, _ending(attended.outcome(), transcript, body)))
            except _Abandoned:
                yield encoder.encode(ag.RunFinishedEvent(**_ids(body), outcome=ag.RunFinishedCancelledOutcome()))
            except LoopwrightError as error:
                yield encoder.encode(ag.RunErrorEvent(message=encodable(str(error)), code="refused"))

        return StreamingResponse(frames(), media_type=encoder.get_content_type())

    return router


class _Abandoned(Exception):
    """The client gave up a paused run, and asked for nothing else."""


def _ids(body: ag.RunAgentInput) -> dict[str, Any]:
    return {"thread_id": encodable(body.thread_id), "run_id": encodable(body.run_id)}


async def _attending(host: Host, agent: BaseAgent, body: ag.RunAgentInput) -> Attending:
    """The paused run that the request answers, or else a new one. A thread is a session."""
    session = body.thread_id if takes_session(agent) else None
    if body.resume:
        entries = {each.interrupt_id.partition(":")[0]: each for each in body.resume}
        run_ids = {each.interrupt_id.partition(":")[2] for each in body.resume}
        info = await host.info(run_ids.pop())
        if run_ids or host.workflows.of(info) is not agent or info.details.get("session") not in (None, session):
            raise UsageError("`resume` takes the interrupts of one run of this workflow, in this thread")
        kinds = {id: kind for id, kind in open_questions(info).items() if id in entries}
        dropped = {id for id, each in entries.items() if each.status == "cancelled" and id in (*kinds, _WAIT)}
        # A pause ends with a notice, so a last message from the user is a new one, unless the client keeps no notices.
        is_over = info.status in ("failed", "stopped", "cancelled")
        gives_up = is_over or all(each.status == "cancelled" for each in body.resume)
        moves_on = gives_up and bool(body.messages) and body.messages[-1].role == "user"
        can_deny = not moves_on and all(kinds.get(id) in ("approval", "guard") for id in dropped)
        if info.status == "paused" and dropped and not can_deny:
            await engine.in_thread(host.store.cancel, info.run_id)
            if not moves_on:
                raise _Abandoned
        if not moves_on:
            return host.resume(info, {id: _answer(each, kinds.get(id)) for id, each in entries.items() if id != _WAIT})
    return host.start(agent, *_input(agent, body.messages), session=session)


def _answer(entry: ag.ResumeEntry, kind: str | None) -> Any:
    payload = False if entry.status == "cancelled" else entry.payload
    if kind in ("question", None) or isinstance(payload, bool):
        return payload
    if not isinstance(payload, dict) or not isinstance(payload.get("approved"), bool):  # it must not pass for an edit
        raise UsageError(f'answer {entry.interrupt_id} with the payload {{"approved": true}} or {{"approved": false}}')
    return (
        payload["editedArgs"] if payload["approved"] and payload.get("editedArgs") is not None else payload["approved"]
    )


def _input(agent: BaseAgent, messages: list[ag.Message]) -> list[Any]:
    """The user's last message, if there is one, as the type that the workflow takes."""
    content = next((each.content for each in reversed(messages) if isinstance(each, ag.UserMessage)), None)
    if content is None:
        return []
    parts = [ag.TextPart(text=content)] if isinstance(content, str) else content
    if len(texts := [part.text for part in parts if isinstance(part, ag.TextPart)]) < len(parts):
        raise UsageError("this route takes only text: send the message without its attachment")
    tool, text = as_tool(agent), "\n".join(texts)
    try:
        return [read_arguments(tool, {"input": text})["input"]]
    except ValueError as refusal:
        with contextlib.suppress(ValueError):
            return [read_arguments(tool, {"input": json.loads(text)})["input"]]
        raise UsageError(f"the message does not fit the workflow's {refusal}") from None


def _ending(outcome: Outcome, transcript: Transcript, body: ag.RunAgentInput) -> Iterator[ag.BaseEvent]:
    yield from transcript.close()
    if outcome.status != "paused":
        yield from transcript.end_calls()
    result, output = outcome.result, outcome.output
    text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
    if output is not None and text and not transcript.ends_with(text):
        yield from say(text)
    if outcome.status == "completed":
        yield ag.RunFinishedEvent(**_ids(body), result=output, outcome=ag.RunFinishedSuccessOutcome())
    elif outcome.status == "paused":
        # A front end that knows no interrupts would show this ending as a success.
        yield from say("\n\n".join([outcome.message, *map(wording, result.pending)]), NOTICE)
        interrupts = [_interrupt(each, result.run_id, transcript.open_call(each.path)) for each in result.pending]
        waiting = ag.Interrupt(id=f"{_WAIT}:{result.run_id}", reason="waiting", message=outcome.message)
        paused = ag.RunFinishedInterruptOutcome(interrupts=interrupts or [waiting])
        yield ag.RunFinishedEvent(**_ids(body), outcome=paused)
    else:
        yield ag.RunErrorEvent(message=outcome.message, code=outcome.status)


def _interrupt(pending: Pending, run_id: str, call_id: str | None) -> ag.Interrupt:
    expires_at = pending.expires_at.isoformat() if pending.expires_at else None
    interrupt = partial(ag.Interrupt, id=f"{pending.id}:{run_id}", message=wording(pending), expires_at=expires_at)
    if pending.kind == "question":
        return interrupt(reason="input_required")
    if pending.kind == "approval" and call_id:
        return interrupt(reason="tool_call", tool_call_id=call_id, response_schema=_EDITABLE)
    return interrupt(reason="confirmation", response_schema=_YES_OR_NO)
