"""Reads a response into a reply, or into the error that it reports."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from typing import Any

from loopwright.core.base.model import Delta, ModelError
from loopwright.models.chat.calls import rejected_call
from loopwright.models.chat.ending import StreamEnd
from loopwright.models.chat.reply import Reply
from loopwright.models.chat.sse import FrameReader
from loopwright.models.failures import innermost_error
from loopwright.models.transport import MAX_ERROR_BYTES, BrokenStream, Stream
from loopwright.models.wire import Json, json_object


class Refused(Exception):
    """The server reported an error. One inside a stream has no `status`."""

    def __init__(self, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> None:
        self.error = innermost_error(body)
        self.status = status
        self.headers = headers


async def read_reply(stream: Stream, reply: Reply) -> AsyncGenerator[Delta]:
    """Fill `reply` from `stream`, and give its fragments. If this returns, the reply is whole."""
    reader = FrameReader()
    try:
        if not 200 <= stream.status < 300:
            raise Refused(await stream.read_error(), stream.status, stream.headers)
        while not reader.done and (chunk := await stream.read()):
            size = reply.size
            for delta in _feed(reply, reader.feed(chunk)):
                yield delta
            if reply.size > size:
                stream.note_progress()
        end: StreamEnd = "done"
        if reader.done:
            await stream.release()
        else:
            for delta in _feed(reply, reader.close()):
                yield delta
            if not reply.size and (whole := json_object(reader.stray_text)) and whole.get("choices"):
                for delta in _feed(reply, _as_frames(whole)):
                    yield delta
            else:
                end = "closed"
        if not reply.ending.is_whole(end):
            raise _unfinished(reply, reader.stray_text[:MAX_ERROR_BYTES])
    except BrokenStream:
        if not reply.ending.is_whole("broken"):  # Otherwise only the usage is lost.
            raise
    except Refused as refused:
        if (call := rejected_call(refused.error)) is None:
            raise
        yield reply.end_with(call)
    for delta in reply.close():
        yield delta


def _feed(reply: Reply, frames: Iterable[Any]) -> Iterator[Delta]:
    frame = None
    try:
        for frame in frames:
            # OpenRouter follows the label "length" with an error that says the same, and holds the usage.
            if (error := _error_in(frame)) and not reply.ending.is_cut_off:
                raise Refused(error)
            yield from reply.feed(frame)
    except (AttributeError, KeyError, TypeError):
        raise ModelError(f"sent a frame of an unknown shape: {frame}", retryable=True) from None


def _as_frames(whole: Json) -> Iterator[Any]:
    """The frames of a server that ignored `stream`, and sent its reply as one object."""
    for choice in whole["choices"]:
        calls = [call | {"index": index} for index, call in enumerate(choice["message"].get("tool_calls") or ())]
        yield whole | {"choices": [choice | {"delta": choice["message"] | {"tool_calls": calls}}]}
    yield {"usage": whole.get("usage")}


def _error_in(frame: Json) -> Any:
    if frame.get("object") == "error":
        return frame
    return next((holder["error"] for holder in (frame, *(frame.get("choices") or ())) if holder.get("error")), None)


def _unfinished(reply: Reply, stray_text: str) -> Exception:
    if '"error"' in stray_text:
        return Refused(stray_text)
    if stray_text and not reply.size:
        return ModelError(f"did not answer with an event stream. Check the base URL. It sent: {stray_text}")
    return ModelError("closed the stream with no finish reason at its end, so its reply is not whole.", retryable=True)
