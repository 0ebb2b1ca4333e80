"""Pydantic AI models for our own endpoints: on the run's connections, and with only the endpoint's credentials."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
from pydantic_ai import models

from loopwright.core.base.model import ModelError
from loopwright.models.chat.reading import Refused
from loopwright.models.chat.request import encode, overlaid
from loopwright.models.chat.sse import FrameReader
from loopwright.models.providers import Target
from loopwright.models.transport import CONNECT_TIMEOUT, Stream

_SDK_HEADERS = ("accept", "content-type", "user-agent", "anthropic-version")
_MAX_REPLY_BYTES = 64 * 2**20
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")


def anthropic_model(
    target: Target, http: httpx2.AsyncClient, overlay: Mapping[str, Any], *, is_claude: bool
) -> models.Model:
    """A model on the Messages API. `overlay` is merged into each request's body."""
    import anthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    # The call has a span already, and a second would count its tokens twice.
    client = anthropic.AsyncAnthropic(**_client_options(target, http, overlay), open_telemetry=False)
    # Nothing is known of another maker's model on this protocol, so its server gets the schema to enforce.
    profile: Any = None if is_claude else {"supports_json_schema_output": True}
    return AnthropicModel(target.name, provider=AnthropicProvider(anthropic_client=client), profile=profile)


def openai_model(target: Target, http: httpx2.AsyncClient, overlay: Mapping[str, Any]) -> models.Model:
    """A model on OpenAI's Responses API, or at OpenRouter. `overlay` is merged into each request's body."""
    import openai
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    client = openai.AsyncOpenAI(**_client_options(target, http, overlay))
    if target.endpoint.provider == "openrouter":
        return OpenRouterModel(target.name, provider=OpenRouterProvider(openai_client=client))
    return OpenAIResponsesModel(target.name, provider=OpenAIProvider(openai_client=client))


def _client_options(target: Target, http: httpx2.AsyncClient, overlay: Mapping[str, Any]) -> dict[str, Any]:
    url = urlsplit(target.endpoint.url)
    return {
        "api_key": "unused",  # Given none, the SDK would look for one in the environment and on disk.
        "base_url": url._replace(query="").geturl(),
        "default_query": dict(parse_qsl(url.query, keep_blank_values=True)),
        "default_headers": target.endpoint.headers,
        "http_client": Relay(http, target, overlay),
        "timeout": httpx2.Timeout(target.idle_timeout, connect=CONNECT_TIMEOUT),
        "max_retries": 0,
    }


class Relay(httpx2.AsyncClient):
    """Sends an SDK's requests over `http`, with only `target`'s credentials and with `overlay` in their bodies.

    It holds the SDKs to our own adapter's rules on what is sent and read.
    """

    def __init__(self, http: httpx2.AsyncClient, target: Target, overlay: Mapping[str, Any]) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False)
        self._http, self._target, self._overlay = http, target, overlay

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        body = encode(overlaid(json.loads(request.content), self._overlay)) if self._overlay else request.content
        sent = httpx2.Request(
            request.method, request.url, headers=self._headers_for(request), content=body, extensions=request.extensions
        )
        stream = Stream(await self._http.send(sent, stream=True), self._target)
        headers = {name: value for name, value in stream.headers.items() if not name.startswith("content-")}
        if stream.status < 300:
            headers["content-type"] = "text/event-stream"
            return httpx2.Response(stream.status, headers=headers, stream=_Events(stream), request=request)
        try:
            error = await stream.read_error()
        finally:
            await stream.close()
        if stream.status < 400:
            raise Refused(error, stream.status)
        return httpx2.Response(stream.status, headers=headers, text=error, request=request)

    def _headers_for(self, request: httpx2.Request) -> dict[str, str]:
        # The SDKs add headers from the environment, whichever host a request is for.
        headers = {name: value for name, value in request.headers.items() if name in _SDK_HEADERS}
        headers |= self._target.endpoint.request_headers()
        if betas := [given["anthropic-beta"] for given in (request.headers, headers) if "anthropic-beta" in given]:
            headers["anthropic-beta"] = ",".join(dict.fromkeys(",".join(betas).split(",")))
        return headers


class _Events(httpx2.AsyncByteStream):
    """A reply's events, within the limits on size and silence, and in the exact form that the SDKs need."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._has_begun = self._has_ended = self._is_cut_off = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        stream, reader, size = self._stream, FrameReader(), 0
        while not (self._has_ended or reader.done):
            chunk = await stream.read()
            if (size := size + len(chunk)) > _MAX_REPLY_BYTES:
                raise ModelError(f"sent a reply over the limit of {_MAX_REPLY_BYTES // 2**20} MiB. Set max_tokens.")
            for frame in reader.feed(chunk) if chunk else reader.close():
                stream.note_progress()
                for event in self._events_for(frame):
                    name = f"event: {event['type']}\n" if "type" in event else ""
                    yield f"{name}data: {json.dumps(event)}\n\n".encode()
            if not chunk:
                if '"error"' in (text := reader.stray_text):
                    raise Refused(text)
                if text and not self._has_begun:
                    raise ModelError(f"did not answer with an event stream. Check the base URL. It sent: {text}")
                return
        await stream.release()

    async def aclose(self) -> None:
        await self._stream.close()

    def _events_for(self, frame: Any) -> Iterator[dict[str, Any]]:
        # OpenRouter follows the label "length" with an error that says the same, and holds the usage.
        if self._is_cut_off:
            frame.pop("error", None)
        self._is_cut_off |= any(choice.get("finish_reason") == "length" for choice in frame.get("choices") or ())
        if frame.get("error") and not frame.get("choices"):
            raise Refused(frame)
        kind = frame.get("type", "")
        if kind == "ping":
            return
        # Servers that copy the Messages API may leave out its opening event, or the counts of tokens.
        if kind.startswith(("content_block", "message_delta")) and not self._has_begun:
            yield from self._events_for({"type": "message_start", "message": {}})
        if kind == "message_start":
            counts = frame["message"].get("usage") or {}
            frame["message"]["usage"] = {"input_tokens": 0, "output_tokens": 0} | counts
        elif kind == "message_delta":
            frame["usage"] = frame.get("usage") or {}
        elif (item := frame.get("item")) and "call_id" in item:
            item.setdefault("id", item["call_id"])  # llama.cpp leaves it out, and the arguments would be lost
        self._has_begun, self._has_ended = True, kind in _LAST_EVENTS
        yield frame
