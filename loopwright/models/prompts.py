"""A request as a list of pieces, most of which earlier requests of the run have stored already.

The pieces are its options, its tools, its instructions and its messages. Long text is cut where its own content says,
so a template that puts the same document or a growing transcript into every request shares most of its pieces too.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from loopwright.core.base.media import Media
from loopwright.core.base.messages import Message, Part, Text, Thinking, ToolCall, ToolResult
from loopwright.core.base.model import ModelRequest, ToolSpec
from loopwright.core.execution.model_call import PromptLog
from loopwright.core.values.fingerprint import fingerprint
from loopwright.core.values.parts import HIDDEN

_LONGEST_WHOLE = 2000
_SHORTEST_CHUNK = 200
_USUAL_CHUNK = 1000
_CLAUSE = re.compile(r"[^\n.,]{0,2000}[\n.,]?")
_SECRET_NAME = re.compile(r"key|token|secret|passw|pwd|auth(?!or\b)|credential|cookie|signature|header", re.IGNORECASE)
_SCHEMAS = ("response_format", "schema", "parameters", "input_schema")
_SECRET_TEXT = re.compile(
    r"(://[^/\s:]*:)[^/\s]*(?=@)|(://)[^/\s:@]+(?=@)|([?&][^=&\s]+=)[^&\s#]+|^((?:Bearer|Basic) )\S+$|^()sk-[\w-]{16,}$"
)
_PARTS: dict[str, Any] = {kind.__name__: kind for kind in (Text, Thinking, ToolCall, ToolResult, ToolSpec)}

Span = tuple[int, int]


class SessionView(NamedTuple):
    """The messages that a session had before this run, as one agent is shown them. The session's log holds those."""

    positions: Mapping[int, int]
    """By the id of each message."""
    team: list[Any] | None
    """If other agents' messages are quoted: the lead's name, all the names, and this agent's."""


class _Conversation:
    """What one execution of an agent has sent, so that its next request costs only what is new."""

    def __init__(self, log: PromptLog) -> None:
        self.messages: list[Message | Span] = []
        self.tree = log.new_tree()
        self.digests: dict[int, tuple[Any, list[str]]] = {}
        """By id, each message or other value of the last request, with the digests of its pieces."""


def record_prompt(log: PromptLog, model: str, request: ModelRequest, session: SessionView | None) -> None:
    """Keep `request` as the prompt of the call that `log` belongs to."""
    sent: _Conversation = log.memory(lambda: _Conversation(log))
    known = sent.digests

    def digests_of(value: Any, pieces: Callable[[Any], Iterable[Any]]) -> list[str]:
        found = known.get(id(value)) or (value, log.keep(pieces(value), _spelling))
        sent.digests[id(value)] = found
        return found[1]

    messages: list[Message | Span] = [*request.messages] if session is None else _with_spans(request.messages, session)
    if messages[: len(sent.messages)] != sent.messages:
        sent.messages, sent.tree, sent.digests = [], log.new_tree(), {}
    for message in messages[len(sent.messages) :]:
        if isinstance(message, tuple):
            log.extend(sent.tree, log.keep([{"session": list(message), "team": session and session.team}], _spelling))
        else:
            log.extend(sent.tree, digests_of(message, _pieces_of))
    sent.messages = messages
    options = {name: getattr(request, name) for name in ("tool_choice", "temperature", "max_tokens", "thinking")}
    options |= {"model": model, "settings": without_secrets(request.settings)}
    head = log.keep([{"options": options}], _spelling)
    if request.output_schema is not None:
        head += digests_of(request.output_schema, lambda schema: [{"options": {"output_schema": schema}}])
    if request.tools:
        head.append(
            log.group([each for spec in request.tools for each in digests_of(spec, lambda s: [{"tool": _plain(s)}])])
        )
    head += digests_of(request.instructions, lambda text: ({"instructions": chunk} for chunk in _chunks(text)))
    log.set_prompt(head + sent.tree.digests)


def read_prompt(pieces: Iterable[Any], past: Callable[[Any], Sequence[Message]]) -> tuple[str, ModelRequest]:
    """The model and the request that `record_prompt` kept. `past` gives the session's messages, as a team saw them."""
    options: dict[str, Any] = {}
    instructions, tools = [], []
    messages: list[tuple[Any, list[Part]]] = []
    for piece in pieces:
        match piece:
            case {"role": role, "parts": parts}:
                messages.append((role, [_part_from(part) for part in parts]))
            case {"part": part}:
                messages[-1][1].append(_part_from(part))
            case {"more": text} if isinstance(last := messages[-1][1][-1], Text):
                messages[-1][1][-1] = Text(last.text + text)
            case {"session": [start, stop], "team": team}:
                messages += [(message.role, list(message.parts)) for message in past(team)[start:stop]]
            case {"instructions": text}:
                instructions.append(text)
            case {"tool": spec}:
                tools.append(_part_from(spec))
            case _:
                options |= piece["options"]
    whole = [Message(role, tuple(parts)) for role, parts in messages]
    return options.pop("model"), ModelRequest(whole, "".join(instructions), tools, **options)


def without_secrets(value: Any, *, is_secret: bool = False) -> Any:
    """Settings as plain data, less keys, headers and what URLs carry. An object is only named."""
    if isinstance(value, Mapping):
        return {
            str(name): item
            if name in _SCHEMAS and not is_secret and _is_json(item)
            else without_secrets(item, is_secret=is_secret or bool(_SECRET_NAME.search(str(name))))
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [without_secrets(item, is_secret=is_secret) for item in value]
    if isinstance(value, str):
        return HIDDEN if is_secret else _SECRET_TEXT.sub(lambda found: found[found.lastindex or 0] + HIDDEN, value)
    return value if value is None or type(value) in (bool, int, float) else f"<{type(value).__name__}>"


def _is_json(value: Any) -> bool:
    if type(value) in (dict, list):
        return all(map(_is_json, value.values() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, float, str)


def _with_spans(messages: Iterable[Message], session: SessionView) -> list[Message | Span]:
    listed: list[Message | Span] = []
    for message in messages:
        if (position := session.positions.get(id(message))) is None:
            listed.append(message)
        elif listed and isinstance(last := listed[-1], tuple) and last[1] == position:
            listed[-1] = last[0], position + 1
        else:
            listed.append((position, position + 1))
    return listed


def _pieces_of(message: Message) -> Iterator[Any]:
    if not any(isinstance(p, Media) or (type(p) is Text and len(p.text) > _LONGEST_WHOLE) for p in message.parts):
        yield {"role": message.role, "parts": [_plain(part) for part in message.parts]}
        return
    yield {"role": message.role, "parts": []}
    for part in message.parts:
        first, *rest = _chunks(part.text) if type(part) is Text and part.text else [None]
        yield {"part": _plain(part if first is None else Text(first))}
        yield from ({"more": chunk} for chunk in rest)


def _chunks(text: str) -> list[str]:
    if len(text) <= _LONGEST_WHOLE:
        return [text] if text else []
    chunks, start = [], 0
    for clause in _CLAUSE.finditer(text):
        length = (end := clause.end()) - start
        if length < _SHORTEST_CHUNK:
            continue
        # A longer clause is likelier to end a chunk, so chunks have about one size whatever the text is like.
        context = text[end - 64 : end].encode("utf-8", "surrogatepass")
        if zlib.crc32(context) % _USUAL_CHUNK < end - clause.start() or length > 16 * _USUAL_CHUNK:
            chunks.append(text[start:end])
            start = end
    return [*chunks, text[start:]] if start < len(text) else chunks


def _plain(part: Any) -> Any:
    """A part as a list, which is several times as quick to store as the object."""
    if type(part) not in _PARTS.values():
        return part
    fields = [getattr(part, name) for name in part.__slots__]
    return [type(part).__name__, *(list(field) if type(field) is tuple else field for field in fields)]


def _part_from(plain: Any) -> Any:
    if not isinstance(plain, list):
        return plain
    return _PARTS[plain[0]](*(tuple(field) if type(field) is list else field for field in plain[1:]))


_spelling = json.JSONEncoder(default=lambda value: {"": fingerprint(value, ordered=True)}).encode
"""A piece as text that tells it from any other."""
