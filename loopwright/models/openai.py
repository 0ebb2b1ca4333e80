"""The adapter for OpenAI's chat completions API, and for the many servers that copy it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from loopwright.core.base.errors import UsageError
from loopwright.core.base.model import Model, ModelError, ModelRequest
from loopwright.models.chat import ollama
from loopwright.models.chat.reading import Refused, read_reply
from loopwright.models.chat.reply import Reply
from loopwright.models.chat.request import encode, request_body
from loopwright.models.chat.unsupported import OptionalFields
from loopwright.models.failures import refusal
from loopwright.models.http_model import Exchange, HttpModel
from loopwright.models.prices import Price
from loopwright.models.providers import PROVIDERS, Endpoint
from loopwright.models.transport import post
from loopwright.models.wire import Origin

if TYPE_CHECKING:
    import httpx2

_OPENAI_HOSTS = (".openai.com", ".openai.azure.com")


class OpenAIModel(HttpModel):
    """A model served over the chat completions API.

    `provider` (openai, openrouter, gemini or ollama) sets the default URL and the environment variables. A
    `base_url` on another host gets only the `api_key` given here. `idle_timeout` is how many seconds the server may
    go without adding to its reply. `max_tokens_field` names the output limit in the request, where the host does not
    settle it.
    """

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
        address = urlsplit(endpoint.url)
        self._at_openai = (address.hostname or "").endswith(_OPENAI_HOSTS)
        self._at_ollama = provider == "ollama" or address.port == ollama.PORT
        # OpenAI's reasoning models reject the old field, and many other servers ignore the new one.
        self.max_tokens_field = max_tokens_field or ("max_completion_tokens" if self._at_openai else "max_tokens")

    async def _exchange(self, http: httpx2.AsyncClient, request: ModelRequest) -> Exchange:
        optional = OptionalFields(self.identity, request)
        if self._at_openai:  # There it is the default, and reasoning models reject it.
            optional.fields.pop("parallel_tool_calls", None)
        target, origin = self._target, Origin(self.provider, self._endpoint.public_url)
        limit = {} if request.max_tokens is None else {self.max_tokens_field: request.max_tokens}
        while True:
            body = request_body(request, {"model": self.name, **limit, **optional.fields}, origin)
            reply = Reply(origin, {tool.name for tool in request.tools}, body.get(self.max_tokens_field))
            try:
                async with post(http, target, encode(body)) as stream, aclosing(read_reply(stream, reply)) as deltas:
                    async for delta in deltas:
                        yield delta
                response = reply.response()
                break
            except Refused as refused:
                if reply.size or not optional.drop_refused(refused.error):
                    error = refusal(target, request, refused.error, refused.status, refused.headers)
                    raise target.named(error) from None
            except ModelError as error:
                raise target.named(error) from None
        optional.remember()
        if self._at_ollama and response.usage:
            ollama.warn_if_prompt_was_cut(self.identity, request, response.usage)
        yield response
