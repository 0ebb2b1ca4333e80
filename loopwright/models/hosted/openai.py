"""What `openai:` and `openrouter:` name: Pydantic AI at the provider's own address, and our adapter elsewhere."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from loopwright.core.base.messages import Thinking
from loopwright.core.base.model import ModelRequest
from loopwright.models.http_model import Exchange
from loopwright.models.openai import OpenAIModel

if TYPE_CHECKING:
    import httpx2

OPENAI_LIBRARIES = ("loopwright.models.hosted.exchange", "pydantic_ai.models.openrouter", "openai.resources.responses")
_TRANSLATED = {
    "max_completion_tokens": "max_tokens",
    "max_tokens": "max_tokens",
    "reasoning_effort": "openai_reasoning_effort",
    "store": "openai_store",
    "temperature": "temperature",
    "top_p": "top_p",
    "verbosity": "openai_text_verbosity",
}
"""Pydantic AI's names for the Chat Completions fields that it renames, or leaves out where a model rejects them."""
_RESPONSES_FIELDS = {
    *("include", "max_output_tokens", "max_tool_calls", "metadata", "parallel_tool_calls", "prompt_cache_key"),
    *("prompt_cache_options", "prompt_cache_retention", "reasoning", "safety_identifier", "service_tier", "text"),
    *("truncation", "user"),
}


class HostedOpenAIModel(OpenAIModel):
    """An `OpenAIModel` that leaves a request to Pydantic AI where that knows the server and loses nothing."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        if self.provider == "openrouter":
            self._is_hosted = not self._endpoint.is_custom
        else:  # Azure's older addresses, which name a deployment, serve only Chat Completions.
            is_deployment = "/deployments/" in urlsplit(self._endpoint.url).path
            self._is_hosted = self._at_openai and not is_deployment and "max_tokens_field" not in options
        if self._is_hosted:
            self._libraries = OPENAI_LIBRARIES

    def _exchange(self, http: httpx2.AsyncClient, request: ModelRequest) -> Exchange:
        if not self._is_hosted or not self._can_hand_over(request):
            return super()._exchange(http, request)
        from loopwright.models.hosted import clients, exchange

        settings: dict[str, Any] = {}
        overlay = dict(request.settings)
        if self.provider != "openrouter":
            settings["openai_store"] = False
            for field in _TRANSLATED.keys() & {field for field, value in overlay.items() if value is not None}:
                settings[_TRANSLATED[field]] = overlay.pop(field)
        return exchange.stream(self._target, clients.openai_model(self._target, http, overlay), request, settings)

    def _can_hand_over(self, request: ModelRequest) -> bool:
        if self.provider != "openrouter":
            return all(_has_equivalent(field, value) for field, value in request.settings.items())
        # Reasoning that our adapter received, as in a run stored in format 1, is in a form that only it sends back.
        parts = (part for message in request.messages for part in message.parts if isinstance(part, Thinking))
        return request.settings.get("n") in (None, 1) and not any("reasoning_details" in part.extra for part in parts)


def _has_equivalent(field: str, value: Any) -> bool:
    if field == "tool_choice":  # the form that names a tool differs
        return not isinstance(value, dict)
    return value is None or field in _TRANSLATED or field in _RESPONSES_FIELDS
