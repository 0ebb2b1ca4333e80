"""The steps that a report's file holds: those asked for, every failure, and a spread of the others."""

from __future__ import annotations

import base64
import heapq
import itertools
import zlib
from collections.abc import Collection, Iterator
from typing import Any

from loopwright.debugger.reading import LONGEST, to_json
from loopwright.debugger.rendering import Renderer
from loopwright.debugger.steps import Inspector
from loopwright.debugger.thinning import spread
from loopwright.debugger.tree import Call, Step

_ROOM = 2_000_000
"""Bytes, once compressed, after which only failures are added."""
_MOST_STEPS = 2000
_MOST_BYTES = 5_000_000
"""The same before they are compressed, as a browser has to parse them all."""
_MOST_READ = 100_000_000
"""The same before values are cut, which bounds the time that a report takes."""
_FAILURES_TEXT = 2_000_000
_MOST_BENEATH = 100
"""How many steps are held whole with each that was asked for."""


def held_steps(inspector: Inspector, top: Step, asked: list[Call], notable: Collection[str]) -> str:
    """The steps at and beneath `top` as JSON, compressed and in base64. `notable` paths go before their siblings."""
    archive = _Archive(inspector)
    for call in asked:
        for each in (call, *itertools.islice(_by_importance(call.step, notable), _MOST_BENEATH)):
            archive.add(each, None)
    failed = [call for step in _with_errors(top) for call in step.calls]
    above = [call for each in asked for step in _ancestors(each.step) for call in step.calls]
    archive.add(top.calls[-1], 10 * LONGEST)
    longest = min(max(_FAILURES_TEXT // (len(failed) + 1), 200), LONGEST)
    for call in (*above, *failed):
        archive.add(call, longest)
    for path in sorted(notable):  # many failures must not crowd out what the page links to
        if step := inspector.find(path):
            archive.add(step.calls[-1], LONGEST // 10 if archive.is_full else LONGEST)
    for call in _by_importance(top, notable):
        if archive.is_full:
            break
        archive.add(call, LONGEST)
    return archive.close()


def _ancestors(step: Step) -> Iterator[Step]:
    while step.parent is not None:
        yield (step := step.parent)


def _with_errors(step: Step) -> Iterator[Step]:
    if any(entry.is_error for entry in step.entries):
        yield step
        for child in step.children.values():
            yield from _with_errors(child)


def _by_importance(top: Step, notable: Collection[str]) -> Iterator[Call]:
    """Parents first. An iteration comes with all its steps, and iterations are spread ever more finely."""
    order = itertools.count()
    waiting = [(1, next(order), top)]
    while waiting:
        rank, _, step = heapq.heappop(waiting)
        yield from reversed(step.calls)
        children = list(step.children.values())
        for place, index in enumerate(spread(len(children)), 1):
            is_prompt = not (child := children[index]).is_keyed or child.path in notable
            heapq.heappush(waiting, (rank if is_prompt else rank * place, next(order), child))


class _Archive:
    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        self._compressor = zlib.compressobj(wbits=31)
        self._packed = bytearray(self._compressor.compress(b'{"steps":['))
        self._calls: set[Call] = set()
        self._media: dict[str, str] = {}
        self._media_bytes = self._bytes = self._read = 0

    @property
    def _room(self) -> int:
        return _ROOM - len(self._packed) - self._media_bytes

    @property
    def is_full(self) -> bool:
        is_large = self._room < 0 or self._bytes > _MOST_BYTES or self._read > _MOST_READ
        return is_large or len(self._calls) >= _MOST_STEPS

    def add(self, call: Call, longest: int | None) -> None:
        if call in self._calls:
            return
        reader = self._inspector.reader
        renderer = Renderer.whole(reader) if longest is None else Renderer(reader, longest, self._room * 3 // 4)
        step: dict[str, Any] = self._inspector.describe(call, renderer, limit=None)
        for digest, facts in renderer.media.items():
            if (content := facts.pop("base64", None)) and digest not in self._media:
                self._media[digest] = content
                self._media_bytes += len(content) * 3 // 4
        self._bytes += len(text := b"," * bool(self._calls) + to_json(step))
        self._packed += self._compressor.compress(text)
        self._read += renderer.characters
        self._calls.add(call)

    def close(self) -> str:
        self._packed += self._compressor.compress(b'],"media":' + to_json(self._media) + b"}")
        return base64.b64encode(self._packed + self._compressor.flush()).decode()
