"""The adapter for Anthropic's messages API."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from loopwright.core import extras
from loopwright.core.messages import Message, Part, Text, ToolCall, ToolResult
from loopwright.core.model import Model, ModelRequest
from loopwright.models.anthropic_stream import MessageAssembler
from loopwright.models.prices import Price
from loopwright.models.providers import Endpoint
from loopwright.models.remote import RemoteModel
from loopwright.models.schemas import can_be_closed
from loopwright.models.wire import Json, json_object

if TYPE_CHECKING:
    import httpx2

_DEFAULT_MAX_TOKENS = 8192


class AnthropicModel(RemoteModel):
    """A model served over Anthropic's messages API. It needs the `anthropic` extra.

    A `base_url` on another host gets only the `api_key` given here. `idle_timeout` is how many seconds the server
    may stay silent. `prompt_caching` marks the tools, the instructions and the history for the provider's cache.
    """

    _sdk = "anthropic"
    _sdk_resource = "messages"

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        price: Price | None = None,
        retries: int = Model.retries,
        retry_delay: float = Model.retry_delay,
        idle_timeout: float = 300.0,
        headers: Mapping[str, str] | None = None,
        prompt_caching: bool = True,
    ) -> None:
        extras.require("anthropic", "anthropic")
        endpoint = Endpoint("anthropic", base_url, api_key, headers or {})
        super().__init__(name, endpoint, price, retries, retry_delay, idle_timeout)
        self.prompt_caching = prompt_caching

    def _send(self, http: httpx2.AsyncClient, body: Json) -> AbstractAsyncContextManager[Any]:
        import anthropic

        # The key travels in our headers. Given none, the SDK would look for one in the environment and on disk.
        client = anthropic.AsyncAnthropic(
            api_key="unused",
            base_url=self._endpoint.url,
            http_client=http,
            timeout=http.timeout,
            max_retries=0,
            open_telemetry=False,  # The call has a span already, and a second would count its tokens twice.
        )
        return client.messages.with_streaming_response.create(
            model=self.name,
            messages=[],
            max_tokens=_DEFAULT_MAX_TOKENS,
            stream=True,
            extra_body=body,
            extra_headers=self._headers(),
        )

    def _assembler(self, request: ModelRequest) -> MessageAssembler:
        return MessageAssembler()

    def _body(self, request: ModelRequest) -> Json:
        import anthropic

        # The limit is required, and has to exceed any thinking budget.
        budget = (request.settings.get("thinking") or {}).get("budget_tokens", 0)
        limit = _DEFAULT_MAX_TOKENS + budget if request.max_tokens is None else request.max_tokens
        messages = _turns(request.messages)
        body: Json = {"messages": messages, "max_tokens": limit}
        instructions = request.instructions
        if (schema := request.output_schema) is not None:
            if can_be_closed(schema):
                body["output_config"] = {
                    "format": {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
                }
            else:  # Enforced, a free-form object could only ever be empty.
                instructions += f"\n\nGive your answer as JSON alone, fitting this schema: {json.dumps(schema)}"
        if instructions.strip():
            body["system"] = [{"type": "text", "text": instructions}]
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
            body["tool_choice"] = {"type": request.tool_choice}
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if self.prompt_caching:
            # The fixed prefix, the end of this request, and the end of the last one, which a wide turn would
            # otherwise push beyond the few blocks that the cache looks back over.
            user_turns = [turn["content"] for turn in messages if turn["role"] == "user"]
            for blocks in filter(None, (body.get("system") or body.get("tools"), *user_turns[-2:])):
                blocks[-1]["cache_control"] = {"type": "ephemeral"}
        return body


def _turns(messages: Sequence[Message]) -> list[Json]:
    """Alternating turns, with nothing empty in them, as the API requires."""
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        blocks = [block for part in message.parts if (block := _block(part))]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns


def _block(part: Part) -> Json | None:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text} if part.text.strip() else None
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "id": _id(part.id), "name": part.name, "input": json_object(part.arguments) or {}}
    if isinstance(part, ToolResult):
        id = _id(part.call_id)
        content = part.content or ("The call failed." if part.is_error else "")
        return {"type": "tool_result", "tool_use_id": id, "content": content, "is_error": part.is_error}
    if part.extra.get("provider") != "anthropic":
        return None
    if redacted := part.extra.get("redacted"):
        return {"type": "redacted_thinking", "data": redacted}
    signature = part.extra.get("signature")
    return {"type": "thinking", "thinking": part.text, "signature": signature} if signature else None


def _id(call_id: str) -> str:
    """Another provider's id, in the characters that Anthropic allows."""
    return re.sub(r"[^a-zA-Z0-9_-]", lambda match: f"-{ord(match[0]):x}-", call_id)
