"""The adapter for OpenAI's chat completions API, and for the many servers that copy it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from loopwright.core.errors import UsageError
from loopwright.core.messages import Message, Thinking, ToolCall, ToolResult
from loopwright.core.model import Model, ModelRequest
from loopwright.models.openai_stream import ChatAssembler
from loopwright.models.prices import Price
from loopwright.models.providers import PROVIDERS, Endpoint
from loopwright.models.remote import RemoteModel
from loopwright.models.schemas import fits_strict_mode
from loopwright.models.wire import Json, json_object

if TYPE_CHECKING:
    import httpx2

_OPENAI_HOSTS = (".openai.com", ".openai.azure.com")


class OpenAIModel(RemoteModel):
    """A model served over the chat completions API.

    `provider` (openai, openrouter, gemini or ollama) sets the default URL and the environment variables. A
    `base_url` on another host gets only the `api_key` given here. `idle_timeout` is how many seconds the server may
    stay silent. `max_tokens_field` names the output limit in the request, where the host does not settle it.
    """

    _sdk = "openai"
    _sdk_resource = "chat"

    def __init__(
        self,
        name: str,
        *,
        provider: str = "openai",
        base_url: str | None = None,
        api_key: str | None = None,
        price: Price | None = None,
        retries: int = Model.retries,
        retry_delay: float = Model.retry_delay,
        idle_timeout: float = 300.0,
        headers: Mapping[str, str] | None = None,
        max_tokens_field: str | None = None,
    ) -> None:
        if provider not in PROVIDERS or provider == "anthropic":
            known = ", ".join(known for known in PROVIDERS if known != "anthropic")
            raise UsageError(f"OpenAIModel has no provider {provider!r}. Choose from {known}, or give base_url=.")
        endpoint = Endpoint(provider, base_url, api_key, headers or {})
        super().__init__(name, endpoint, price, retries, retry_delay, idle_timeout)
        # OpenAI's reasoning models reject the old field, and many other servers ignore the new one.
        at_openai = (urlsplit(endpoint.url).hostname or "").endswith(_OPENAI_HOSTS)
        self.max_tokens_field = max_tokens_field or ("max_completion_tokens" if at_openai else "max_tokens")

    def _send(self, http: httpx2.AsyncClient, body: Json) -> AbstractAsyncContextManager[Any]:
        import openai

        # The key travels in our headers. Given none, the SDK would take OpenAI's from the environment.
        client = openai.AsyncOpenAI(
            api_key="unused", base_url=self._endpoint.url, http_client=http, timeout=http.timeout, max_retries=0
        )
        headers = self._headers("OpenAI-Organization", "OpenAI-Project")
        # As `extra_body`, the history skips the SDK's slow walk over typed parameters.
        return client.chat.completions.with_streaming_response.create(
            model=self.name, messages=[], stream=True, extra_body=body, extra_headers=headers
        )

    def _assembler(self, request: ModelRequest) -> ChatAssembler:
        return ChatAssembler(self.provider, {tool.name for tool in request.tools})

    def _body(self, request: ModelRequest) -> Json:
        if request.settings.get("n") not in (None, 1):
            raise UsageError("A request has one reply, so the setting `n` must be 1. For several, use a MapAgent.")
        messages = [{"role": "system", "content": request.instructions}] if request.instructions else []
        messages += [entry for message in request.messages for entry in self._entries(message)]
        body: Json = {"messages": messages, "stream_options": {"include_usage": True}}
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
                }
                for tool in request.tools
            ]
            body["tool_choice"] = request.tool_choice
            body["parallel_tool_calls"] = True
        if (schema := request.output_schema) is not None:
            described = {"name": "output", "schema": schema, "strict": fits_strict_mode(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.max_tokens is not None:
            body[self.max_tokens_field] = request.max_tokens
        return body

    def _entries(self, message: Message) -> Iterator[Json]:
        if message.role != "assistant":
            yield from map(_result, message.results)
            if message.text or not message.results:
                yield {"role": "user", "content": message.text}
            return
        entry: Json = {"role": "assistant", "content": message.text}
        if calls := message.calls:
            entry |= {"content": message.text or None, "tool_calls": [self._call(call) for call in calls]}
        for part in message.parts:
            if isinstance(part, Thinking) and part.extra.get("provider") == self.provider:
                if field := part.extra.get("field"):
                    entry[field] = part.text
                if details := part.extra.get("reasoning_details"):
                    entry["reasoning_details"] = details
        yield entry

    def _call(self, call: ToolCall) -> Json:
        arguments = "{}" if json_object(call.arguments) is None else call.arguments
        entry = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
        if call.extra.get("provider") == self.provider and "extra_content" in call.extra:
            entry["extra_content"] = call.extra["extra_content"]
        return entry


def _result(result: ToolResult) -> Json:
    # This protocol has no flag for a failed call, so the text has to say it.
    unmarked = result.is_error and not result.content.lower().startswith("error")
    content = f"Error: {result.content}" if unmarked else result.content
    return {"role": "tool", "tool_call_id": result.call_id, "content": content}
