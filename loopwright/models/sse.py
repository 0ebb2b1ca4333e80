"""Reads JSON frames from a stream of server-sent events.

The SDKs' readers fail on blank data lines, wait for the server to close after `[DONE]`, and take an error that is
not framed as an event for an empty stream.
"""

from __future__ import annotations

import codecs
import json
from collections.abc import Iterator
from typing import Any

from loopwright.core.model import ModelError

_LONGEST_STRAY_BODY = 65_536


class FrameReader:
    """Turns bytes into frames. An error of any form comes out as a frame with an `error` key."""

    def __init__(self) -> None:
        self.done = False
        self._partial_line: list[bytes] = []
        self._after_cr = False
        self._event = b""
        self._data = b""
        self._stray = b""

    def feed(self, chunk: bytes) -> Iterator[Any]:
        """The frames that `chunk` completes."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        # Split as bytes: a read may end inside a character, and str.splitlines also splits at U+2028 and its kin.
        for piece in chunk.splitlines(keepends=True):
            self._partial_line.append(piece)
            if piece.endswith((b"\n", b"\r")) and not self.done:
                yield from self._end_line()

    def close(self) -> Iterator[Any]:
        """The frames left when the stream ends."""
        if self._partial_line:
            yield from self._end_line()

    @property
    def stray_text(self) -> str:
        """What the body held outside any event."""
        return self._stray.decode(errors="replace").strip()

    def _end_line(self) -> Iterator[Any]:
        line = b"".join(self._partial_line).removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
        self._partial_line.clear()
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
            self._data += value
            # A frame counts as soon as it parses, since some servers put no blank line after it.
            try:
                frame = json.loads(self._data)
            except ValueError:
                return
            failed, self._data, self._event = self._event == b"error", b"", b""
            yield {"error": frame or "no reason given"} if failed else frame
        elif field not in (b"", b"id", b"retry") and len(self._stray) < _LONGEST_STRAY_BODY:
            self._stray += line + b"\n"

    def _end_event(self) -> Iterator[Any]:
        text, event = self._data.decode(errors="replace"), self._event
        self._data = self._event = b""
        if text and event == b"error":
            yield {"error": text}
        elif text and event != b"ping":
            raise ModelError(f"sent a frame that is not JSON: {text}", retryable=True)
