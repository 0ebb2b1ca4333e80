"""Builds tool calls from streamed fragments, whose indexes, ids and names are only hints."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from loopwright.core.base.messages import ToolCall
from loopwright.core.base.model import Delta
from loopwright.models.wire import Json, Origin, arguments_of, json_object, sendable

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)
_NAME_IN_ATTEMPT = re.compile(r'<function=([\w.-]+)|"name"\s*:\s*"([\w.-]+)"')


@dataclass(slots=True)
class _Nesting:
    """Follows the braces of streamed JSON, so that a long text is parsed only when it may be whole."""

    pieces_read: int = 0
    depth: int = 0
    objects: int = 0
    in_string: bool = False
    escape: str = ""

    def is_one_object(self, pieces: list[str]) -> bool:
        for piece in pieces[self.pieces_read :]:
            marks, self.escape = _STRUCTURE.findall(self.escape + piece), ""
            for mark in marks:
                if mark == "\\":
                    self.escape = mark
                elif mark == '"':
                    self.in_string = not self.in_string
                elif mark in "{}" and not self.in_string:
                    self.depth += 1 if mark == "{" else -1
                    self.objects += self.depth == 0
        self.pieces_read = len(pieces)
        return (self.depth, self.objects) == (0, 1)


@dataclass(slots=True)
class _Call:
    position: int
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    nesting: _Nesting = field(default_factory=_Nesting)
    extra_content: Json = field(default_factory=dict)
    named_again: bool = False
    split_from: _Call | None = None
    """The call whose arguments this one followed, when nothing else told the two apart."""

    @property
    def arguments(self) -> str:
        return sendable(*self.pieces)

    @property
    def is_whole(self) -> bool:
        return self.nesting.is_one_object(self.pieces) and json_object(self.arguments) is not None


class CallAssembler:
    """The tool calls of one reply. None is final until the reply ends."""

    def __init__(self, origin: Origin, tool_names: set[str]) -> None:
        self.size = 0
        """How many characters have come."""
        self._origin = origin
        self._tool_names = tool_names
        self._calls: list[_Call] = []
        self._by_index: dict[object, list[_Call]] = {}
        self._index: object = 0

    def feed(self, fragment: Json) -> Delta:
        """Add a fragment to the call that it belongs to."""
        function = fragment.get("function") or {}
        id, name = str(fragment.get("id") or "").strip(), (function.get("name") or "").strip()
        text = arguments_of(function.get("arguments"))
        if fragment.get("index") is not None:
            self._index = fragment["index"]

        call = self._owner(id, name)
        known = len(call.id) + len(call.name)
        call.id = call.id or id
        if name == call.name:
            call.named_again |= bool(name and call.pieces)
        elif name:
            call.name = name if name.startswith(call.name) else call.name + name
        self.size += len(call.id) + len(call.name) - known + len(text)

        if text.lstrip().startswith("{") and call.is_whole:
            if text.strip() == call.arguments.strip():
                text = ""
            elif json_object(call.arguments) == {} and (call.id or not call.named_again):
                call.pieces, call.nesting = [], _Nesting()  # The `{}` only held the place of the real arguments.
            elif call.named_again:
                earlier, call = call, self._start()
                call.id, call.name, call.split_from = id, earlier.name, earlier
        if text:
            call.pieces.append(text)
        if extra := fragment.get("extra_content"):
            call.extra_content |= extra
            self.size += len(str(extra))
        return Delta("arguments", text, call.position, call.name)

    def finish(self) -> Iterator[ToolCall]:
        """The calls, with arguments as they came, less any exact repeat."""
        for call in self._calls:
            arguments = call.arguments
            if (call.split_from and arguments == call.split_from.arguments) or not (call.name or arguments):
                continue
            half = arguments[: len(arguments) // 2]
            if arguments == half * 2 and json_object(half) is not None:
                arguments = half
            extra = self._origin.stamp({"extra_content": call.extra_content}) if call.extra_content else {}
            yield ToolCall(call.name, arguments, call.id, extra)

    def _owner(self, id: str, name: str) -> _Call:
        on_index = self._by_index.get(self._index)
        if not on_index:
            return self._start()
        call = next((call for call in reversed(on_index) if call.id == id), on_index[-1]) if id else on_index[-1]
        if not (name and call.name):
            return call
        if id and call.id and id != call.id:
            return self._start()
        if name == call.name:
            return call
        # Another name is the rest of this one, unless this call is complete or both are names of tools.
        both_tools = {name, call.name} <= self._tool_names and call.name + name not in self._tool_names
        return self._start() if both_tools or call.is_whole else call

    def _start(self) -> _Call:
        self._calls.append(call := _Call(len(self._calls)))
        self._by_index.setdefault(self._index, []).append(call)
        self.size += 1
        return call


def rejected_call(error: object) -> ToolCall | None:
    """The call that Groq found invalid and kept back. Passed on, it fails as bad calls do, and the model is told."""
    if not isinstance(error, dict) or error.get("code") != "tool_use_failed":
        return None
    attempt = str(error.get("failed_generation"))
    if (call := json_object(attempt)) is None:
        named = _NAME_IN_ATTEMPT.search(attempt)
        return ToolCall(named[1] or named[2], attempt) if named else None
    name, arguments = call.get("name"), call.get("arguments", call.get("parameters"))
    if not (name and isinstance(name, str)) or arguments is None:
        return None
    return ToolCall(name, arguments_of(arguments))
