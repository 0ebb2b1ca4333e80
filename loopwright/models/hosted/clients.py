"""Pydantic AI models for our own endpoints: on the run's connections, and with only the endpoint's credentials."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
from pydantic_ai import models

from loopwright.models.connections import CONNECT_TIMEOUT
from loopwright.models.hosted.relay import Relay
from loopwright.models.http_model import Target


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
        "http_client": Relay(http, target.endpoint, target.idle_timeout, overlay),
        "timeout": httpx2.Timeout(target.idle_timeout, connect=CONNECT_TIMEOUT),
        "max_retries": 0,
    }
