"""Models on Anthropic's Messages API."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from loopwright.core.base import extras
from loopwright.core.base.model import Model, ModelRequest
from loopwright.models.http_model import Exchange, HttpModel
from loopwright.models.prices import Price
from loopwright.models.providers import Endpoint

if TYPE_CHECKING:
    import httpx2

_DEFAULT_MAX_TOKENS = 8192
_CHECKED = ("thinking", "temperature", "top_p", "top_k")
_CACHED = ("anthropic_cache_tool_definitions", "anthropic_cache_instructions", "anthropic_cache_messages")


class AnthropicModel(HttpModel):
    """A model served over Anthropic's messages API. It needs the `anthropic` extra.

    A `base_url` on another host gets only the `api_key` given here. `idle_timeout` is how many seconds the server
    may stay silent. `prompt_caching` marks the tools, the instructions and the history for the provider's cache.
    """

    _libraries = ("loopwright.models.hosted.exchange", "pydantic_ai.models.anthropic", "anthropic.resources.beta")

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

    def _exchange(self, http: httpx2.AsyncClient, request: ModelRequest) -> Exchange:
        from loopwright.models.hosted import clients, exchange

        overlay = dict(request.settings)
        settings: dict[str, Any] = dict.fromkeys(_CACHED if self.prompt_caching else (), True)
        if is_claude := "claude" in self.name:  # Pydantic AI knows which of these a model rejects, alone or together.
            settings["extra_body"] = {name: overlay.pop(name) for name in _CHECKED if overlay.get(name) is not None}
        elif request.temperature is not None:  # Claude's rules do not bind another maker's model.
            overlay.setdefault("temperature", request.temperature)
            request = dataclasses.replace(request, temperature=None)
        model = clients.anthropic_model(self._target, http, overlay, is_claude=is_claude)
        # A limit is required. Where reasoning has no budget of its own, it is left at the model's highest.
        will_think = request.thinking or model.profile.get("thinking_enabled_by_default")
        given = request.settings.get("thinking") or {}
        if request.max_tokens is None and (given.get("type") in ("enabled", "disabled") or not will_think):
            settings["max_tokens"] = _DEFAULT_MAX_TOKENS + given.get("budget_tokens", 0)
        return exchange.stream(self._target, model, request, settings)
