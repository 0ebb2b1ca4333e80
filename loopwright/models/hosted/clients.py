"""Pydantic AI models for our own endpoints: on the run's connections, and with only the endpoint's credentials."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
from pydantic_ai import models

from loopwright.core import engine
from loopwright.core.model import ModelError
from loopwright.models.chat.request import overlaid
from loopwright.models.connections import CONNECT_TIMEOUT
from loopwright.models.http_model import HttpModel

_MAX_REPLY_BYTES = 64 * 2**20
_LAST_EVENTS = (b"event: message_stop", b"event: response.completed", b"data: [DONE]")
_CLOSING_GRACE = 0.25
_SDK_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version")


def anthropic_model(owner: HttpModel, http: httpx2.AsyncClient, overlay: Mapping[str, Any], *, is_claude: bool) -> models.Model:
    """A model on the Messages API. `overlay` is merged into each request's body."""
    import anthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    # The call has a span already, and a second would count its tokens twice.
    client = anthropic.AsyncAnthropic(**_client_options(owner, http, overlay), open_telemetry=False)
    # Nothing is known of another maker's model on this protocol, so its server gets the schema to enforce.
    profile: Any = None if is_claude else {"supports_json_schema_output": True}
    return AnthropicModel(owner.name, provider=AnthropicProvider(anthropic_client=client), profile=profile)


def openai_model(owner: HttpModel, http: httpx2.AsyncClient, overlay: Mapping[str, Any]) -> models.Model:
    """A model on OpenAI's Responses API, or at OpenRouter. `overlay` is merged into each request's body."""
    import openai
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    client = openai.AsyncOpenAI(**_client_options(owner, http, overlay))
    if owner.provider == "openrouter":
        return OpenRouterModel(owner.name, provider=OpenRouterProvider(openai_client=client))
    return OpenAIResponsesModel(owner.name, provider=OpenAIProvider(openai_client=client))


def _client_options(owner: HttpModel, http: httpx2.AsyncClient, overlay: Mapping[str, Any]) -> dict[str, Any]:
    url = urlsplit(owner._endpoint.url)
    return {
        "api_key": "unused",  # Given none, the SDK would look for one in the environment and on disk.
        "base_url": url._replace(query="").geturl(),
        "default_query": dict(parse_qsl(url.query, keep_blank_values=True)),
        "default_headers": owner._endpoint.headers,
        "http_client": _Gate(owner, http, overlay),
        "timeout": httpx2.Timeout(owner.idle_timeout, connect=CONNECT_TIMEOUT),
        "max_retries": 0,
    }


class _Gate(httpx2.AsyncClient):
    """Stands between an SDK and the run's client, to have the last word on what is sent and how much is read."""

    def __init__(self, owner: HttpModel, http: httpx2.AsyncClient, overlay: Mapping[str, Any]) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._endpoint, self._http, self._overlay = owner._endpoint, http, overlay

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        # The SDKs add headers from the environment, whichever host a request is for.
        headers = httpx2.Headers({name: value for name, value in request.headers.items() if name in _SDK_HEADERS})
        headers.update(self._endpoint.request_headers())
        if betas := [given["anthropic-beta"] for given in (request.headers, headers) if "anthropic-beta" in given]:
            headers["anthropic-beta"] = ",".join(dict.fromkeys(",".join(betas).split(",")))
        body = request.content
        if self._overlay:
            body = json.dumps(overlaid(json.loads(body), self._overlay)).encode()
        sent = httpx2.Request(request.method, request.url, headers=headers, content=body, extensions=request.extensions)
        response = await self._http.send(sent, stream=True)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _BoundedStream(response.stream)
        return response


class _BoundedStream(httpx2.AsyncByteStream):
    """A body that ends soon after its last event, even if the server leaves it open, and that has a size limit."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, is_over = 0, False
        chunks: Any = aiter(self._stream)
        async with aclosing(chunks):
            while True:
                chunk = None
                with engine.CancelScope() as waiting:
                    if is_over:
                        engine.cancel_in(waiting, _CLOSING_GRACE)
                    chunk = await anext(chunks, None)
                if chunk is None:
                    return
                if (size := size + len(chunk)) > _MAX_REPLY_BYTES:
                    raise ModelError(f"sent more than {_MAX_REPLY_BYTES // 2**20} MiB in one reply. Check the server.")
                is_over = is_over or any(line.startswith(_LAST_EVENTS) for line in chunk.splitlines())
                yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
