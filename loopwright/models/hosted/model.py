"""Any model that Pydantic AI serves."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from loopwright.core.base import extras
from loopwright.core.base.errors import UsageError
from loopwright.core.base.model import Model, ModelRequest, ModelResponse, OnDelta, is_pydantic_ai_model
from loopwright.core.base.usage import Usage
from loopwright.core.runtime.resources import current_resources
from loopwright.models.hosted.openai import OPENAI_LIBRARIES
from loopwright.models.http_model import Exchange, HttpModel
from loopwright.models.prices import Price
from loopwright.models.providers import Endpoint

if TYPE_CHECKING:
    import httpx2
    from pydantic_ai import models

_TAKES_HTTPX2 = re.compile(r"httpx2\.|(Async|OpenAI)HTTPClient")
"""In the annotation of a provider's `http_client`. Some SDKs take only the older httpx."""
_SETTING_PREFIXES = ("openai", "anthropic", "google", "gemini", "bedrock")
"""Beside its provider's own name, these begin the names of a model's settings in Pydantic AI."""


class PydanticAIModel(HttpModel):
    """A model of Pydantic AI's: one of its model objects, or a name such as "google:gemini-3.8-flash".

    For a name, `base_url` and `api_key` replace the provider's own, and a `base_url` gets only the `api_key` given
    here. An object keeps its own client, so use it on one event loop at a time.
    """

    _libraries: tuple[str, ...] = ("loopwright.models.hosted.exchange",)

    def __init__(
        self,
        model: str | models.Model,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        price: Price | None = None,
        retries: int = Model.retries,
        retry_delay: float = Model.retry_delay,
        idle_timeout: float = 300.0,
    ) -> None:
        if not isinstance(model, str) and not is_pydantic_ai_model(model):
            raise UsageError(f'PydanticAIModel takes "provider:NAME" or a model of Pydantic AI\'s, not {model!r}.')
        if not isinstance(model, str) and (base_url or api_key):
            raise UsageError("A model object has its own address and key: give base_url and api_key to its provider.")
        self._given: str | models.Model = model
        self._unused: list[models.Model] = []
        """The model that was made to learn its address. Making one can be slow, so the first run takes it."""
        self.idle_timeout = idle_timeout
        self._provider_options = {"base_url": base_url} if base_url else {}
        if base_url or api_key:
            self._provider_options["api_key"] = api_key or "none"
        prefix, _, name = model.partition(":") if isinstance(model, str) else ("", "", "")
        self._is_relayed = prefix == "openai-responses"  # It has the address and key of `openai:`.
        if self._is_relayed:
            endpoint, self._libraries = Endpoint("openai", base_url, api_key, {}), OPENAI_LIBRARIES
        else:
            self._unused.append(made := self._make())
            name, endpoint = made.model_name, _ProviderEndpoint(made, api_key)
        super().__init__(name, endpoint, price, retries, retry_delay, idle_timeout)

    def price(self, usage: Usage) -> float | None:
        return super().price(usage) if self._price or self._endpoint.url else None

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        if self._is_relayed:
            return await super().respond(request, on_delta)
        await self._load_libraries()
        # Entered once for the run, which keeps its connections open until it ends, and once for this request.
        async with current_resources() as resources, await resources.enter(self, self._take) as model:
            client = getattr(model, "client", None)  # Some of Bedrock's models use another maker's SDK.
            if isinstance(self._given, str) and type(client).__module__ == "botocore.client":
                resources.get((self, "boto"), lambda: _without_retries(client), _close)
            return await self._pass_on(self._exchange_with(model, request), on_delta)

    def _exchange(self, http: httpx2.AsyncClient, request: ModelRequest) -> Exchange:
        from loopwright.models.hosted import clients

        return self._exchange_with(clients.openai_model(self._target, http, {}), request)

    def _exchange_with(self, model: models.Model, request: ModelRequest) -> Exchange:
        from loopwright.models.hosted import exchange

        return exchange.stream(self._target, model, request, self._settings(model, request.settings))

    def _take(self) -> models.Model:
        try:
            return self._unused.pop()
        except IndexError:
            return self._make()

    def _make(self) -> models.Model:
        from pydantic_ai import exceptions, models

        if not isinstance(self._given, str):
            return self._given
        prefix = self._given.partition(":")[0]
        try:
            return models.infer_model(self._given, self._provider)
        except ImportError as error:
            install = extras.command_to_install(f"pydantic-ai-slim[{_extra_named_in(error) or prefix}]")
            raise UsageError(f"{prefix} models need their provider's SDK. Install it with: {install}") from None
        except (exceptions.UserError, ValueError) as error:
            raise UsageError(f"{self._given} cannot be used: {error}") from None

    def _provider(self, prefix: str) -> Any:
        from pydantic_ai import providers

        options: dict[str, Any] = dict(self._provider_options)
        if prefix == "bedrock":  # It takes no timeout with a request.
            options["aws_read_timeout"] = self.idle_timeout
        if not options and prefix.startswith("gateway/"):
            return providers.infer_provider(prefix)
        provider = providers.infer_provider_class(prefix)
        takes = inspect.signature(provider).parameters
        if "http_client" in takes and (client := _client_for(takes["http_client"])) is not None:
            options["http_client"] = client
        if "base_url" in options and "azure_endpoint" in takes:
            options["azure_endpoint"] = options.pop("base_url")
        if unknown := options.keys() - takes.keys():
            raise ValueError(f"its provider takes no {unknown.pop()}. Use its variables, or give a model object")
        return provider(**options)

    def _settings(self, model: models.Model, given: Mapping[str, Any]) -> dict[str, Any]:
        """Pydantic AI's own settings go by their names, and any other is a field of the request's body."""
        from pydantic_ai.settings import ModelSettings

        defaults: dict[str, Any] = {"timeout": self.idle_timeout}
        if any(kind.__name__ == "OpenAIResponsesModel" for kind in type(model).__mro__):
            defaults["openai_store"] = False
        unsupported = model.unsupported_settings
        ours = defaults | dict(model.settings or {}) | {"max_retries": 0}
        settings: dict[str, Any] = {name: value for name, value in ours.items() if name not in unsupported}
        body = {}
        for name, value in given.items():
            name = {"stop": "stop_sequences", "store": "openai_store"}.get(name, name)
            is_its_own = name in ModelSettings.__annotations__ and not (name == "thinking" and isinstance(value, dict))
            if is_its_own or name.partition("_")[0] in (model.system, *_SETTING_PREFIXES):
                settings[name] = [value] if name == "stop_sequences" and isinstance(value, str) else value
            elif value is not None:
                body[name] = value
        if body and "extra_body" in unsupported:
            raise UsageError(
                f"{self.identity} has no setting {next(iter(body))!r}, and takes no other fields. "
                f"Use Pydantic AI's name for it, such as one that begins with {model.system}_."
            )
        return settings | {"extra_body": {**settings.get("extra_body", {}), **body}} if body else settings


def _client_for(parameter: inspect.Parameter) -> httpx2.AsyncClient | None:
    """A client on the shared connections, if a provider can use one. Its own would load the certificates again."""
    from pydantic_ai.models import create_async_httpx2_client

    from loopwright.models import connections

    if not _TAKES_HTTPX2.search(str(parameter.annotation)) or connections.has_proxy():
        return None
    return create_async_httpx2_client(transport=connections.SharedTransport())


def _without_retries(client: Any) -> Any:
    """A client of boto3's, which from now on sends each request once. Pydantic AI leaves that to its owner."""
    client.meta.events.register_first("needs-retry.bedrock-runtime", lambda **_: False)
    return client


async def _close(client: Any) -> None:
    client.close()


def _extra_named_in(error: ImportError) -> str:
    return str(error).partition("pydantic-ai-slim[")[2].partition("]")[0]


class _ProviderEndpoint(Endpoint):
    """The address and key that a provider of Pydantic AI's holds, for messages."""

    def __init__(self, model: models.Model, api_key: str | None) -> None:
        variables = getattr(model.provider, "credential_env_vars", ())
        self.provider, self.url, self.headers = model.system, model.base_url or "", {}
        address = urlsplit(self.url)
        self.public_url = address._replace(netloc=address.netloc.rpartition("@")[2], query="").geturl().rstrip("/")
        self.url_variable = "its provider's variable"
        self.key_source = "api_key=" if api_key else " or ".join(variables) or "the provider"
        keys = api_key, getattr(getattr(model.provider, "client", None), "api_key", None), *map(os.getenv, variables)
        self.key = next((key for key in keys if key and isinstance(key, str)), "")
