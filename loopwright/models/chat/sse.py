"""Reads JSON frames from a stream of server-sent events.

The SDK's reader fails on blank data lines, has no size limit, and takes an error that is not framed as an event for an
empty stream.
"""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator
from typing import Any

from loopwright.core.base.model import ModelError

MAX_EVENT_BYTES = 16 * 2**20
_NOT_JSON = object()


class FrameReader:
    """Turns bytes into frames. An error of any form comes out as a frame with an `error` key."""

    def __init__(self) -> None:
        self.done = False
        self._line = bytearray()
        self._after_cr = False
        self._event = b""
        self._data = bytearray()
        self._stray = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Any]:
        """The frames that `chunk` completes."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        # Split as bytes: a read may end inside a character, and str.splitlines also splits at U+2028 and its kin.
        for piece in chunk.splitlines(keepends=True):
            if self.done:
                return
            self._line += piece
            if len(self._line) + len(self._data) + len(self._stray) > MAX_EVENT_BYTES:
                limit = f"{MAX_EVENT_BYTES // 2**20} MiB"
                raise ModelError(f"sent a line or an event over the limit of {limit}. Check the base URL.")
            if piece.endswith((b"\n", b"\r")):
                yield from self._end_line()

    def close(self) -> Iterator[Any]:
        """The frames left when the stream ends."""
        if self._line:
            yield from self._end_line()
        if (frame := _parse(self._data)) is not _NOT_JSON:
            yield self._take(frame)

    @property
    def stray_text(self) -> str:
        """What the body held outside any event."""
        return self._stray.decode(errors="replace").strip()

    def _end_line(self) -> Iterator[Any]:
        line = bytes(self._line).removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
        self._line.clear()
        field, _, value = line.partition(b":")
        value = value.strip()
        if not line:
            yield from self._end_event()
        elif field == b"event":
            self._event = value
        elif field == b"data" and value == b"[DONE]":
            yield from self._end_event()
            self.done = True
        elif field in (b"data", b"error"):
            self._event = b"error" if field == b"error" else self._event
            # A frame of one line counts at once, since some servers put no blank line after it.
            if not self._data and (frame := _parse(value)) is not _NOT_JSON:
                yield self._take(frame)
            else:
                self._data += value
        elif field not in (b"", b"id", b"retry"):
            self._stray += line + b"\n"

    def _end_event(self) -> Iterator[Any]:
        text = self._data.decode(errors="replace")
        if (frame := _parse(self._data)) is not _NOT_JSON:
            yield self._take(frame)
        elif text and self._event == b"error":
            yield self._take(text)
        elif text and self._event != b"ping":
            raise ModelError(f"sent a frame that is not JSON: {text}", retryable=True)
        self._data.clear()
        self._event = b""

    def _take(self, frame: Any) -> Any:
        failed, self._event = self._event == b"error", b""
        self._data.clear()
        return {"error": frame or "no reason given"} if failed else frame


def _parse(data: bytes | bytearray) -> Any:
    try:
        return json.loads(data) if data else _NOT_JSON
    except (ValueError, RecursionError):
        return _NOT_JSON
