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
from loopwright.core.base.errors import LoopwrightError, UsageError
from loopwright.core.base.messages import Message, Text, ToolCall, ToolResult
from loopwright.core.base.results import Pending
from loopwright.core.execution.tool_calls import read_arguments
from loopwright.core.runtime import engine
from loopwright.server.protocols.host import Attending, Host, Outcome, as_tool, encodable, open_questions, wording
from loopwright.server.protocols.transcript import NOTICE, Transcript, say
from loopwright.server.routes import can_chat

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
    """The paused run that the request answers, or else a new one."""
    if body.resume:
        entries = {each.interrupt_id.partition(":")[0]: each for each in body.resume}
        run_ids = {each.interrupt_id.partition(":")[2] for each in body.resume}
        info = await host.info(run_ids.pop())
        if run_ids or host.workflows.of(info) is not agent:
            raise UsageError("`resume` takes the interrupts of one run of this workflow")
        kinds = {id: kind for id, kind in open_questions(info).items() if id in entries}
        dropped = {id for id, each in entries.items() if each.status == "cancelled" and id in (*kinds, _WAIT)}
        # A pause ends with a notice, so a last message from the user is a new one.
        moves_on = bool(body.messages) and body.messages[-1].role == "user" and kinds.keys() <= dropped
        can_deny = not moves_on and all(kinds.get(id) in ("approval", "guard") for id in dropped)
        if info.status == "paused" and dropped and not can_deny:
            await engine.in_thread(host.store.cancel, info.run_id)
            if not moves_on:
                raise _Abandoned
        if not moves_on:
            return host.resume(info, {id: _answer(each, kinds.get(id)) for id, each in entries.items() if id != _WAIT})
    return host.start(agent, *_input(agent, body.messages))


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
    """The conversation for an agent that chats. For another, the last message as the type that it takes, if any."""
    said = [_text(each.content) for each in messages if isinstance(each, ag.UserMessage)]
    if not said:
        return []
    if can_chat(agent):
        return [list(_conversation(messages))]
    try:
        return [read_arguments(as_tool(agent), {"input": said[-1]})["input"]]
    except ValueError as refusal:
        with contextlib.suppress(ValueError):
            return [read_arguments(as_tool(agent), {"input": json.loads(said[-1])})["input"]]
        raise UsageError(f"the message does not fit the workflow's {refusal}") from None


def _conversation(messages: list[ag.Message]) -> Iterator[Message]:
    """A call with no result is dropped, since providers refuse it. So is a system message: the agent has its own."""
    results = {each.tool_call_id: _text(each.content) for each in messages if isinstance(each, ag.ToolMessage)}
    for each in messages:
        if isinstance(each, ag.UserMessage):
            yield Message.user(_text(each.content))
        elif isinstance(each, ag.AssistantMessage) and not each.id.startswith(NOTICE):
            ended = [call for call in each.tool_calls or () if call.id in results]
            calls = [ToolCall(call.function.name, call.function.arguments, call.id) for call in ended]
            if each.content or calls:
                yield Message("assistant", (*([Text(each.content)] if each.content else []), *calls))
            if calls:
                yield Message("tool", tuple(ToolResult(call.id, call.name, results[call.id]) for call in calls))


def _text(content: str | list[ag.ContentPart]) -> str:
    if isinstance(content, str):
        return content
    if len(texts := [part.text for part in content if isinstance(part, ag.TextPart)]) < len(content):
        raise UsageError("this route takes only text: send the message without its attachment")
    return "\n".join(texts)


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
