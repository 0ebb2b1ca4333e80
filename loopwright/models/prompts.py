"""A request as a list of pieces, most of which earlier requests of the run have stored already.

The pieces are its options, its tools, its instructions and its messages. Long text is cut where its own content says,
so a template that puts the same document or a growing transcript into every request shares most of its pieces too.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from loopwright.core.base.media import Media
from loopwright.core.base.messages import Message, Part, Text
from loopwright.core.base.model import ModelRequest
from loopwright.core.execution.inputs import HIDDEN
from loopwright.core.execution.model_call import PromptLog
from loopwright.core.values.fingerprint import fingerprint

_LONGEST_WHOLE = 2000
_SHORTEST_CHUNK = 200
_USUAL_CHUNK = 1000
_CLAUSE = re.compile(r"[^\n.,]{0,2000}[\n.,]?")
_SECRET_NAME = re.compile(r"key|token|secret|passw|pwd|auth(?!or\b)|credential|cookie|signature|header", re.IGNORECASE)
_SCHEMAS = ("response_format", "schema", "parameters", "input_schema")
_SECRET_TEXT = re.compile(
    r"(://[^/\s:]*:)[^/\s]*(?=@)|(://)[^/\s:@]+(?=@)|([?&][^=&\s]+=)[^&\s#]+|^((?:Bearer|Basic) )\S+$|^()sk-[\w-]{16,}$"
)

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
        found = known.get(id(value)) or (value, log.keep(pieces(value), _digest))
        sent.digests[id(value)] = found
        return found[1]

    messages: list[Message | Span] = [*request.messages] if session is None else _with_spans(request.messages, session)
    if messages[: len(sent.messages)] != sent.messages:
        sent.messages, sent.tree, sent.digests = [], log.new_tree(), {}
    for message in messages[len(sent.messages) :]:
        if isinstance(message, tuple):
            log.extend(sent.tree, log.keep([{"session": list(message), "team": session and session.team}], _digest))
        else:
            log.extend(sent.tree, digests_of(message, _pieces_of))
    sent.messages = messages
    options = {name: getattr(request, name) for name in ("tool_choice", "temperature", "max_tokens", "thinking")}
    options |= {"model": model, "settings": without_secrets(request.settings)}
    head = log.keep([{"options": options}], _digest)
    if request.output_schema is not None:
        head += digests_of(request.output_schema, lambda schema: [{"options": {"output_schema": schema}}])
    if request.tools:
        head.append(log.group([each for spec in request.tools for each in digests_of(spec, lambda s: [{"tool": s}])]))
    head += digests_of(request.instructions, lambda text: ({"instructions": chunk} for chunk in _chunks(text)))
    log.set_prompt(head + sent.tree.digests)


def read_prompt(pieces: Iterable[Any], past: Callable[[Any], Sequence[Message]]) -> tuple[str, ModelRequest]:
    """The model and the request that `record_prompt` kept. `past` gives the session's messages, as a team saw them."""
    options: dict[str, Any] = {}
    instructions, tools = [], []
    messages: list[tuple[Any, list[Part]]] = []
    for piece in pieces:
        match piece:
            case Message(role, parts):
                messages.append((role, list(parts)))
            case {"role": role}:
                messages.append((role, []))
            case {"part": part}:
                messages[-1][1].append(part)
            case {"more": text} if isinstance(last := messages[-1][1][-1], Text):
                messages[-1][1][-1] = Text(last.text + text)
            case {"session": [start, stop], "team": team}:
                messages += [(message.role, list(message.parts)) for message in past(team)[start:stop]]
            case {"instructions": text}:
                instructions.append(text)
            case {"tool": spec}:
                tools.append(spec)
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
        yield message
        return
    yield {"role": message.role}
    for part in message.parts:
        first, *rest = _chunks(part.text) if type(part) is Text and part.text else [None]
        yield {"part": part if first is None else Text(first)}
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


def _digest(piece: Any) -> str:
    return fingerprint(piece, ordered=True)
