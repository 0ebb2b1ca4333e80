"""A scripted model server on 127.0.0.1 that speaks Chat Completions, Responses and Anthropic's Messages.

Each request takes the next reply of the script, in the protocol of the path that it came to:

    with ModelServer([call("add", a=1, b=2), http_error(429, retry_after=0), "It is 3."]) as server:
        agent.run_sync("1 + 2?", model=server.model("anthropic"))
        assert server.requests[0].body["tools"][0]["name"] == "add"

A reply is one of:

    "text", call(...), Thinking(...), or a list of them    a well-formed turn, with usage of 10 in and 5 out
    turn(*parts, finish=, usage=, then=)                   the same, with another label, usage or ending
    frames(*items)                                         a raw stream; `chunk` and `fragment` build OpenAI frames
    http_error(status, ...)                                a failure
    HANG, DROP                                             no answer at all: silence, or a closed connection
    a function of the Request                              gives one of the above

`ModelServer(default=reply)` answers once the script is used up; without one, a surplus request gets HTTP 400.
`server.add(...)` extends the script. `server.env` points a subprocess's "openai:" and "anthropic:" models here.
`server.hanging` is set when a reply reaches a HANG, and `server.abandoned` when the client then disconnects.
With `keep_alive=True` a connection serves many requests. `server.connections` holds an event for each one, which is
set when it closes. `tls` is an `ssl.SSLContext` to serve with.
"""

import json
import re
import select
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loopwright.models import AnthropicModel, OpenAIModel, Text, Thinking, ToolCall

Action = Enum("Action", "HANG DROP")
HANG, DROP = Action.HANG, Action.DROP
DONE = b"data: [DONE]\n\n"


@dataclass
class Request:
    path: str
    headers: dict  # Names are in lower case.
    body: dict
    number: int  # From 0.


@dataclass
class Response:
    items: tuple
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/event-stream"})


def frames(*items):
    """A stream of exactly these items: a dict is one event, bytes or text go as they are, then maybe HANG or DROP."""
    return Response(items)


def http_error(status, message="scripted failure", *, retry_after=None, headers=None, body=None, **fields):
    """An HTTP failure whose body is `body`, or else {"error": {"message": message, **fields}}."""
    body = {"error": {"message": message, **fields}} if body is None else body
    headers = {"Content-Type": "application/json", **(headers or {})}
    if retry_after is not None:
        headers["Retry-After"] = str(retry_after)
    return Response((body if isinstance(body, str) else json.dumps(body),), status, headers)


def turn(*parts, finish=None, usage=(10, 5), then=None):
    """A turn. `finish` is an OpenAI label. `then` (HANG, DROP or an error frame) comes in place of the ending."""
    parts = [Text(part) if isinstance(part, str) else part for part in parts]
    finish = finish or ("tool_calls" if any(isinstance(part, ToolCall) for part in parts) else "stop")

    def render(request):
        writers = {"messages": _anthropic_turn, "responses": _responses_turn}
        write = writers.get(request.path.partition("?")[0].rpartition("/")[2], _openai_turn)
        content, ending = write(parts, finish, usage, f"call_{request.number}_")
        return frames(*content, *([then] if then else ending))

    return render


def chunk(finish=None, **delta):
    """An OpenAI frame."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(name=None, arguments=None, **fields):
    """An OpenAI frame with a piece of one tool call. `fields` are its index, id and so on."""
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    return chunk(tool_calls=[{**fields, "function": function}])


def _pieces(part):
    if isinstance(part, ToolCall):
        middle = len(part.arguments) // 2
        return [part.arguments[:middle], part.arguments[middle:]]
    return re.findall(r"\S+\s*|\s+", part.text)


def _openai_turn(parts, finish, usage, id_prefix):
    content, calls = [chunk(role="assistant")], 0
    for part in parts:
        if isinstance(part, ToolCall):
            content.append(fragment(part.name, "", index=calls, id=part.id or f"{id_prefix}{calls}", type="function"))
            content += [fragment(arguments=piece, index=calls) for piece in _pieces(part)]
            calls += 1
        else:
            key = "reasoning_content" if isinstance(part, Thinking) else "content"
            content += [chunk(**{key: piece}) for piece in _pieces(part)]
    counts = [{"choices": [], "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}}] if usage else []
    return content, [chunk(finish), *counts, DONE]


def _anthropic_turn(parts, finish, usage, id_prefix):
    content = [
        {"type": "message_start", "message": {"usage": {"input_tokens": usage[0], "output_tokens": 1} if usage else {}}}
    ]
    calls = 0
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall):
            block = {"type": "tool_use", "id": part.id or f"{id_prefix}{calls}", "name": part.name, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _pieces(part)]
            calls += 1
        else:
            kind = "thinking" if isinstance(part, Thinking) else "text"
            block = {"type": kind, kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in _pieces(part)]
            if kind == "thinking":
                deltas.append({"type": "signature_delta", "signature": part.extra.get("signature", "signed")})
        content.append({"type": "content_block_start", "index": index, "content_block": block})
        content += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        content.append({"type": "content_block_stop", "index": index})
    labels = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
    last = {"type": "message_delta", "delta": {"stop_reason": labels.get(finish, finish)}}
    return content, [last | ({"usage": {"output_tokens": usage[1]}} if usage else {}), {"type": "message_stop"}]


def _responses_turn(parts, finish, usage, id_prefix):
    response = {"id": f"resp_{id_prefix}", "model": "scripted", "created_at": 1, "output": [], "status": "in_progress"}
    content = [{"type": "response.created", "response": response}]
    for index, part in enumerate(parts):
        place = {"output_index": index, "item_id": f"{id_prefix}item{index}"}
        if isinstance(part, ToolCall):
            item = {"type": "function_call", "name": part.name, "call_id": part.id or f"{id_prefix}{index}"}
            item, whole, kind = item | {"arguments": ""}, {"arguments": part.arguments}, "function_call_arguments"
        elif isinstance(part, Thinking):
            item, whole = (
                {"type": "reasoning", "summary": []},
                {"encrypted_content": part.extra.get("signature", "sealed")},
            )
            place, kind = place | {"summary_index": 0}, "reasoning_summary_text"
        else:
            item, whole = {"type": "message", "role": "assistant", "content": [], "phase": "final_answer"}, {}
            place, kind = place | {"content_index": 0}, "output_text"
        item["id"] = place["item_id"]
        content.append({"type": "response.output_item.added", "output_index": index, "item": item})
        content += [{"type": f"response.{kind}.delta", **place, "delta": piece} for piece in _pieces(part)]
        content.append({"type": "response.output_item.done", "output_index": index, "item": item | whole})
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(finish)
    status = "incomplete" if reason else "completed"
    last = response | {"status": status, "incomplete_details": reason and {"reason": reason}}
    if usage:
        last["usage"] = {"input_tokens": usage[0], "output_tokens": usage[1], "total_tokens": sum(usage)}
    return content, [{"type": f"response.{status}", "response": last}]


class ModelServer:
    """See the module's docstring. Use it as a context manager."""

    def __init__(self, replies=(), *, default=None, keep_alive=False, tls=None):
        self.requests = []
        self.connections = []
        self._sockets = []
        self.keep_alive = keep_alive
        self.unused = deque(replies)
        self.hanging = threading.Event()
        self.abandoned = threading.Event()
        self._default = http_error(400, "the script has no reply left") if default is None else default
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        if tls is not None:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True, do_handshake_on_connect=False)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.origin}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "ANTHROPIC_BASE_URL": self.origin}

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()
        self.hang_up()

    def hang_up(self):
        """Close the connections that clients have kept."""
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def add(self, *replies):
        self.unused.extend(replies)

    def model(self, protocol="openai", name="scripted", **options):
        """A real adapter that talks to this server, and retries without waiting."""
        adapter, url = (AnthropicModel, self.origin) if protocol == "anthropic" else (OpenAIModel, self.url)
        return adapter(name, **{"base_url": url, "retry_delay": 0, **options})

    def _answer(self, path, headers, body):
        with self._lock:
            request = Request(path, headers, body, len(self.requests))
            self.requests.append(request)
            reply = self.unused.popleft() if self.unused else self._default
        while not isinstance(reply, Response | Action):
            reply = reply(request) if callable(reply) else turn(*(reply if isinstance(reply, list) else [reply]))
        return reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner.connections.append(closed := threading.Event())
        self.server.owner._sockets.append(self.connection)
        with suppress(OSError):
            super().handle()
        closed.set()

    def do_POST(self):
        self.close_connection = True
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.owner._answer(self.path, {key.lower(): value for key, value in self.headers.items()}, body)
        try:
            self._write(reply)
        except OSError:
            self.server.owner.abandoned.set()

    def _write(self, reply):
        if isinstance(reply, Action):
            return self._act(reply)
        self.send_response(reply.status)
        connection = "keep-alive" if self.server.owner.keep_alive else "close"
        for name, value in {**reply.headers, "Transfer-Encoding": "chunked", "Connection": connection}.items():
            self.send_header(name, value)
        self.end_headers()
        for item in reply.items:
            if isinstance(item, Action):
                return self._act(item)
            if isinstance(item, dict):
                event = f"event: {item['type']}\n" if "type" in item else ""
                item = f"{event}data: {json.dumps(item)}\n\n"
            if data := item.encode() if isinstance(item, str) else item:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _act(self, action):
        owner, self.close_connection = self.server.owner, True
        if action is DROP:
            return self.connection.shutdown(socket.SHUT_RDWR)
        owner.hanging.set()
        while not owner._closing.is_set():
            if select.select([self.connection], [], [], 0.02)[0]:
                return owner.abandoned.set()

    def log_message(self, *_):
        pass
