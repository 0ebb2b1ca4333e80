"""A scripted server that refuses what today's hosted models refuse."""

import hashlib
import json

import httpx2

from loopwright.models import Thinking, ToolCall
from tests.support.model_server import ModelServer, Response, http_error, turn

GPT, CLAUDE = "gpt-6.1-sol", "claude-opus-5-5"
_STALE = (
    "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
)


class HostedServer(ModelServer):
    """Thinks before each scripted reply, and keeps in `refusals` why it turned requests down.

    Its models take no temperature, GPT takes tools only on Responses and there only reasoning that it sealed, and
    Claude's thinking is bound to all that came before it.
    """

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.refusals = []

    def _answer(self, path, headers, body):
        if problem := _problem(path, headers, body):
            self.refusals.append(problem)
            return http_error(400, problem, type="invalid_request_error")
        with self._lock:
            if self.unused and isinstance(self.unused[0], str | list | ToolCall):
                seal = _digest(body, len(body["messages"])) if path.endswith("/messages") else "sealed"
                parts = self.unused[0] if isinstance(self.unused[0], list) else [self.unused[0]]
                self.unused[0] = turn(Thinking("Let me see", {"signature": seal}), *parts)
        reply = super()._answer(path, headers, body)
        if path.endswith("/messages") and _has_stale_thinking(body) and isinstance(reply, Response):
            dropped = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch", "path": "messages.1.content.0"}
            reply.items[0]["message"]["input_transformations"] = [dropped]
        return reply


def _problem(path, headers, body):
    if "temperature" in body:
        return "Unsupported parameter: 'temperature' is not supported with this model."
    if (
        body["model"] == GPT
        and path.endswith("/completions")
        and body.get("tools")
        and body.get("reasoning_effort") != "none"
    ):
        return "Function tools with reasoning_effort are not supported in /v1/chat/completions. Use /v1/responses."
    if path.endswith("/responses"):
        reasoning = [item for item in body["input"] if item.get("type") == "reasoning"]
        if body.get("store") is False and any(item.get("encrypted_content") != "sealed" for item in reasoning):
            return "Item not found. Items are not persisted when `store` is set to false."
    if path.endswith("/messages") and _has_stale_thinking(body):
        binding = body.get("thinking", {}).get("block_binding", {})
        if binding.get("prefix_mismatch_behavior") != "drop_block" or "binding" not in headers.get(
            "anthropic-beta", ""
        ):
            return _STALE
    return None


def _has_stale_thinking(body):
    return any(
        block["signature"] != _digest(body, index)
        for index, message in enumerate(body["messages"])
        for block in message["content"]
        if block["type"] == "thinking"
    )


def _digest(body, count):
    prefix = json.dumps([body.get("system"), body.get("tools"), body["messages"][:count]])
    kept = json.loads(prefix, object_hook=lambda item: {k: v for k, v in item.items() if k != "cache_control"})
    return hashlib.sha256(json.dumps(kept, sort_keys=True).encode()).hexdigest()


def divert(monkeypatch, server):
    """Send every request of this process to `server`, whatever its host. Return the list of the URLs asked for."""
    asked, send, local = [], httpx2.AsyncHTTPTransport.handle_async_request, httpx2.URL(server.origin)

    async def diverted(transport, request):
        asked.append(str(request.url))
        request.url = request.url.copy_with(scheme="http", host=local.host, port=local.port)
        return await send(transport, request)

    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", diverted)
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("no_proxy", "*")
    return asked
