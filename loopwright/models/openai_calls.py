"""Builds tool calls from streamed fragments, whose indexes, ids and names are only hints."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from loopwright.core.messages import ToolCall
from loopwright.core.model import Delta
from loopwright.models.wire import Json, joined, json_object


@dataclass(slots=True)
class _Call:
    position: int
    index: object
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra_content: Json = field(default_factory=dict)
    named_again: bool = False
    split_from: _Call | None = None
    """The call whose arguments this one followed, when nothing else told the two apart."""

    @property
    def arguments(self) -> str:
        return joined(self.pieces)

    @property
    def is_whole(self) -> bool:
        # The first test spares a long call from being parsed again at each nested object.
        return bool(self.pieces) and self.pieces[-1].rstrip()[-1:] in "}" and json_object(self.arguments) is not None


class CallAssembler:
    """The tool calls of one reply. None is final until the reply ends."""

    def __init__(self, provider: str, tool_names: set[str]) -> None:
        self._provider = provider
        self._tool_names = tool_names
        self._calls: list[_Call] = []
        self._index: object = 0

    def feed(self, fragment: Json) -> Delta:
        """Add a fragment to the call that it belongs to."""
        function = fragment.get("function") or {}
        id, name = str(fragment.get("id") or "").strip(), (function.get("name") or "").strip()
        text = function.get("arguments")
        if not isinstance(text, str):
            text = "" if text is None else json.dumps(text, ensure_ascii=False)
        if fragment.get("index") is not None:
            self._index = fragment["index"]

        call = self._owner(id, name)
        call.id = call.id or id
        if name == call.name:
            call.named_again |= bool(name and call.pieces)
        elif name:
            call.name = name if name.startswith(call.name) else call.name + name

        if text.lstrip().startswith("{") and call.is_whole:
            if text.strip() == call.arguments.strip():
                text = ""
            elif json_object(call.arguments) == {} and (call.id or not call.named_again):
                call.pieces.clear()  # The `{}` only held the place of the real arguments.
            elif call.named_again:
                earlier, call = call, self._start()
                call.id, call.name, call.split_from = id, earlier.name, earlier
        if text:
            call.pieces.append(text)
        call.extra_content |= fragment.get("extra_content") or {}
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
            extra = {"provider": self._provider, "extra_content": call.extra_content} if call.extra_content else {}
            yield ToolCall(call.name, arguments, call.id, extra)

    def _owner(self, id: str, name: str) -> _Call:
        on_index = [call for call in reversed(self._calls) if call.index == self._index]
        if not on_index:
            return self._start()
        call = next((call for call in on_index if id and call.id == id), on_index[0])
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
        self._calls.append(_Call(len(self._calls), self._index))
        return self._calls[-1]
